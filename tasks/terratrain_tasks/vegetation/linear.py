"""Regressions of the target's later anomaly on its recent ones, pooled over cells."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from terratrain.data.random import hashed
from terratrain_tasks.vegetation.loops import fill_history
from terratrain_tasks.vegetation.series import BENDS, DOUBTS, NORMALS, known_lead

LAGS = 12
LAST = np.array([LAGS - 1])  # the terms of damped anomaly persistence
AUTOREGRESSION = np.arange(LAGS + 1)  # the lags and an intercept
ALL = np.arange(LAGS + 5)  # and the bends, at the origin and ahead
_MOST_PAIRS = 30_000  # far more than so few coefficients need
_LEAST_MEMORY = 24  # steps
_SOUND_DOUBT = 1 / 4  # anomalies from a normal of under three years are mostly its noise


class Linear:
    """Its arrays are [cell, step].

    `last` is the latest value, and `level` the mean so far, which stands in for a season without
    a normal. `unrest` is the size of the last year's anomalies, over that of all so far.
    """

    def __init__(self, values: np.ndarray, outlook: np.ndarray, year: int) -> None:
        self.year, self.bends = year, outlook[..., BENDS]
        self.value, self.doubt = np.ascontiguousarray(values[..., 0]), outlook[..., DOUBTS][..., 0]
        self.normal = np.where(self.doubt < 1, outlook[..., NORMALS][..., 0], np.nan)
        history = np.empty((4, *self.value.shape), np.float32)
        fill_history(self.value, self.normal, 1 - 1 / max(year, _LEAST_MEMORY), *history)
        self.last, self.level, self.anomaly, self.unrest = history
        padded = np.zeros((len(values), LAGS - 1 + values.shape[1]), np.float32)
        np.copyto(padded[:, LAGS - 1 :], self.anomaly, where=~np.isnan(self.anomaly))
        self.lags = sliding_window_view(padded, LAGS, axis=1)

    def _known(self, origins: np.ndarray, leads: int | np.ndarray) -> np.ndarray:
        return (origins + known_lead(leads, self.year)).clip(min=0)

    def climatology(self, origins: np.ndarray, leads: int | np.ndarray) -> np.ndarray:
        """[cell, origin or lead]"""
        normal = self.normal[:, self._known(origins, leads)]
        return np.where(np.isnan(normal), self.level[:, origins], normal)

    def forecast(
        self, origins: np.ndarray, leads: int | np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """For several origins and one lead, or the reverse, with weights[..., term]."""
        lags, intercept, now, ahead = np.split(weights, [LAGS, LAGS + 1, LAGS + 3], axis=-1)
        terms = (
            (self.lags[:, origins], lags),
            (self.bends[:, origins], now),
            (self.bends[:, self._known(origins, leads)], ahead),
        )
        departure = sum(np.einsum("...t,...t->...", *pair) for pair in terms if pair[1].any())
        return self.climatology(origins, leads) + intercept[..., 0] + departure

    def moments(self, leads: list[int], end: int, of_cells: np.ndarray | bool = True) -> np.ndarray:
        """[lead, term, term] sums of products before step `end`. The last term is what came."""
        usable = ~np.isnan(self.anomaly[:, :end]) & np.reshape(of_cells, (-1, 1))
        sound = usable & (self.doubt[:, :end] <= _SOUND_DOUBT)
        cells, origins = np.nonzero(sound if sound.sum() > usable.sum() / 2 else usable)
        if len(cells) > _MOST_PAIRS:
            chosen = hashed(np.arange(len(cells))) % len(cells) < _MOST_PAIRS
            cells, origins = cells[chosen], origins[chosen]
        terms = np.ones((len(ALL) + 1, len(cells)))
        terms[:LAGS], terms[-5:-3] = self.lags[cells, origins].T, self.bends[cells, origins].T
        # Flat, since `take` is several times faster than a pair of indices.
        bends = np.moveaxis(self.bends, -1, 0).reshape(2, -1)
        starts, level, sums = cells * self.value.shape[1], self.level[cells, origins], []
        for lead in leads:
            known = starts + self._known(origins, lead).clip(max=end - 1)
            normal = self.normal.take(known)
            came = self.value.take(starts + (origins + lead).clip(max=end - 1))
            came -= np.where(np.isnan(normal), level, normal)
            terms[-3:-1], terms[-1] = bends.take(known, axis=1), came
            pairs = terms.compress((origins + lead < end) & ~np.isnan(came), axis=1)
            sums.append(pairs @ pairs.T)
        return np.array(sums)


def solve(moments: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Weights[lead, term], which are 0 but for these terms."""
    gram, pairs = moments[:, terms[:, None], terms], moments[:, LAGS, LAGS, None, None]
    # A ridge as heavy as one pair a term keeps a short series from fitting noise.
    gram = gram + np.eye(len(terms)) * (gram * len(terms) / pairs.clip(min=1) + 1e-12)
    weights = np.zeros((len(moments), len(ALL)), np.float32)
    weights[:, terms] = np.linalg.solve(gram, moments[:, terms, -1:])[..., 0]
    return weights
