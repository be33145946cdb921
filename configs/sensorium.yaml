# Sensorium at 256 px, on random crops of pictures of any aspect. See docs/sensorium.md.
data:
  size: 256
  batch_size: 16
  crop: none
  conditioning: [depth]  # For plain folders. A prepared dataset has its own.
model:
  kind: sensorium
  lr: 0.0001
  discriminator_lr_ratio: 4
  vgg: vgg19
  mirror: true
  average_kimg: 10
evaluation:
  every_kimg: 100
  features: inception
  samples: 10000
kimg: 1000
checkpoint_kimg: 25
