# @package _global_
model: {kind: flow}
