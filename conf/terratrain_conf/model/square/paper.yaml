# @package _global_
model: {form: plain, method: adam, width: 150, layers: 8, points: 1000000}
trainer: {betas: [0.9, 0.999], clip: 0, warmup: 0, schedule: cosine, steps: 10000}
