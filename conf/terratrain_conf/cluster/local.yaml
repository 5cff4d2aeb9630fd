# @package _global_
cluster: {kind: local}
