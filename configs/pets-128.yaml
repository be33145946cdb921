# Stack this on pets.yaml for 128 px on a GPU.
data:
  size: 128
  batch_size: 32
model:
  z_dim: 256
  w_dim: 256
  channel_base: 8192
  channel_max: 256
  morph_scale: 4
  morph_width: 128
  head_ratio: 0.5
  lr: 0.0025
  r1_weight: 0.5
  r1_every: 16
  path_weight: 2
  mixing: 0.9
evaluation:
  feature_size: 128
  judge_steps: 500
parent_kimg: 1500
kimg: 300
checkpoint_kimg: 50
trainer:
  precision: auto
