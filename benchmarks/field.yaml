# field.py adds these entries to a new project's params.yaml.
recipes:
  klda-banking: {features: [klda-banking-bart], increments: 77}
  klda-hwu: {features: [klda-hwu-bart], increments: 64}
  # DINOv2 replaces RanPAC's ViT, because MTEB has a score for it and two cores can run it.
  cifar100-b0-inc10: {features: [cifar100-dino]}
  cifar100-si-blurry: {features: [cifar100-dino]}
datasets:
  klda-banking: {path: klda_splits/banking}  # The path is relative to the mirror.
  klda-hwu: {path: klda_splits/hwu}
  cifar100: {unofficial: true}  # This accepts a repacked archive.
encoders:
  bart: st:facebook/bart-base
  dino: hf:facebook/dinov2-small
