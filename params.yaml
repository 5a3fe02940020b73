# `dvc repro` builds only what these streams need. Any name under `recipes` will do.
streams: [demo]
seeds: [0]

device: auto  # every CUDA GPU, else MPS, else the CPU; or cpu, cuda, cuda:N, mps
workers: null  # processes that decode and tokenise; null means as many as the device needs
compile: false  # torch.compile, which pays off on long GPU runs
engine: local  # or ray, with ray_address and ray_actors
mirror: null  # a folder with <dataset>/<official file name>; null means $STREAM_STORE_MIRROR

# Feature sets are named <dataset>-<encoder>. A stream is each set under 5 permutations and
# 5 rotations, unless its recipe says otherwise, or divides its classes or domains among tasks.
recipes:
  demo:
    features: [digits-vit, mnist5k-vit, generated-numbers-gpt2]

  # Digits seen, heard and read. The images are a sample while mnist5k has a limit, below.
  digits-three-ways:
    features: [mnist5k-vit, fsdd-wav2vec2, generated-numbers-gpt2]

  # Class-incremental benchmarks. The CIFAR-100 ones have the weights and crop of RanPAC's paper.
  banking77-inc11:
    features: [banking77-minilm]
    class_order: 1993
    increments: 11
  clinc150-inc10:
    features: [clinc150-minilm]
    class_order: 1993
    increments: 10
  cifar100-b0-inc10:
    features: [cifar100-vit-in21k]
    class_order: 1993
    increments: 10
  cifar100-b50-inc10:
    features: [cifar100-vit-in21k]
    class_order: 1993
    increments: [50, 10]
  cifar100-few-shot:
    features: [cifar100-vit-in21k]
    increments: [60, 5]
    shots: 5
  cifar100-si-blurry:
    features: [cifar100-vit-in21k]
    si_blurry: [0.5, 0.1]
    experiences: 5

  # The Stream paper
  pmnist:
    features: [mnist-pixels]
  s-num:
    features: [mnist-conv1, svhn-conv1]
  s-num-vector:
    features: [mnist-pixels, svhn-pixels]
  s-vis:
    features: [cifar10-conv1, cinic10-conv1]
    epochs: 4
  s-modal:
    features: [domainnet-real-vit, domainnet-sketch-vit, imdb-gpt2, amazon-gpt2]
    concepts: clip
    epochs: 4
  s-modal-paper:
    features: [domainnet-real-vit, domainnet-sketch-vit, imdb-gpt2, amazon-gpt2]
    concepts: paper
    epochs: 4
  s-modal-random:
    features: [domainnet-real-vit, domainnet-sketch-vit, imdb-gpt2, amazon-gpt2]
    concepts: random
    epochs: 4
  # S-Modal without its shortcut: no task can be told by its inputs' means or covariance.
  s-modal-hard:
    features: [domainnet-real-vit, domainnet-sketch-vit, imdb-gpt2, amazon-gpt2]
    concepts: clip
    epochs: 4
    standardise: whiten
    permutations: 10
    rotations: 0  # a grid rotation fills some columns with zeros, which gives it away
  split-cifar100:
    features: [cifar100-conv1]
    group_by: class
    experiences: 10
    shuffle: false
    relabel: true

  # The CD-IMM paper
  cifar100-superclasses:
    features: [cifar100-coarse-resnet18]
    group_by: domain
    experiences: 10
  omniglot-alphabets:
    features: [omniglot-convnet]
    group_by: domain
    experiences: 10
  moons:
    features: [moons-raw]
    group_by: domain
    experiences: 5
    shuffle: false

# Each table maps the classes of its `features` to k concepts.
concepts:
  clip:
    features: [domainnet-real-vit, domainnet-sketch-vit]
    method: kmeans
    model: openai/clip-vit-base-patch32
    k: 10
    seed: 0
  paper:
    features: [domainnet-real-vit, domainnet-sketch-vit]
    method: paper
  random:
    features: [domainnet-real-vit, domainnet-sketch-vit]
    method: random
    k: 10
    seed: 0

# limit: N takes a stratified sample of N rows a split.
# unofficial: true accepts files that fail the official checksums.
datasets:
  digits: {limit: 150}
  mnist5k: {limit: 150}
  # amazon: {categories: [Software, Video_Games]}
  # birds: {path: photos/birds}  # your own data; a recipe then names birds-vit

# `model` is a Hugging Face id or a folder; `revision` pins a commit.
# `precision` is auto, float32, float16 or bfloat16. On CUDA, auto is float16 if that gives the
# features of float32 to within rounding. `layers: all` stores every block of a transformer.
encoders:
  vit: {model: google/vit-base-patch16-224}
  gpt2: {model: openai-community/gpt2}
  conv1: {model: timm/resnet18.tv_in1k}
  resnet18: {model: timm/resnet18.tv_in1k}
  vit-in21k: {model: timm/vit_base_patch16_224.augreg_in21k}
  minilm: {model: sentence-transformers/all-MiniLM-L6-v2}
  wav2vec2: {model: facebook/wav2vec2-base-960h}
  convnet: {epochs: 20, seed: 0}
  # dino: hf:facebook/dinov2-small  # or timm:ID; a recipe then names birds-dino

# Learners to run on the chosen streams and seeds, for `dvc metrics show`, `dvc plots show` and the
# table in data/experiments/paper.
experiments:
  # replay: {learner: er, detector: z, learner_options: {memory: 200}}
  # mixture: {learner: cd-imm, streams: [demo]}
  # lda: {learner: slda, grid: {shrinkage: [0.0001, 0.01, 0.1]}}  # chosen on validation rows
jobs: null  # how many run at once; null means one, or as many as Ray can hold
threads: 1  # of each job

report: true  # the last stage writes data/report/index.html

# Never read by stream-store: for the parameters of your own stages.
custom: {}
