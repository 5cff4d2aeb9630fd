"""Remedies for storm types that have few examples.

refit    after training, a linear discriminant replaces the type head. A type then needs only
         its mean, since all share one covariance.
adjust   the head's logits, with the training split's priors flattened (Menon et al. 2021)
weights  the loss weighs each type by its effective number of examples (Cui et al. 2019)
none     plain cross-entropy
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

_PRIOR_POWER = 0.5  # 1 favours common types, and 0 floods the rarest with false alarms
_OVERLAP = 0.999
_LEAST_SHRINKAGE = 1e-3


class TypeRule(nn.Module):
    counts: Tensor
    slopes: Tensor
    offsets: Tensor
    sharpness: Tensor

    def __init__(self, counts: Sequence[int], width: int, remedy: str) -> None:
        super().__init__()
        self.remedy = remedy if len(counts) > 1 else "none"
        self.register_buffer("counts", torch.tensor(list(counts) or [1.0]).float(), False)
        self.register_buffer("slopes", torch.zeros(width, len(self.counts)))
        self.register_buffer("offsets", torch.zeros(len(self.counts)))
        self.register_buffer("sharpness", torch.ones(()))

    def loss(self, logits: Tensor, kind: Tensor) -> Tensor:
        """0 for an event with no type."""
        weights = None
        if self.remedy == "weights":
            weights = 1 / (1 - _OVERLAP**self.counts)
            weights = weights * self.counts.sum() / (weights * self.counts).sum()
        return cross_entropy(logits, kind, weights, ignore_index=-1, reduction="none")

    def statistics(self, description: Tensor, kind: Tensor) -> dict[str, Tensor]:
        members = one_hot(kind + 1, len(self.counts) + 1)[:, 1:].double()
        x = description.double() * members.sum(1, keepdim=True)
        return {"counts": members.sum(0), "sums": members.T @ x, "products": x.T @ x}

    def refit(self, totals: dict[str, Tensor]) -> None:
        counts, width = totals["counts"].clamp(min=1), len(self.slopes)
        means = totals["sums"] / counts[:, None]
        covariance = (totals["products"] - means.T @ totals["sums"]) / counts.sum()
        # Oracle approximating shrinkage (Chen et al. 2010): there may be fewer storms than inputs.
        variance, power = covariance.trace() / width + 1e-6, covariance.square().mean()
        excess = (power - variance**2 / width).clamp(min=1e-30)
        shrinkage = ((power + variance**2) / (counts.sum() + 1) / excess).clamp(_LEAST_SHRINKAGE, 1)
        covariance *= 1 - shrinkage
        covariance.diagonal().add_(shrinkage * variance)
        slopes = torch.linalg.solve(covariance, means.T)
        self.slopes.copy_(slopes)
        self.offsets.copy_(_PRIOR_POWER * counts.log() - (means * slopes.T).sum(1) / 2)

    def forward(self, logits: Tensor, description: Tensor) -> Tensor:
        """Scores, of which the highest names the type."""
        if self.remedy == "refit":
            return description @ self.slopes + self.offsets
        return logits - (1 - _PRIOR_POWER) * self.counts.log() * (self.remedy == "adjust")

    def calibrate(self, scores: np.ndarray, kind: np.ndarray) -> None:
        """Temperature scaling, drawn towards none where there are few storms."""
        scores, kind = scores[kind >= 0].astype(float), kind[kind >= 0]

        def surprise(log_sharpness: float) -> float:
            logs = log_softmax(scores * np.exp(log_sharpness), axis=1)
            return log_sharpness**2 / 2 - logs[np.arange(len(kind)), kind].sum()

        self.sharpness.fill_(np.exp(minimize_scalar(surprise, bounds=(-10, 3)).x))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores * self.sharpness.item(), axis=1)
