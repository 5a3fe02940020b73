# Written from params.yaml by the `plan` stage. Commit it; do not edit it.
plan:
  added: []
  download:
    digits:
      dataset:
        unofficial: false
      mirror: null
      name: digits
    generated-numbers:
      dataset:
        unofficial: false
      mirror: null
      name: generated-numbers
    mnist5k:
      dataset:
        unofficial: false
      mirror: null
      name: mnist5k
  each:
    download:
      digits: digits
      generated-numbers: generated-numbers
      mnist5k: mnist5k
    extract:
      digits-vit: digits
      generated-numbers-gpt2: generated-numbers
      mnist5k-vit: mnist5k
  extract:
    digits-vit:
      dataset:
        limit: 150
      encoder:
        kind: vit
        model: google/vit-base-patch16-224
      name: digits
    generated-numbers-gpt2:
      dataset: {}
      encoder:
        kind: gpt2
        model: openai-community/gpt2
      name: generated-numbers
    mnist5k-vit:
      dataset:
        limit: 150
      encoder:
        kind: vit
        model: google/vit-base-patch16-224
      name: mnist5k
  sequences:
    recipes:
      demo:
        epochs: 2
        features:
        - digits-vit
        - mnist5k-vit
        - generated-numbers-gpt2
        permutations: 5
        rotations: 5
        switch_probability: 0.01
    seeds:
    - 0
