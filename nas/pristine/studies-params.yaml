# What `dvc repro studies/dvc.yaml` runs. `nas studies` says how many runs that is, and about how long they take.
# Datasets are defined, and the device is chosen, in the project's params.yaml.
size: smoke                       # smoke (only checks the machinery), quick, cpu or paper
datasets: [fashion-mnist-sample]  # cells are searched on the first; the papers: [cifar10, cifar100, fashion-mnist, imagenet]
search_seed: 0                    # both papers search once
seeds: [0]                        # each pair of cells is trained once for each
random_cells: 3                   # pairs of cells drawn at random, to set beside the searched ones
spread:                           # PPCAtt-NAS searched and trained several times, to tell the two spreads apart
  search_seeds: [0, 1]            # these are also the cells that stand beside the random ones
  seeds: [0, 1]
overrides: {}                     # keys of params.yaml to change in every run, such as {stage3: {p: 0.9}}
