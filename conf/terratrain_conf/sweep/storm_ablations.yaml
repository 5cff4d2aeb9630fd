# @package _global_
task: storms
