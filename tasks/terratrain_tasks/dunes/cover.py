"""The probability that sand covers a cell: a logistic curve in the forecast depth."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from torch import Tensor, nn

_EDGES = np.linspace(0, 4, 201)  # of forecast depth, in units of the depth that counts as cover
_DEPTHS = np.append((_EDGES[1:] + _EDGES[:-1]) / 2, _EDGES[-1])
_PRIOR = np.array([1, -2.5, -4])
_PRIOR_CELLS = 3
_FEWEST_CELLS = 200  # in a tenth of the probability's range, for it to be judged


class Outcomes:
    """For each hindcast, how often each forecast depth turned out bare, and how often covered."""

    def __init__(self) -> None:
        self.travel = np.zeros(0)
        self.counts = np.zeros((0, 2, len(_EDGES)))

    def add(self, forecast: np.ndarray, truth: np.ndarray, travel: float) -> None:
        """Depths are in units of the depth that counts as cover."""
        bins = np.digitize(forecast, _EDGES[1:]) + len(_EDGES) * (truth > 1)
        counts = np.bincount(bins, minlength=2 * len(_EDGES)).reshape(1, 2, -1)
        self.travel, self.counts = np.append(self.travel, travel), np.vstack([self.counts, counts])


class Cover(nn.Module):
    """The curve's middle, and the logarithms of its width and of how that grows with travel."""

    curve: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("curve", torch.tensor(_PRIOR, dtype=torch.float32))

    def probability(self, depth: Tensor, travel: float) -> Tensor:
        curve = np.array(self.curve.tolist())
        return (depth - curve[0]).div_(float(_width(curve, travel))).sigmoid_()

    def fit(self, outcomes: Outcomes) -> None:
        travel, counts = outcomes.travel, outcomes.counts

        def cost(curve: np.ndarray) -> float:
            logits = _logits(curve, travel)
            misfit = -(counts[:, 0] * log_expit(-logits) + counts[:, 1] * log_expit(logits)).sum()
            return (misfit + _PRIOR_CELLS * ((curve - _PRIOR) ** 2).sum()) / (counts.sum() + 1)

        self.curve.copy_(torch.tensor(minimize(cost, _PRIOR, method="Nelder-Mead").x))

    def reliability(self, outcomes: Outcomes) -> np.ndarray:
        """Rows of forecast probability, observed share and cells, by tenths."""
        travel, counts = outcomes.travel, outcomes.counts
        forecast = expit(_logits(np.array(self.curve.tolist()), travel)).ravel()
        tenth, cells = np.minimum(10 * forecast, 9).astype(int), counts.sum(axis=1).ravel()
        sums = np.stack(
            [np.bincount(tenth, w) for w in (forecast * cells, counts[:, 1].ravel(), cells)], 1
        )
        sums = sums[sums[:, 2] >= min(_FEWEST_CELLS, sums[:, 2].max())]
        return np.hstack([sums[:, :2] / sums[:, 2:], sums[:, 2:]])


def threat(depth: Tensor, share: float) -> Tensor:
    """A depth so far into the horizon, as one at its end: an early near miss is safer."""
    return depth.lerp(depth.new_ones(()), 1 - share**-0.5)


def _width(curve: np.ndarray, travel: np.ndarray | float) -> np.ndarray:
    return np.hypot(np.exp(curve[1]), np.exp(curve[2]) * np.power(travel, 0.75))


def _logits(curve: np.ndarray, travel: np.ndarray) -> np.ndarray:
    return (_DEPTHS - curve[0]) / _width(curve, travel)[:, None]
