# @package _global_
model: {layers: 24, width: 1024}
