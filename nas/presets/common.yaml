# What the methods share, at the papers' size. methods.yaml goes over this, and sizes.yaml over both.
# A parameter that has a default in nas/settings/model.py needs no entry here.
seed: 0
stage1: {l: 8, u: 6, c: 16, t: 0, o: 8, p: 1.0, dropout: 0.0}
stage2: {l: 8, u: 6, c: 16, t: 0, o: 8, p: 1.0, dropout: 0.0}
stage3: {l: 8, u: 6, c: 16, t: 50, o: 8, p: 1.0, dropout: 0.0}
search:
  dataset: cifar10
  images_per_epoch: null
  batch_size: 128
  warmup: 10
  lr: 0.025
  final_lr: 0.0
  momentum: 0.9
  weight_decay: 0.0003
  grad_clip: 5.0
  alpha_lr: 0.0006
  alpha_weight_decay: 0.001
  flip: true
  precision: float32
  operations: [none, max_pool_3x3, avg_pool_3x3, skip_connect, sep_conv_3x3, sep_conv_5x5, dil_conv_3x3, dil_conv_5x5]
  nodes: 4
  node_attention: false
  edge_attention: false
  attention_ratio: 8
  edge_normalisation: false
  second_order: false
derive:
  max_skips: null
evaluate:
  datasets: [cifar10, cifar100, fashion-mnist]
  seeds: [0]
  l: 20
  c: 36
  epochs: 600
  images_per_epoch: null
  batch_size: 128
  lr: 0.025
  lr_batch: null
  schedule: cosine
  warmup: 0
  momentum: 0.9
  weight_decay: 0.0003
  grad_clip: 5.0
  flip: true
  cutout: 16
  colour_jitter: false
  autoaugment: false
  drop_path: 0.3
  auxiliary: 0.4
  label_smoothing: 0.0
  node_attention: false
  precision: auto
evaluate_large:
  l: 14
  c: 48
  epochs: 250
  images_per_epoch: null
  batch_size: 1024
  lr: 0.5
  lr_batch: 1024
  schedule: linear
  warmup: 5
  momentum: 0.9
  weight_decay: 0.00003
  grad_clip: 5.0
  flip: true
  cutout: 0
  colour_jitter: true
  autoaugment: false
  drop_path: 0.0
  auxiliary: 0.4
  label_smoothing: 0.1
  node_attention: false
  precision: auto
runtime: {device: auto, deterministic: false, launcher: python}
datasets:
  fashion-mnist-sample: {source: nas/sources}
  fashion-mnist: {source: nas/sources}
  cifar10: {source: nas/sources}
  cifar100: {source: nas/sources}
  imagenet: {source: nas/sources}
