# Written from params.yaml by the `plan` stage. Commit it; do not edit it.
plan:
  added: []
  concepts: {}
  download:
    digits:
      dataset: {}
      input: ''
      mirror: null
    generated-numbers:
      dataset: {}
      input: ''
      mirror: null
    mnist5k:
      dataset: {}
      input: ''
      mirror: null
  each:
    download:
      digits: ''
      generated-numbers: ''
      mnist5k: ''
    extract:
      digits-vit: raw/digits.json
      generated-numbers-gpt2: raw/generated-numbers.json
      mnist5k-vit: raw/mnist5k.json
    hash-code: {}
    scan: {}
    train: {}
  experiments: {}
  extract:
    digits-vit:
      dataset:
        limit: 150
      encoder:
        kind: vit
        model: google/vit-base-patch16-224
      input: raw/digits.json
      name: digits
    generated-numbers-gpt2:
      dataset: {}
      encoder:
        kind: gpt2
        model: openai-community/gpt2
      input: raw/generated-numbers.json
      name: generated-numbers
    mnist5k-vit:
      dataset:
        limit: 150
      encoder:
        kind: vit
        model: google/vit-base-patch16-224
      input: raw/mnist5k.json
      name: mnist5k
  hash-code: {}
  report: true
  scan: {}
  sequences:
    recipes:
      demo:
        epochs: 2
        features:
        - digits-vit
        - mnist5k-vit
        - generated-numbers-gpt2
        switch_probability: 0.01
    seeds:
    - 0
  train: {}
