"""What a forecast must beat. Like the model, they see each cell's own past and nothing later."""

import numpy as np

from terratrain_tasks.vegetation.linear import AUTOREGRESSION, LAST, Linear, solve

NAMES = ("climatology", "persistence", "damped_anomaly", "autoregression")


class Baselines:
    """Their coefficients are fitted to these cells' steps before `first`, for each lead."""

    def __init__(self, linear: Linear, leads: list[int], first: int) -> None:
        moments = linear.moments(leads, first)
        fits = zip(solve(moments, LAST), solve(moments, AUTOREGRESSION), strict=True)
        self.linear, self.weights = linear, dict(zip(leads, fits, strict=True))

    def __call__(self, origins: np.ndarray, lead: int) -> np.ndarray:
        """[baseline, cell, origin], in the order of NAMES. NaN where there is no past."""
        linear = self.linear
        fitted = (linear.forecast(origins, lead, weights) for weights in self.weights[lead])
        return np.stack([linear.climatology(origins, lead), linear.last[:, origins], *fitted])
