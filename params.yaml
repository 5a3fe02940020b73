# `dvc repro` builds only what these streams need. Any name under `recipes` will do.
streams: [demo]
seeds: [0]

device: auto  # CUDA, then MPS, then the CPU; or cpu, cuda, cuda:N, mps
mirror: null  # a folder with <dataset>/<official file name>; null means $STREAM_STORE_MIRROR

# Feature sets are named <dataset>-<encoder>. Unless a recipe says otherwise it has
# permutations: 5, rotations: 5, epochs: 2 and switch_probability: 0.01.
recipes:
  demo:
    features: [digits-vit, mnist5k-vit, generated-numbers-gpt2]
  pmnist:
    features: [mnist-pixels]

# limit: N takes a stratified sample of N rows a split.
# unofficial: true accepts files that fail the official checksums.
datasets:
  digits: {limit: 150}
  mnist5k: {limit: 150}

# `model` is a Hugging Face id or a folder; `revision` pins a commit.
encoders:
  vit: {model: google/vit-base-patch16-224}
  gpt2: {model: openai-community/gpt2}
  conv1: {model: timm/resnet18.tv_in1k}

# Never read by stream-store: for the parameters of your own stages.
custom: {}
