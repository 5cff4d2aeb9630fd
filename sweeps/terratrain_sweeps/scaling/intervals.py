"""A fitted law with its bootstrap: the laws that the same runs might have given instead."""

from dataclasses import dataclass

import numpy as np

from terratrain_sweeps.scaling.huber import minimise
from terratrain_sweeps.scaling.law import Law, Model, Values
from terratrain_sweeps.scaling.noise import draw_errors, scatter
from terratrain_sweeps.scaling.points import Points

LEVEL = 0.9
DRAWS = 1000


def interval(draws: Values) -> np.ndarray:
    """The low and the high end, over the first axis."""
    return np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)


@dataclass
class Fit:
    law: Law
    draws: Law
    refits_r0: bool
    residuals: np.ndarray  # ln (observed / law)
    scatter: float
    luck: np.ndarray  # for each draw, the error in ln L of one more run

    def intervals(self) -> dict[str, list[float]]:
        names = ["E", "A", "B", "alpha", "beta", "size_exponent"] + ["R0"] * self.refits_r0
        return {name: interval(getattr(self.draws, name)).ravel().tolist() for name in names}

    def predict(self, parameters: Values, tokens: Values, one_run: bool = False) -> np.ndarray:
        """Rows of loss, low and high: of the law itself, or of one run with its own luck."""
        parameters, tokens = np.atleast_1d(parameters, tokens)
        losses = self.draws(parameters, tokens) * (np.exp(self.luck) if one_run else 1)
        return np.vstack([self.law(parameters, tokens), interval(losses)])


def bootstrap(points: Points, draws: int = DRAWS, coupled: bool = False) -> Fit:
    """Fit the law, then refit it to its own values with new errors."""
    model, rng = Model(points, coupled), np.random.default_rng(0)
    theta = model.fit()
    (fitted,), (slopes,) = model(theta[None])
    residuals = model.observed - fitted
    errors = draw_errors(points, residuals, slopes.T, draws, rng)
    starts = np.tile(theta, (draws, 1))
    refits, _ = minimise(model, starts, fitted + errors, model.bounds, tolerance=1e-3)
    # From another draw, since a new run's luck is not that of any run in the fit.
    luck = np.roll(errors[np.arange(draws), rng.integers(len(points), size=draws)], 1)[:, None]
    return Fit(
        model.law(theta),
        model.law(refits),
        model.refits_r0,
        residuals,
        scatter(residuals, len(theta)),
        luck,
    )
