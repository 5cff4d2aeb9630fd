# @package _global_
task: dunes
