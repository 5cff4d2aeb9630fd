"""The weights that validated best so far. They travel in the checkpoint, so resuming keeps them."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

_SCORE = "/score"  # no parameter has a slash in front


@dataclass
class Best:
    step: int = 0
    loss: float = math.inf
    weights: dict[str, Tensor] = field(default_factory=dict)

    def state(self) -> dict[str, Tensor]:
        score = torch.tensor([self.step, self.loss], dtype=torch.float64)
        return self.weights | {_SCORE: score} if self.weights else {}

    @classmethod
    def restore(cls, state: dict[str, Tensor]) -> "Best":
        if not state:
            return cls()
        step, loss = state[_SCORE].tolist()
        return cls(int(step), loss, {k: v for k, v in state.items() if k != _SCORE})
