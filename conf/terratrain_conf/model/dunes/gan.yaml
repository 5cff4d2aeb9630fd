# @package _global_
model: {kind: gan}
