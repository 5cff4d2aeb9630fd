"""L(N, D) = E + A / N^alpha + B / D^beta, and its fit by the Huber loss of the log residuals.

The coupled law raises the sum of the last two terms to a power gamma. Below 1, size matters more
the longer a run is, as it does in real training. The best size for a budget has the same formula.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from terratrain_sweeps.scaling.huber import minimise
from terratrain_sweeps.scaling.points import Points, levels

EXPONENTS = (0.01, 3.0)
TEXT_R0 = 15.39  # Muennighoff et al. (2023)
GAMMA_RANGE = (0.25, 2.0)
R0_RANGE = (0.1, 1000.0)
FRESH_EPOCHS = 4  # up to here, repeats are nearly as good as new data

Values = float | np.ndarray


@dataclass
class Law:
    """One law, or many: each number may be a column with a row for each law."""

    E: Values
    A: Values
    B: Values
    alpha: Values
    beta: Values
    R0: Values = TEXT_R0
    unique_tokens: float | None = None
    gamma: Values = 1.0

    def __call__(self, parameters: Values, tokens: Values) -> np.ndarray:
        return self.E + (self.size_term(parameters) + self.data_term(tokens)) ** self.gamma

    def size_term(self, parameters: Values) -> np.ndarray:
        return self.A * np.exp(-self.alpha * np.log(parameters))

    def data_term(self, tokens: Values) -> np.ndarray:
        worth = effective_tokens(tokens, self.unique_tokens, self.R0)
        return self.B * np.exp(-self.beta * np.log(worth))

    @property
    def size_exponent(self) -> Values:
        """The best size grows as compute to this power, where C = 6ND and no data repeats."""
        return self.beta / (self.alpha + self.beta)


def effective_tokens(tokens: Values, unique: float | None, r0: Values) -> Values:
    """The number of new tokens that would teach as much as these, some of them repeats."""
    if unique is None:
        return tokens
    repeats = np.maximum(tokens / unique - 1, 0)
    return np.minimum(tokens, unique) - unique * r0 * np.expm1(-repeats / r0)


def tells_r0(points: Points) -> bool:
    """Whether the points have enough fresh data to fix beta, and enough repeats to fix R0."""
    if points.unique_tokens is None:
        return False
    stale = points.tokens > FRESH_EPOCHS * points.unique_tokens
    budgets, fresh_budgets = len(levels(points.tokens)), len(levels(points.tokens[~stale]))
    return bool(stale.sum() >= 5 and fresh_budgets >= 2 and budgets >= 4)


class Model:
    """The law at the points, in units that suit an optimiser whatever the scale of the losses.

    A row of `theta` is E, the logs of the two terms at the middle of the points, alpha, beta,
    gamma if it is coupled, and ln R0 if that is refitted. The unit of loss is the lowest loss.
    """

    def __init__(self, points: Points, coupled: bool = False) -> None:
        self.points, self.coupled = points, coupled
        self.refits_r0 = tells_r0(points)
        self.unit = points.loss.min()
        self.observed = np.log(points.loss / self.unit)
        size = np.log(points.parameters)
        data = np.log(effective_tokens(points.tokens, points.unique_tokens, TEXT_R0))
        self.middle_size, self.middle_data = size.mean(), data.mean()
        self.size, self.data = size - self.middle_size, data - self.middle_data
        ranges = [(0, np.inf), (-20, 20), (-20, 20), EXPONENTS, EXPONENTS] + [GAMMA_RANGE] * coupled
        self.bounds = np.array(ranges + [tuple(np.log(R0_RANGE))] * self.refits_r0).T

    def __call__(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log losses (law, point) and their derivatives (law, unknown, point)."""
        floor, a, b, alpha, beta, *log_r0 = theta.T[:, :, None]
        gamma = log_r0.pop(0) if self.coupled else 1
        data, data_by_r0 = self._repeated(np.exp(log_r0[0])) if log_r0 else (self.data, 0)
        size_term, data_term = np.exp(a - alpha * self.size), np.exp(b - beta * data)
        terms = size_term + data_term
        excess = terms**gamma
        loss = floor + excess
        slopes = np.empty((*theta.shape, len(self.size)))
        slopes[:, 0] = 1 / loss
        by_term = gamma * excess / (terms * loss)
        slopes[:, 1] = size_term * by_term
        slopes[:, 2] = data_term * by_term
        slopes[:, 3] = -self.size * slopes[:, 1]
        slopes[:, 4] = -data * slopes[:, 2]
        if self.coupled:
            slopes[:, 5] = excess * np.log(terms) / loss
        if log_r0:
            slopes[:, -1] = -beta * data_by_r0 * slopes[:, 2]
        return np.log(loss), slopes

    def _repeated(self, r0: np.ndarray, step: float = 1e-6) -> tuple[np.ndarray, np.ndarray]:
        """The centred ln D', and its derivative by ln R0."""
        at, beyond = (
            np.log(effective_tokens(self.points.tokens, self.points.unique_tokens, value))
            for value in (r0, r0 * (1 + step))
        )
        return at - self.middle_data, (beyond - at) / step

    def law(self, theta: np.ndarray) -> Law:
        """The law of one row, or the laws of many."""
        floor, a, b, alpha, beta, *log_r0 = theta.T[:, :, None] if theta.ndim > 1 else theta
        gamma = log_r0.pop(0) if self.coupled else 1.0
        return Law(
            E=self.unit * floor * (floor > 1e-12),
            A=self.unit ** (1 / gamma) * np.exp(a + alpha * self.middle_size),
            B=self.unit ** (1 / gamma) * np.exp(b + beta * self.middle_data),
            alpha=alpha,
            beta=beta,
            R0=np.exp(log_r0[0]) if log_r0 else TEXT_R0,
            unique_tokens=self.points.unique_tokens,
            gamma=gamma,
        )

    def fit(self) -> np.ndarray:
        """The best theta from a grid of starts."""
        typical, exponents = np.exp(np.median(self.observed)), (0.15, 0.5, 1.2)
        starts = [
            [floor, *[np.log((typical - floor) / 2)] * 2, alpha, beta]
            + [1.0] * self.coupled
            + [np.log(TEXT_R0)] * self.refits_r0
            for floor, alpha, beta in product((0.1, 0.6, 0.95), exponents, exponents)
        ]
        targets = np.tile(self.observed, (len(starts), 1))
        theta, objective = minimise(self, np.array(starts), targets, self.bounds, tolerance=1e-12)
        return theta[objective.argmin()]


def fit_law(points: Points) -> Law:
    model = Model(points)
    return model.law(model.fit())
