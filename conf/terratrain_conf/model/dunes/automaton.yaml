# @package _global_
model: {kind: automaton}
