# Figure 3 C: B with the content encoder.
model:
  kind: sensorium
  content_encoder: true
  fusion: false
  per_domain: false
