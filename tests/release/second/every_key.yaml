# Every key, dataset and encoder that params.yaml takes at commit a29e766, beyond ../every_key.yaml.
streams: [all, seeded, named, blurry, domains, timed, built-in]
jobs: 2
threads: 2
recipes:
  all:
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
  seeded: {features: moons-raw, class_order: 1993, increments: [2, 1], labels: disjoint}
  named: {features: moons-raw, class_order: [b, a], increments: 1, standardise: columns}
  blurry: {features: moons-raw, si_blurry: [0.5, 0.1], experiences: 2}
  domains: {features: moons-raw, domain_order: [b, a]}
  timed: {features: prices-raw, ordered: true, experiences: 3}
  built-in: {features: [banking77-minilm, clinc150-minilm, fsdd-wav2vec2, cifar100-resnet18]}
datasets:
  photos:
    path: photos
    layout: split/domain/*/class
    label_files: [train.txt, test.txt]
    exclude: "*_mask.png"
    split_names: {train: a, validation: b, test: c}
    unlabelled: unknown
  texts:
    path: "hf:owner/name"
    domain_column: a
    split_column: b
    split_names: train=0,test=2
    header: false
    keep_case: true
  prices: {path: "hf:owner/prices", time_column: date, date_order: dmy, holdout: 0}
  stripes: {source: "user_classes:Stripes", source_options: {count: 12}, holdout: 0.3}
encoders:
  cropped: {kind: timm, model: resnet18, resize: 256, crop: 224, interpolation: bicubic, normalisation: imagenet}
  scaled: {kind: vit, resize: [64, 32], crop: [32, 16], normalisation: {mean: 0.5, deviation: [0.2, 0.2, 0.3]}}
  listed: {kind: hf, model: some/model, interpolation: nearest, normalisation: [0.5, 0.25]}
  sentences: st:some/model
  letters: {kind: "user_classes:LetterCounts", letters: ab}
  wav2vec2: {model: facebook/wav2vec2-base-960h}
experiments:
  tuned:
    learner: klda
    detector: mean-shift
    grid: {shrinkage: [0.01, 0.1], detector.threshold: [3, 5]}
    choose_by: auc
    test_every: 0
    whole_batches: true
