# Every setting of the pipeline. Nothing is merged over this file, so what you read here is what runs.
#   nas preset ppcatt               the paper's full run; `nas preset --help` lists the methods and sizes
#   dvc exp run -S stage3.p=0.9     change one value, and rerun only what it affects

method: ppcatt                      # a label for the report, not a switch: `nas preset` selects a method
seed: 0                             # of the search: its split, weights and batches

stage1:                             # the first search: shallow, with every operation
  l: 5                              # cells
  u: 3                              # normal cells among them; the others reduce
  c: 8                              # initial channels
  t: 20                             # epochs; 0 leaves the stage out
  o: 8                              # operations on each edge: all of search.operations
  p: 0.25                           # share of an edge's channels that pass its operations
  dropout: 0.0                      # rate on skips at the start; it decays

stage2:                             # the second search: deeper and wider
  l: 11                             # cells
  u: 9                              # normal cells among them; the others reduce
  c: 16                             # initial channels
  t: 25                             # epochs; 0 leaves the stage out
  o: 5                              # operations on each edge, kept from stage 1
  p: 0.5                            # share of an edge's channels that pass its operations
  dropout: 0.4                      # rate on skips at the start; it decays

stage3:                             # the last search, which gives the cells
  l: 17                             # cells
  u: 15                             # normal cells among them; the others reduce
  c: 24                             # initial channels
  t: 30                             # epochs
  o: 3                              # operations on each edge, kept from stage 2
  p: 0.75                           # share of an edge's channels that pass its operations
  dropout: 0.7                      # rate on skips at the start; it decays

search:                             # what the three stages share
  dataset: fashion-mnist-sample     # a name under datasets
  images_per_epoch: 128             # from each half of the training split; null is the whole half
  batch_size: 32                    # images in each update
  warmup: 10                        # epochs at the start of each stage that train only the weights
  lr: 0.025                         # the weights' learning rate (SGD) at the start
  final_lr: 0.0                     # where its cosine decay ends
  momentum: 0.9                     # SGD's momentum
  weight_decay: 0.0003              # SGD's weight decay
  grad_clip: 5.0                    # largest gradient norm, for weights and for alpha
  alpha_lr: 0.0006                  # the architecture's learning rate (Adam)
  alpha_weight_decay: 0.001         # Adam's weight decay
  flip: true                        # mirror images; turn it off for digits and text
  precision: float32                # float32, tf32 or bfloat16
  operations:                       # the search space; nas/space/operations.py has every name
  - none
  - max_pool_3x3
  - avg_pool_3x3
  - skip_connect
  - sep_conv_3x3
  - sep_conv_5x5
  - dil_conv_3x3
  - dil_conv_5x5
  nodes: 4                          # intermediate nodes in a cell
  node_attention: true              # gate each node's channels (PPCAtt-NAS)
  edge_attention: false             # gate each node's incoming edges (DAM-DARTS)
  attention_ratio: 8                # how much narrower those gates' hidden layers are
  edge_normalisation: false         # weight a node's edges by softmax(beta) (PC-DARTS)
  second_order: false               # the unrolled architecture gradient (DARTS)

derive:                             # from the last logits to the cells
  max_skips: null                   # most skips in the normal cell; null is no limit

evaluate:                           # training the cells from scratch, on images of up to 64 pixels
  datasets:                         # names under datasets, of any image size
  - fashion-mnist-sample
  seeds:                            # one run for each dataset and seed
  - 0
  l: 5                              # cells; two of them reduce
  c: 16                             # initial channels
  epochs: 10                        # the result is the last epoch's test error
  images_per_epoch: 5000            # at most this many; null is the whole training split
  batch_size: 64                    # the total over all processes
  lr: 0.05                          # SGD's learning rate
  lr_batch: null                    # the batch that lr is for, if lr should follow the real batch
  schedule: cosine                  # decay to 0: cosine or linear
  warmup: 0                         # epochs over which the learning rate rises
  momentum: 0.9                     # SGD's momentum
  weight_decay: 0.0003              # SGD's weight decay
  grad_clip: 5.0                    # largest gradient norm
  flip: true                        # mirror images; turn it off for digits and text
  cutout: 0                         # side of the blanked square, in pixels; 0 is off
  colour_jitter: false              # vary brightness, contrast, saturation and hue
  autoaugment: false                # add torchvision's AutoAugment
  drop_path: 0.0                    # rate that drop path rises to
  auxiliary: 0.0                    # weight of the auxiliary loss; 0 builds no auxiliary head
  label_smoothing: 0.0              # share of each label that is spread over all classes
  node_attention: false             # keep node attention in the final network
  precision: auto                   # float32, tf32, bfloat16, or auto: bfloat16 on a GPU that has it

evaluate_large:                     # the same for larger images, which get the ImageNet stem
  l: 5                              # cells; two of them reduce
  c: 16                             # initial channels
  epochs: 10                        # the result is the last epoch's test error
  images_per_epoch: 2500            # at most this many; null is the whole training split
  batch_size: 32                    # the total over all processes
  lr: 0.05                          # SGD's learning rate
  lr_batch: 32                      # the batch that lr is for, if lr should follow the real batch
  schedule: linear                  # decay to 0: cosine or linear
  warmup: 1                         # epochs over which the learning rate rises
  momentum: 0.9                     # SGD's momentum
  weight_decay: 0.00003             # SGD's weight decay
  grad_clip: 5.0                    # largest gradient norm
  flip: true                        # mirror images; turn it off for digits and text
  cutout: 0                         # side of the blanked square, in pixels; 0 is off
  colour_jitter: false              # vary brightness, contrast, saturation and hue
  autoaugment: false                # add torchvision's AutoAugment (PPCAtt-NAS-A)
  drop_path: 0.0                    # rate that drop path rises to
  auxiliary: 0.0                    # weight of the auxiliary loss; 0 builds no auxiliary head
  label_smoothing: 0.1              # share of each label that is spread over all classes
  node_attention: false             # keep node attention in the final network
  precision: auto                   # float32, tf32, bfloat16, or auto: bfloat16 on a GPU that has it

runtime:                            # where and how it runs
  device: auto                      # cpu, cuda, mps, or auto: the fastest that is there
  backend: auto                     # numba, triton, torch_compile, torch, or auto: the fastest that is correct here
  deterministic: false              # repeatable results on a GPU too, at some cost in speed
  launcher: python                  # starts an evaluation, e.g. torchrun --nproc-per-node 4

# To use your own images, add an entry like this and name it in search.dataset and evaluate.datasets:
#   mine: {source: /path/to/photos, size: 32}      class folders, with or without train/ and test/
datasets:                                       # only those named above are prepared
  fashion-mnist-sample: {source: nas/sources}   # embedded: 5,000 training and 1,000 test images
  fashion-mnist: {source: nas/sources}          # downloaded, unless source is a folder with its files
  cifar10: {source: nas/sources}                # likewise
  cifar100: {source: nas/sources}               # likewise
  imagenet: {source: nas/sources}               # set source to its archives' folder, or to class folders
