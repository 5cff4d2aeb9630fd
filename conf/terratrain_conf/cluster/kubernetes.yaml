# @package _global_
cluster: {kind: kubernetes}
