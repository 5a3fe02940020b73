# Written from params.yaml by the `plan` stage. Commit it; do not edit it.
plan:
  added:
  - download@texts
  - download@stripes
  - download@moons
  - download@prices
  - download@banking77
  - download@clinc150
  - download@fsdd
  - download@cifar100
  - scan@photos
  - hash-code@stripes-pixels
  - hash-code@texts-letters
  - extract@photos-cropped
  - extract@photos-scaled
  - extract@photos-listed
  - extract@photos-vit-in21k
  - extract@texts-minilm
  - extract@texts-sentences
  - extract@stripes-pixels
  - extract@texts-letters
  - extract@moons-raw
  - extract@prices-raw
  - extract@banking77-minilm
  - extract@clinc150-minilm
  - extract@fsdd-wav2vec2
  - extract@cifar100-resnet18
  concepts: {}
  download:
    banking77:
      dataset: {}
      input: ''
      mirror: null
    cifar100:
      dataset: {}
      input: ''
      mirror: null
    clinc150:
      dataset: {}
      input: ''
      mirror: null
    fsdd:
      dataset: {}
      input: ''
      mirror: null
    moons:
      dataset: {}
      input: ''
      mirror: null
    prices:
      dataset:
        path: hf:owner/prices
      input: ''
      mirror: null
    stripes:
      dataset:
        source: user_classes:Stripes
      input: ''
      mirror: null
    texts:
      dataset:
        path: hf:owner/name
      input: ''
      mirror: null
  each:
    download:
      banking77: ''
      cifar100: ''
      clinc150: ''
      fsdd: ''
      moons: ''
      prices: ''
      stripes: ''
      texts: ''
    extract:
      banking77-minilm: raw/banking77.json
      cifar100-resnet18: raw/cifar100.json
      clinc150-minilm: raw/clinc150.json
      fsdd-wav2vec2: raw/fsdd.json
      moons-raw: raw/moons.json
      photos-cropped: raw/photos.json
      photos-listed: raw/photos.json
      photos-scaled: raw/photos.json
      photos-vit-in21k: raw/photos.json
      prices-raw: raw/prices.json
      stripes-pixels: raw/code/stripes-pixels.json
      texts-letters: raw/code/texts-letters.json
      texts-minilm: raw/texts.json
      texts-sentences: raw/texts.json
    hash-code:
      stripes-pixels: raw/stripes.json
      texts-letters: raw/texts.json
    scan:
      photos: photos
    train: {}
  experiments:
    tuned:
      choose_by: auc
      detector: mean-shift
      grid:
        detector.threshold:
        - 3
        - 5
        shrinkage:
        - 0.01
        - 0.1
      learner: klda
      test_every: 0
      whole_batches: true
  extract:
    banking77-minilm:
      dataset: {}
      encoder:
        kind: minilm
        model: sentence-transformers/all-MiniLM-L6-v2
      input: raw/banking77.json
      name: banking77
    cifar100-resnet18:
      dataset: {}
      encoder:
        kind: resnet18
        model: timm/resnet18.tv_in1k
      input: raw/cifar100.json
      name: cifar100
    clinc150-minilm:
      dataset: {}
      encoder:
        kind: minilm
        model: sentence-transformers/all-MiniLM-L6-v2
      input: raw/clinc150.json
      name: clinc150
    fsdd-wav2vec2:
      dataset: {}
      encoder:
        kind: wav2vec2
        model: facebook/wav2vec2-base-960h
      input: raw/fsdd.json
      name: fsdd
    moons-raw:
      dataset: {}
      encoder:
        kind: raw
      input: raw/moons.json
      name: moons
    photos-cropped:
      dataset:
        exclude:
        - '*_mask.png'
        label_files:
        - train.txt
        - test.txt
        layout: split/domain/*/class
        path: photos
        split_names:
          test: c
          train: a
          validation: b
        unlabelled: unknown
      encoder:
        crop: 224
        interpolation: bicubic
        kind: timm
        model: resnet18
        normalisation: imagenet
        resize: 256
      input: raw/photos.json
      name: photos
    photos-listed:
      dataset:
        exclude:
        - '*_mask.png'
        label_files:
        - train.txt
        - test.txt
        layout: split/domain/*/class
        path: photos
        split_names:
          test: c
          train: a
          validation: b
        unlabelled: unknown
      encoder:
        interpolation: nearest
        kind: hf
        model: some/model
        normalisation:
          deviation:
          - 0.25
          - 0.25
          - 0.25
          mean:
          - 0.5
          - 0.5
          - 0.5
      input: raw/photos.json
      name: photos
    photos-scaled:
      dataset:
        exclude:
        - '*_mask.png'
        label_files:
        - train.txt
        - test.txt
        layout: split/domain/*/class
        path: photos
        split_names:
          test: c
          train: a
          validation: b
        unlabelled: unknown
      encoder:
        crop:
        - 32
        - 16
        kind: vit
        model: google/vit-base-patch16-224
        normalisation:
          deviation:
          - 0.2
          - 0.2
          - 0.3
          mean:
          - 0.5
          - 0.5
          - 0.5
        resize:
        - 64
        - 32
      input: raw/photos.json
      name: photos
    photos-vit-in21k:
      dataset:
        exclude:
        - '*_mask.png'
        label_files:
        - train.txt
        - test.txt
        layout: split/domain/*/class
        path: photos
        split_names:
          test: c
          train: a
          validation: b
        unlabelled: unknown
      encoder:
        crop: 224
        interpolation: bicubic
        kind: vit-in21k
        model: timm/vit_base_patch16_224.augreg_in21k
        normalisation: none
        resize: 224
      input: raw/photos.json
      name: photos
    prices-raw:
      dataset:
        date_order: dmy
        holdout: 0.0
        path: hf:owner/prices
        time_column: date
      encoder:
        kind: raw
      input: raw/prices.json
      name: prices
    stripes-pixels:
      dataset:
        holdout: 0.3
        source: user_classes:Stripes
        source_options:
          count: 12
      encoder:
        kind: pixels
      input: raw/code/stripes-pixels.json
      name: stripes
    texts-letters:
      dataset:
        domain_column: a
        header: false
        keep_case: true
        path: hf:owner/name
        split_column: b
        split_names:
          test: '2'
          train: '0'
      encoder:
        kind: user_classes:LetterCounts
        letters: ab
      input: raw/code/texts-letters.json
      name: texts
    texts-minilm:
      dataset:
        domain_column: a
        header: false
        keep_case: true
        path: hf:owner/name
        split_column: b
        split_names:
          test: '2'
          train: '0'
      encoder:
        kind: minilm
        model: sentence-transformers/all-MiniLM-L6-v2
      input: raw/texts.json
      name: texts
    texts-sentences:
      dataset:
        domain_column: a
        header: false
        keep_case: true
        path: hf:owner/name
        split_column: b
        split_names:
          test: '2'
          train: '0'
      encoder:
        kind: st
        model: some/model
      input: raw/texts.json
      name: texts
  hash-code:
    stripes-pixels:
      dataset:
        holdout: 0.3
        source: user_classes:Stripes
        source_options:
          count: 12
      encoder:
        kind: pixels
      input: raw/stripes.json
      name: stripes
    texts-letters:
      dataset:
        domain_column: a
        header: false
        keep_case: true
        path: hf:owner/name
        split_column: b
        split_names:
          test: '2'
          train: '0'
      encoder:
        kind: user_classes:LetterCounts
        letters: ab
      input: raw/texts.json
      name: texts
  report: true
  scan:
    photos:
      dataset:
        path: photos
      input: photos
  sequences:
    recipes:
      all:
        epochs: 2
        features:
        - photos-cropped
        - photos-scaled
        - photos-listed
        - photos-vit-in21k
        - texts-minilm
        - texts-sentences
        - stripes-pixels
        - texts-letters
        labels: by-name
        pad: true
        standardise: whiten
        switch_probability: 0.01
      blurry:
        epochs: 1
        experiences: 2
        features:
        - moons-raw
        si_blurry:
        - 0.5
        - 0.1
        switch_probability: 1.0
      built-in:
        epochs: 2
        features:
        - banking77-minilm
        - clinc150-minilm
        - fsdd-wav2vec2
        - cifar100-resnet18
        switch_probability: 0.01
      domains:
        domain_order:
        - b
        - a
        epochs: 1
        features:
        - moons-raw
        switch_probability: 1.0
      named:
        class_order:
        - b
        - a
        epochs: 1
        features:
        - moons-raw
        increments:
        - 1
        standardise: columns
        switch_probability: 1.0
      seeded:
        class_order: 1993
        epochs: 1
        features:
        - moons-raw
        increments:
        - 2
        - 1
        labels: disjoint
        switch_probability: 1.0
      timed:
        epochs: 1
        experiences: 3
        features:
        - prices-raw
        ordered: true
        switch_probability: 1.0
    seeds:
    - 0
  train: {}
