# @package _global_
cluster: {kind: slurm}
