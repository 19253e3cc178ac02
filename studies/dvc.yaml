# Both papers' tables and figures: `dvc repro studies/dvc.yaml`, or one alone with studies/dvc.yaml:table@ppcatt-table-2
# studies/runs decides which runs are new, so these stages declare no dependencies: each one always starts, prepares
# stale datasets, makes the missing runs and writes its files. Nor do they declare outputs, which DVC would delete.
stages:
  table:
    foreach: [ppcatt-table-1, ppcatt-table-2, ppcatt-table-3, ppcatt-table-4, ppcatt-table-5,
              dam-darts-table-1, dam-darts-table-2, dam-darts-table-3, dam-darts-table-4, dam-darts-table-5,
              dam-darts-table-6, ours-random-cells, ours-spread]
    do:
      wdir: ..
      cmd: python -m stages.study ${item}

  figure:
    foreach: [ppcatt-figure-5, ppcatt-skips, dam-darts-figure-6, dam-darts-figure-7, dam-darts-figure-8,
              dam-darts-figure-9, ours-errors]
    do:
      wdir: ..
      cmd: python -m stages.study ${item}

  # Each stage above updates the page too. This one adds the links to every file.
  page:
    wdir: ..
    cmd: python -m stages.study
