# @package _global_
model: {layers: 2, width: 128}
