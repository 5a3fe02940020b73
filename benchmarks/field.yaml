# field.py adds these entries to a new project's params.yaml.
recipes:
  klda-banking: {features: [klda-banking-bart], increments: 77}
  klda-hwu: {features: [klda-hwu-bart], increments: 64}
  cifar100-b0-inc10: {layers: [-1]}
  cifar100-si-blurry: {layers: [-1]}
  cifar100-few-shot: {layers: [-1]}
  # This set reuses the rows of cifar100-vit-in21k. cifar100.py runs CD-IMM on it.
  cifar100-domains: {features: [cifar100-coarse-vit-in21k], group_by: domain, experiences: 10}
  cifar100-probe: {features: [cifar100-dino], increments: 100}  # MTEB has a score for DINOv2.
datasets:
  klda-banking: {path: klda_splits/banking}  # The path is relative to the mirror.
  klda-hwu: {path: klda_splits/hwu}
  cifar100: {unofficial: true}  # This accepts a repacked archive.
  cifar100-coarse: {unofficial: true}
encoders:
  # Use float32 on a CPU without bfloat16 instructions, where it is the faster of the two.
  vit-in21k: {layers: all, precision: bfloat16}
  bart: st:facebook/bart-base
  dino: hf:facebook/dinov2-small
