# @package _global_
model: {form: plain, method: adam, width: 40, layers: 3, points: 400}
trainer: {betas: [0.9, 0.999], clip: 0, warmup: 0, schedule: constant, steps: 20000, batch_size: 512}
