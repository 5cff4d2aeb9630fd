# @package _global_
# For a model that does not fit one GPU: add trainer.workers.
trainer: {zero: 3, recompute: true}
