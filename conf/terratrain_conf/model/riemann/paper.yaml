# @package _global_
model: {form: plain, method: adam, width: 100, layers: 4, activation: sine, points: 100000}
trainer: {betas: [0.9, 0.999], clip: 0, warmup: 0, schedule: cosine, steps: 10000}
