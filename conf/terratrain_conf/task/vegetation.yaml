# @package _global_
trainer: {weight_decay: 0.1}
