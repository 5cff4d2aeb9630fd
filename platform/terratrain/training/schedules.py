"""The learning rate as a share of its peak: a function of the step, with no state to save."""

import math

from terratrain.config.settings import TrainerSettings


def rate(trainer: TrainerSettings, step: int, steps: int) -> float:
    """For step 0 to `steps` - 1 of a stage."""
    warmup = round(trainer.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    if trainer.schedule == "cosine":
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    if trainer.schedule == "wsd":
        return min(1.0, (steps - step) / (trainer.cooldown * steps))
    return 1.0
