"""Loss against model size: L(N) = E + A / N^alpha."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar, nnls

ALPHAS = (0.02, 2.0)
_LEAST_GAIN = 0.01  # a smaller one is within what another seed changes
_LEAST_EXPLAINED = 0.8


@dataclass
class Law:
    E: float
    A: float
    alpha: float

    def __call__(self, parameters: np.ndarray) -> np.ndarray:
        return self.E + self.A / parameters**self.alpha


def fit_law(parameters: np.ndarray, losses: np.ndarray) -> Law:
    """Least relative squares. They are linear in E and A, so only alpha is searched."""
    smallest = parameters.min()

    def fit(alpha: float) -> tuple[np.ndarray, float]:
        design = np.stack([np.ones(len(losses)), (smallest / parameters) ** alpha], axis=1)
        return nnls(design / losses[:, None], np.ones(len(losses)))

    grid = np.geomspace(*ALPHAS, 100)
    best = int(np.argmin([fit(alpha)[1] for alpha in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    alpha = float(minimize_scalar(lambda a: fit(a)[1], bounds=bounds, options={"xatol": 1e-9}).x)
    floor, excess = fit(alpha)[0]
    return Law(float(floor), float(excess * smallest**alpha), alpha)


def doubt(law: Law, parameters: np.ndarray, losses: np.ndarray) -> str | None:
    """Why the points do not support the law, if they do not."""
    smallest, largest = (
        losses[parameters == n].mean() for n in (parameters.min(), parameters.max())
    )
    if len(np.unique(parameters)) < 4:
        return "three sizes or fewer fit any law of three numbers"
    if largest > (1 - _LEAST_GAIN) * smallest:
        return (
            "the largest model is no better than the smallest, so size is not what limits the loss"
        )
    if np.square(losses - law(parameters)).mean() > (1 - _LEAST_EXPLAINED) * losses.var():
        return "the losses scatter too far from any power law"
    if not 1.05 * ALPHAS[0] < law.alpha < 0.95 * ALPHAS[1]:
        return "the exponent is at the edge of what is plausible"
    return None
