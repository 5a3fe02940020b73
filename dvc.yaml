# Choose what to build in params.yaml. The `plan` stage turns that choice into pipeline/plan.yaml:
# the lists that the stages below loop over, and the settings that each one tracks.
vars:
  - root: data
  - pipeline/plan.yaml

stages:
  plan:
    cmd: python pipeline/plan.py ${root}
    params:
      - params.yaml:
    outs:
      - pipeline/plan.yaml: {cache: false, persist: true}

  # DVC reads the lists before `plan` runs. When they have just grown, this runs the new stages.
  catch-up:
    cmd: python pipeline/catch_up.py ${root}
    params:
      - pipeline/plan.yaml: [plan.added]
    outs:
      - ${root}/.caught-up: {persist: true}  # or DVC's run cache would skip a list it has seen

  download:
    foreach: ${plan.each.download}
    do:
      cmd: python pipeline/download.py ${root} ${key}
      params:
        - pipeline/plan.yaml: ["plan.download.${key}"]
      outs:
        - ${root}/raw/${key}.json

  # In place of `download`, for files of your own. It runs every time instead of depending on their
  # path, so that a co-author who has only the features can run the later stages.
  scan:
    foreach: ${plan.each.scan}
    do:
      cmd: python pipeline/scan.py ${root} ${key}
      always_changed: true
      params:
        - pipeline/plan.yaml: ["plan.scan.${key}"]
      outs:
        - ${root}/raw/${key}.json: {persist: true}

  # Only for a source or encoder of your own. It is quick, and an edit changes its output.
  hash-code:
    foreach: ${plan.each.hash-code}
    do:
      cmd: python pipeline/hash_code.py ${root} ${key}
      always_changed: true
      deps:
        - ${root}/${item}
      outs:
        - ${root}/raw/code/${key}.json: {persist: true}

  train:
    foreach: ${plan.each.train}
    do:
      cmd: python pipeline/train.py ${root} ${key}
      deps:
        - ${root}/${item}
      params:
        - pipeline/plan.yaml: ["plan.train.${key}"]
      outs:
        - ${root}/networks/${key}.safetensors

  extract:
    foreach: ${plan.each.extract}
    do:
      cmd: python pipeline/extract.py ${root} ${key}
      deps:
        - ${root}/${item}
      params:
        - pipeline/plan.yaml: ["plan.extract.${key}"]
      outs:
        - ${root}/features/${key}.zarr
      metrics:
        - ${root}/metrics/${key}.json

  concepts:
    cmd: python pipeline/concepts.py ${root}
    deps:
      - ${root}/.caught-up
      - ${root}/features
    params:
      - pipeline/plan.yaml: [plan.concepts]
    outs:
      - ${root}/concepts: {persist: true}  # keeps the tables of streams chosen earlier

  sequences:
    cmd: python pipeline/sequences.py ${root}
    deps:
      - ${root}/concepts
      - ${root}/features
    params:
      - pipeline/plan.yaml: [plan.sequences]
    outs:
      - ${root}/streams

  # Finished seeds stay in ${root}/runs, outside DVC, so an interrupted stage goes on from them.
  experiments:
    cmd: python pipeline/experiments.py ${root}
    deps:
      - ${root}/streams
    params:
      - pipeline/plan.yaml: [plan.experiments]
    outs:
      - ${root}/experiments/paper
      - ${root}/experiments/scores.json
    metrics:
      - ${root}/experiments/summary.json
    plots:
      - ${root}/experiments/curves.csv:
          template: pipeline/curves.json
          title: Learning curves
          x: task
          y: accuracy

  report:
    cmd: python pipeline/report.py ${root}
    deps:
      - ${root}/experiments/scores.json
      - ${root}/streams
    params:
      - pipeline/plan.yaml: [plan.report]
    outs:
      - ${root}/report
