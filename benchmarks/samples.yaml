# recipes.py lays these entries over params.yaml, for a mirror that holds samples of the datasets.
# PACS photographs and sketches, in DomainNet's layout, stand in for DomainNet.
datasets:
  mnist3k: {source: mnist, limit: 3000}
  svhn: {unofficial: true}
  cifar10: {unofficial: true}
  cifar10-2k: {source: cifar10, unofficial: true, limit: 2000}
  cifar100: {unofficial: true}
  cifar100-few: {source: cifar100, unofficial: true, limit: 200}
  cifar100-coarse: {unofficial: true, limit: 2000}
  cinic10: {unofficial: true}
  omniglot: {unofficial: true}
  imdb: {unofficial: true, limit: 500}
  amazon: {unofficial: true, limit: 400}
  pacs-photo: {source: domainnet-real, folder: domainnet_standin_pacs, unofficial: true, limit: 300}
  pacs-sketch: {source: domainnet-sketch, folder: domainnet_standin_pacs, unofficial: true, limit: 300}

recipes:
  s-modal: &stand-in
    features: [pacs-photo-vit, pacs-sketch-vit, imdb-gpt2, amazon-gpt2]
  s-modal-hard: *stand-in
  s-modal-paper: *stand-in
  s-modal-random: *stand-in
  cifar100-b0-inc10: &few {features: [cifar100-few-vit-in21k]}
  cifar100-b50-inc10: *few
  cifar100-si-blurry: *few
  cifar100-few-shot: {features: [cifar100-few-vit-in21k], shots: 1}
  pmnist-3k: {features: [mnist3k-pixels]}
  s-num-3k: {features: [mnist3k-pixels, svhn-pixels]}
  s-num-3k-maps: {features: [mnist3k-conv1, svhn-conv1]}
  s-vis-2k: {features: [cifar10-2k-conv1, cinic10-conv1]}

concepts:  # The stand-in has six classes.
  clip: {features: &pacs [pacs-photo-vit, pacs-sketch-vit], k: 3, model: sentence-transformers/all-MiniLM-L6-v2}
  paper: {features: *pacs}
  random: {features: *pacs, k: 3}
