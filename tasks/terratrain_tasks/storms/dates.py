"""Word2vec for dates. The words are the 366 days of a leap year, since a whole date never comes
again after a split by time, and the sentences are runs of consecutive days."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from terratrain.task import SampleRandom
from terratrain_tasks.storms.transformer import learned

DAYS = 366
_PAIRS, _NEGATIVES = 16, 5  # a sample, and a pair


def day_of_year(times: pd.Series) -> np.ndarray:
    """From 0. A date has the same number in every year."""
    after_missing_day = ~times.dt.is_leap_year & (times.dt.month > 2)
    return (times.dt.day_of_year - 1 + after_missing_day).to_numpy(np.int64)


class DateVectors(nn.Module):
    """Skip-gram with negative sampling."""

    def __init__(self, width: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.words, self.contexts = learned(DAYS, width, spread=0.1), learned(DAYS, width)

    def draw(self, random: SampleRandom) -> np.ndarray:
        """(samples, pairs, ...): a day, one within its window, and days picked at random."""
        days, reach = random.integers(DAYS, _PAIRS, 2 + _NEGATIVES), max(self.window, 1)
        steps = random.integers(2 * reach, _PAIRS) - reach
        days[..., 1] = (days[..., 0] + steps + (steps >= 0)) % DAYS
        return days

    def forward(self, days: Tensor) -> Tensor:
        """The loss of each sample from `draw`."""
        scores = (self.words[days[..., :1]] * self.contexts[days[..., 1:]]).sum(-1)
        return (softplus(-scores[..., 0]) + softplus(scores[..., 1:]).sum(-1)).mean(-1)

    def around(self, day: Tensor) -> Tensor:
        """The vectors of the 2T + 1 days around each day, less what all days have in common."""
        centred = self.words.detach() - self.words.detach().mean(0)
        steps = torch.arange(-self.window, self.window + 1, device=day.device)
        return (centred / centred.std())[(day[:, None] + steps) % DAYS]
