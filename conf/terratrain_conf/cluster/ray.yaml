# @package _global_
cluster: {kind: ray}
