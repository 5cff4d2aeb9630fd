# @package _global_
task: vegetation
