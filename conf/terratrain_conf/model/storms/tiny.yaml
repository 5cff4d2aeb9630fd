# @package _global_
# The defaults: half a minute on one core.
model: {encoder_width: 32, encoder_layers: 2, width: 32, layers: 1}
