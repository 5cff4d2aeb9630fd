"""The last word on a forecast: the network's mixed with a regression's, and its intervals sized.

Cells share their weather, so a small cube holds only as many lessons as it has years. The network
then learns some of their noise, which the regression cannot, and its errors in training are too
small. The held-out years tell how far to trust it, and how much to widen its intervals.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from terratrain_tasks.vegetation.hindcast import Hindcast, Replay
from terratrain_tasks.vegetation.linear import ALL, Linear, solve
from terratrain_tasks.vegetation.model import HIGH, LOW, MEDIAN

# Where the two differ by less than a fifth of the error, a few years cannot tell which is better.
_PRIOR_TRUST, _PRIOR_WEIGHT = 0.4, 0.2**2
_PRIOR_PAIRS = 30  # with fewer held-out pairs than this, the intervals hardly change


class Blend(nn.Module):
    """Each buffer has a row for each of `leads`, and the leads between are interpolated."""

    regression: Tensor
    trust: Tensor  # the network's share
    widening: Tensor

    def __init__(self, leads: list[int]) -> None:
        super().__init__()
        self.leads = leads
        self.register_buffer("regression", torch.zeros(len(leads), len(ALL)))
        self.register_buffer("trust", torch.ones(len(leads)))
        self.register_buffer("widening", torch.ones(len(leads)))

    def _at(self, table: Tensor, leads: int | np.ndarray) -> np.ndarray:
        def column(values: np.ndarray) -> np.ndarray:
            return np.interp(np.log(leads), np.log(self.leads), values)

        return np.apply_along_axis(column, 0, table.cpu().numpy()).astype(np.float32)

    def forward(self, linear: Linear, found: Hindcast) -> Hindcast:
        plain = linear.forecast(found.origins, found.lead, self._at(self.regression, found.lead))
        trust = self._at(self.trust, found.lead)
        mean = found.mean + (1 - trust) * np.nan_to_num(plain - found.mean)
        widening = self._at(self.widening, found.lead) * _unrest(linear, found)
        offsets = _widened(found.offsets, widening)
        return Hindcast(found.lead, found.origins, mean, offsets)

    def fit(self, replays: Sequence[Replay]) -> None:
        """The regression on the training cells and years, and the rest on the held-out years."""
        linears, first = [past.linear for past in replays], int(replays[0].cells["first_scored"])
        sums = [past.linear.moments(self.leads, first, ~past.cells["held_out"]) for past in replays]
        self.regression.copy_(torch.from_numpy(solve(np.sum(sums, axis=0), ALL)))
        block_steps = max(min(linears[0].year // 2, (linears[0].value.shape[1] - first) // 4), 1)
        found = [past.hindcasts for past in replays]
        for row, by_chunk in enumerate(zip(*found, strict=True)):
            weights, parts = self.regression[row].cpu().numpy(), []
            for linear, one in zip(linears, by_chunk, strict=True):
                plain = linear.forecast(one.origins, one.lead, weights)
                gap, miss = one.mean - plain, linear.value[:, one.origins + one.lead] - plain
                offsets = _widened(one.offsets, _unrest(linear, one))
                block = np.broadcast_to((one.origins + one.lead - first) // block_steps, gap.shape)
                parts.append(np.dstack([block, gap, miss, offsets])[np.isfinite(gap + miss)])
            block, gap, miss, *levels = np.concatenate(parts).astype(float).T
            prior = _PRIOR_WEIGHT * miss @ miss + 1e-12
            trust = float(np.clip((gap @ miss + _PRIOR_TRUST * prior) / (gap @ gap + prior), 0, 1))
            self.trust[row] = trust
            self.widening[row] = _widening(miss - trust * gap, np.array(levels), block.astype(int))


def _unrest(linear: Linear, found: Hindcast) -> np.ndarray:
    """An unusual year tends to go on being so, though by less."""
    return np.sqrt(linear.unrest[:, found.origins])


def _widened(offsets: np.ndarray, factor: np.ndarray) -> np.ndarray:
    median = offsets[..., MEDIAN, None]
    return median + (offsets - median) * factor[..., None]


def _widening(errors: np.ndarray, offsets: np.ndarray, blocks: np.ndarray) -> float:
    """The factor at which the 80% interval holds 80% of the errors: split conformal prediction.

    These years also chose the weights, and they are few. So it aims higher, by half the standard
    error of the coverage between blocks of time.
    """
    if not len(errors):
        return 1.0
    errors, (low, high) = errors - offsets[MEDIAN], offsets[[LOW, HIGH]] - offsets[MEDIAN]
    reach = errors / np.where(errors < 0, low - 1e-9, high + 1e-9)
    inside = reach <= np.quantile(reach, 0.8)
    margin = np.linalg.norm(np.bincount(blocks, inside - inside.mean())) / len(inside) / 2
    factor = np.quantile(reach, min(0.8 + margin, 0.9))
    return float(factor.clip(0.2, 5) ** (len(errors) / (len(errors) + _PRIOR_PAIRS)))
