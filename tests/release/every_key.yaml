# Every key that params.yaml has ever taken, in each of its spellings.
streams: [all]
seeds: [0, 1]
device: cpu
compile: false
engine: local
ray_address: auto
ray_actors: 2
mirror: files
report: false
custom: {anything: [1, 2]}
recipes:
  all:
    features: [copy-pixels, amazon-gpt2, texts-bert, photos-dino, photos-small, photos-convnet]
    permutations: 1
    rotations: 1
    epochs: 3
    switch_probability: 0.5
    concepts: table
    group_by: class
    experiences: 2
    shuffle: false
    relabel: true
    tasks: 4
    endless: false
    online: true
    blur: 0.1
    repeats: 2
    imbalance: 2
    validation: 0.1
  set: {features: moons-raw, transfer: [0.9, 0.6], drift: 0.5}
  drawn: {features: moons-raw, transfer_range: [0.6, 0.9], tasks: 3, permutations: 0}
  turned: {features: moons-raw, angles: 30, relabel: false, concepts: null}
datasets:
  copy: {source: svhn, folder: mine, unofficial: true, use: official, limit: 10}
  amazon: {categories: [Software], full: true}
  photos: {path: photos, skip_unreadable: true, modality: vision}
  texts: {path: "hf:owner/name", text_column: a, label_column: b, encoding: cp1252, subset: c}
  digits:
encoders:
  pixels: {precision: float32, model: null}
  vit: {model: google/vit-base-patch16-224, revision: main, precision: bfloat16}
  gpt2: distilbert/distilgpt2
  conv1:
  convnet: {epochs: 1, seed: 1}
  dino: hf:facebook/dinov2-small
  small: timm:resnet18
  bert: {kind: hf, model: google-bert/bert-base-uncased}
concepts:
  table: {features: [copy-pixels], method: kmeans, model: some/model, revision: main, k: 2, seed: 1}
experiments:
  full:
    learner: er
    streams: [all]
    detector: z
    learner_options: {memory: 10}
    detector_options: {threshold: 3}
    batch_size: 8
    whole_tasks: false
    checkpoints: 2
    split: validation
    device: cpu
  sparse: {learner: "mine:Learner", detector: found.safetensors, batch_size: null}
