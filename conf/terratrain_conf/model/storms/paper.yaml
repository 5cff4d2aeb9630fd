# @package _global_
# For SEVIR at full resolution. The networks are sized for its 12,739 events, and the steps come to
# about 100 passes for the autoencoders and 30 for the classifier.
model:
  patch: 16
  statistics: false
  pool: 4
  encoder_width: 192
  encoder_layers: 6
  decoder_width: 128
  decoder_layers: 4
  autoencoder_steps: 13000
  autoencoder_lr: 5e-4
  date_width: 32
  date_steps: 300
  width: 192
  layers: 6
  sensor_dropout: 0.1
  classifier_steps: 4000
  classifier_lr: 3e-4
  batch_size: 64
  resnet: microsoft/resnet-50
  vit: google/vit-base-patch16-224
trainer:
  schedule: cosine
