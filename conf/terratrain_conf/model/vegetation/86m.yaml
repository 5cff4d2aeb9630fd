# @package _global_
model: {layers: 12, width: 768}
