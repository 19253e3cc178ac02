# One stage for each evaluation dataset. The stage `ready` prepares a dataset that is only searched on.
vars: [../params.yaml]

stages:
  data:
    foreach: ${evaluate.datasets}
    do:
      wdir: ..
      cmd: python -m stages.download '${item}' --params runs/inputs/params.yaml --expect 'runs/inputs/sources/${item}.json'
      # The source digest covers the reader's code, the dataset's options and the files in its source.
      deps: [stages/download.py, "runs/inputs/sources/${item}.json"]
      outs: ["data/prepared/${item}"]
