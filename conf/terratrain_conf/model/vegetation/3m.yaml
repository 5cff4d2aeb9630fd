# @package _global_
model: {layers: 4, width: 256}
