# Written from params.yaml by the `plan` stage. Commit it; do not edit it.
plan:
  added:
  - download@copy
  - download@amazon
  - download@texts
  - scan@photos
  - train@photos-convnet
  - extract@copy-pixels
  - extract@amazon-gpt2
  - extract@texts-bert
  - extract@photos-dino
  - extract@photos-small
  - extract@photos-convnet
  concepts:
    table:
      features:
      - copy-pixels
      k: 2
      method: kmeans
      model: some/model
      revision: main
      seed: 1
  download:
    amazon:
      dataset:
        categories:
        - Software
        full: true
      input: ''
      mirror: files
    copy:
      dataset:
        folder: mine
        source: svhn
        unofficial: true
        use: official
      input: ''
      mirror: files
    texts:
      dataset:
        path: hf:owner/name
        subset: c
      input: ''
      mirror: files
  each:
    download:
      amazon: ''
      copy: ''
      texts: ''
    extract:
      amazon-gpt2: raw/amazon.json
      copy-pixels: raw/copy.json
      photos-convnet: networks/photos-convnet.safetensors
      photos-dino: raw/photos.json
      photos-small: raw/photos.json
      texts-bert: raw/texts.json
    scan:
      photos: photos
    train:
      photos-convnet: raw/photos.json
  experiments:
    full:
      batch_size: 8
      checkpoints: 2
      detector: z
      detector_options:
        threshold: 3
      device: cpu
      learner: er
      learner_options:
        memory: 10
      split: validation
      streams:
      - all
      whole_tasks: false
    sparse:
      detector: found.safetensors
      learner: mine:Learner
  extract:
    amazon-gpt2:
      dataset:
        categories:
        - Software
        full: true
      encoder:
        kind: gpt2
        model: distilbert/distilgpt2
      input: raw/amazon.json
      name: amazon
    copy-pixels:
      dataset:
        folder: mine
        limit: 10
        source: svhn
        use: official
      encoder:
        kind: pixels
        precision: float32
      input: raw/copy.json
      name: copy
    photos-convnet:
      dataset:
        modality: vision
        path: photos
        skip_unreadable: true
      encoder:
        epochs: 1
        kind: convnet
        seed: 1
      input: networks/photos-convnet.safetensors
      name: photos
    photos-dino:
      dataset:
        modality: vision
        path: photos
        skip_unreadable: true
      encoder:
        kind: hf
        model: facebook/dinov2-small
      input: raw/photos.json
      name: photos
    photos-small:
      dataset:
        modality: vision
        path: photos
        skip_unreadable: true
      encoder:
        kind: timm
        model: resnet18
      input: raw/photos.json
      name: photos
    texts-bert:
      dataset:
        encoding: cp1252
        label_column: b
        path: hf:owner/name
        subset: c
        text_column: a
      encoder:
        kind: hf
        model: google-bert/bert-base-uncased
      input: raw/texts.json
      name: texts
  report: false
  scan:
    photos:
      dataset:
        path: photos
      input: photos
  sequences:
    recipes:
      all:
        blur: 0.1
        concepts: table
        endless: false
        epochs: 3
        experiences: 2
        features:
        - copy-pixels
        - amazon-gpt2
        - texts-bert
        - photos-dino
        - photos-small
        - photos-convnet
        group_by: class
        imbalance: 2.0
        online: true
        permutations: 1
        relabel: true
        repeats: 2
        rotations: 1
        shuffle: false
        switch_probability: 0.5
        tasks: 4
        validation: 0.1
    seeds:
    - 0
    - 1
  train:
    photos-convnet:
      dataset:
        modality: vision
        path: photos
        skip_unreadable: true
      encoder:
        epochs: 1
        kind: convnet
        seed: 1
      input: raw/photos.json
      name: photos
