# @package _global_
model: {layers: 8, width: 512}
