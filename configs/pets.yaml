# Cats, dogs and wild animals from AFHQ at 32 px, on a CPU. Give the pictures as --data.root.
# On a GPU, stack pets-128.yaml on this.
data:
  size: 32
  batch_size: 16
model:
  z_dim: 64
  w_dim: 64
  mapping_layers: 2
  channel_base: 768
  channel_max: 64
  morph_scale: 2
  morph_width: 32
  head_ratio: 1
  lr: 0.006
  r1_weight: 0.5
  r1_every: 8
  path_weight: 0
  mixing: 0.5
  average_kimg: 10
  mirror: true
evaluation:
  every_kimg: 0
  features: resnet18
  feature_size: 64
  samples: 2000
  fit_samples: 2000
  judge_steps: 60
parent_kimg: 240
kimg: 40
checkpoint_kimg: 8
trainer:
  precision: 32-true  # Networks this small gain nothing from bf16.
