# @package _global_
task: biomes
