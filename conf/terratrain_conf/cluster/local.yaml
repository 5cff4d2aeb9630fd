# @package _global_
cluster: {cpus: null}
