# validate -> data@NAME (in data/dvc.yaml) -> recipe@NAME -> ready
#          -> search1 -> prune1 -> search2 -> prune2 -> search3 -> derive -> evaluate -> report -> publish@NAME
# Each stage lists the code and files that it reads, and reruns only when one of them changes.
stages:
  # DVC hashes dependencies after a stage has run, so it would credit an edit made meanwhile to the old result. The
  # other stages therefore read this stage's snapshot of params.yaml, and depend on their part of it in runs/inputs.
  # It always runs, because DVC cannot see the changes in a source that lie behind a symlink.
  validate:
    cmd: python -m stages.validate
    always_changed: true
    params:
      - params.yaml:
    outs: [runs/inputs]

  # All that an evaluation takes from the parameters and the data. Editing the other recipe retrains nothing.
  recipe:
    foreach: ${evaluate.datasets}
    do:
      cmd: python -m stages.recipe '${item}' --params runs/inputs/params.yaml
      deps: [stages/recipe.py, nas/settings, runs/inputs/recipe.json, "data/prepared/${item}"]
      outs: ["runs/recipes/${item}.json"]

  # Makes search1 wait for every dataset. It always runs, because DVC does not restore one that is only searched on.
  ready:
    cmd: python -m stages.ready --params runs/inputs/params.yaml
    always_changed: true
    deps: [runs/inputs, runs/recipes]
    outs: [runs/search_dataset.json]

  search1:
    cmd: python -m stages.search 1 --params runs/inputs/params.yaml --expect runs/search_dataset.json
    deps: [stages/search.py, nas/training, nas/models, nas/kernels, nas/datasets, nas/settings, nas/space, nas/files.py,
           runs/inputs/search1.json, runs/search_dataset.json]
    outs: [runs/search1/alphas.json, runs/search1/alpha_history.json, runs/search1/run.json]
    metrics: [runs/search1/metrics.json]
    plots:
      - runs/search1/history.csv: {x: epoch, y: train_error}

  prune1:
    cmd: python -m stages.prune 1 --params runs/inputs/params.yaml
    deps: [stages/prune.py, nas/settings, nas/space, nas/files.py, runs/inputs/prune1.json, runs/search1/alphas.json]
    outs: [runs/prune1/ops.json]

  search2:
    cmd: python -m stages.search 2 --params runs/inputs/params.yaml --expect runs/search_dataset.json
    deps: [stages/search.py, nas/training, nas/models, nas/kernels, nas/datasets, nas/settings, nas/space, nas/files.py,
           runs/inputs/search2.json, runs/search_dataset.json, runs/prune1/ops.json]
    outs: [runs/search2/alphas.json, runs/search2/alpha_history.json, runs/search2/run.json]
    metrics: [runs/search2/metrics.json]
    plots:
      - runs/search2/history.csv: {x: epoch, y: train_error}

  prune2:
    cmd: python -m stages.prune 2 --params runs/inputs/params.yaml
    deps: [stages/prune.py, nas/settings, nas/space, nas/files.py, runs/inputs/prune2.json, runs/search2/alphas.json]
    outs: [runs/prune2/ops.json]

  search3:
    cmd: python -m stages.search 3 --params runs/inputs/params.yaml --expect runs/search_dataset.json
    deps: [stages/search.py, nas/training, nas/models, nas/kernels, nas/datasets, nas/settings, nas/space, nas/files.py,
           runs/inputs/search3.json, runs/search_dataset.json, runs/prune2/ops.json]
    outs: [runs/search3/alphas.json, runs/search3/alpha_history.json, runs/search3/run.json]
    metrics: [runs/search3/metrics.json]
    plots:
      - runs/search3/history.csv: {x: epoch, y: train_error}

  derive:
    cmd: python -m stages.derive --params runs/inputs/params.yaml
    deps: [stages/derive.py, nas/settings, nas/space, nas/files.py, runs/inputs/derive.json, runs/search3/alphas.json]
    outs: [runs/genotype.json]

  evaluate:
    matrix:
      dataset: ${evaluate.datasets}
      seed: ${evaluate.seeds}
    cmd: ${runtime.launcher} -m stages.evaluate '${item.dataset}' ${item.seed} --params runs/inputs/params.yaml
      --expect 'runs/recipes/${item.dataset}.json'
    deps: [stages/evaluate.py, nas/training, nas/models, nas/kernels, nas/datasets, nas/settings, nas/space, nas/files.py,
           "runs/recipes/${item.dataset}.json", runs/genotype.json]
    outs:
      - runs/evaluate/${key}/model.safetensors
      - runs/evaluate/${key}/details.json
      - runs/evaluate/${key}/run.json
    metrics: ["runs/evaluate/${key}/metrics.json"]
    plots:
      - runs/evaluate/${key}/history.csv: {x: epoch, y: test_error}

  # DVC deletes every unrecorded file in a directory output, so reports/ is declared file by file.
  report:
    cmd:
      - python -m stages.report --params runs/inputs/params.yaml --reports runs/report
      - python -m stages.publish
    deps: [stages/report.py, stages/publish.py, nas/reporting, nas/datasets, nas/settings, nas/presets, nas/space,
           nas/files.py, runs/inputs/report.json, runs/search1, runs/search2, runs/search3, runs/genotype.json,
           runs/evaluate]
    outs: [
      runs/report,
      # persist turns off the run cache, which would skip the removal of a deselected dataset's files.
      {reports/index.html: {persist: true}},
      reports/tables/results.md, reports/tables/results.csv, reports/tables/results.tex,
      reports/tables/edges.md, reports/tables/edges.csv, reports/tables/edges.tex,
      reports/tables/cost.md, reports/tables/cost.csv, reports/tables/cost.tex,
      reports/tables/runs.md, reports/tables/runs.csv, reports/tables/runs.tex,
      reports/tables/departures.md, reports/tables/departures.csv, reports/tables/departures.tex,
      reports/tables/implementation.md, reports/tables/implementation.csv, reports/tables/implementation.tex,
      reports/tables/published.md, reports/tables/published.csv, reports/tables/published.tex,
      reports/figures/cells.png, reports/figures/cells.pdf,
      reports/figures/probabilities-normal.png, reports/figures/probabilities-normal.pdf,
      reports/figures/probabilities-reduce.png, reports/figures/probabilities-reduce.pdf,
      reports/figures/skips.png, reports/figures/skips.pdf,
      reports/figures/search-curves.png, reports/figures/search-curves.pdf,
      reports/figures/cost.png, reports/figures/cost.pdf,
    ]

  # Declares the report's files that are named after a dataset, which a single stage's outs cannot express.
  publish:
    foreach: ${evaluate.datasets}
    do:
      cmd: python -m stages.publish
      deps: [stages/publish.py, nas/reporting/publishing.py, runs/report]
      outs:
        - reports/tables/class-errors-${item}.md
        - reports/tables/class-errors-${item}.csv
        - reports/tables/class-errors-${item}.tex
        - reports/tables/comparison-${item}.md
        - reports/tables/comparison-${item}.csv
        - reports/tables/comparison-${item}.tex
        - reports/figures/training-${item}.png
        - reports/figures/training-${item}.pdf
        - reports/figures/class-errors-${item}.png
        - reports/figures/class-errors-${item}.pdf
        - reports/figures/confusion-${item}.png
        - reports/figures/confusion-${item}.pdf
        - reports/figures/mistakes-${item}.png
        - reports/figures/mistakes-${item}.pdf
