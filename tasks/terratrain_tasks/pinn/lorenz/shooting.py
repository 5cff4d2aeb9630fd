"""The classical fit: least squares round the integrator, by multiple shooting.

The orbit is integrated in short stretches that must join, so chaos cannot blow up the derivatives.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import stdtrit

from terratrain_tasks.pinn.lorenz.integrator import flow_and_slopes

Orbit = Callable[[np.ndarray], np.ndarray]  # from times to states, (n, 3)

LEVEL = 0.95
_STRETCH, _STEP = 0.5, 0.02  # at most, in units of the fastest time scale
_ITERATIONS, _SETTLED = 25, 1e-6
_RIDGE = 1e-12  # for a state that no observation pins down


class Shooting:
    """From a first orbit and parameters, to those that fit `seen` best. NaN is unobserved."""

    def __init__(
        self, times: np.ndarray, seen: np.ndarray, orbit: Orbit, parameters: np.ndarray, rate: float
    ) -> None:
        rate = max(rate, min(abs(parameters[0]), 10 * rate))
        even = np.linspace(times[0], times[-1], int((times[-1] - times[0]) * rate / _STRETCH) + 2)
        self.nodes = np.union1d(times, even)
        self.steps = int(np.diff(self.nodes).max() * rate / _STEP) + 1
        row, self.kinds = np.nonzero(~np.isnan(seen))
        self.seen = seen[row, self.kinds]
        self.places = 3 * np.searchsorted(self.nodes, times)[row] + self.kinds
        self.states, self.parameters = orbit(self.nodes), parameters.copy()
        with np.errstate(all="ignore"):
            self.converged = self._iterate()

    @property
    def misfits(self) -> np.ndarray:
        return self.seen - self.states.flat[self.places]

    def _iterate(self) -> bool:
        for _ in range(_ITERATIONS):
            try:
                change, shift = self._gauss_newton()
            except (RuntimeError, np.linalg.LinAlgError):  # singular, or not finite
                return False
            self.states, self.parameters = self.states + change, self.parameters + shift
            pairs = (change, self.states), (shift, self.parameters)
            if all(np.abs(step).max() < _SETTLED * np.abs(whole).max() for step, whole in pairs):
                return True
        return False

    def _gauss_newton(self) -> tuple[np.ndarray, np.ndarray]:
        """Best states for the present parameters, how they move with each, and then both steps."""
        size, count = self.states.size, len(self.seen)
        ends, slopes = flow_and_slopes(
            self.states[:-1], self.parameters, np.diff(self.nodes), self.steps
        )
        blocks = np.arange(len(self.nodes))
        carried = sparse.bsr_array((slopes[..., :3], blocks[:-1], blocks), (size - 3, size))
        joins = sparse.eye_array(size - 3, size, k=3) - carried
        picks = sparse.csr_array((np.ones(count), (np.arange(count), self.places)), (count, size))
        curvature = picks.T @ picks + _RIDGE * sparse.eye_array(size)
        factor = splu(sparse.block_array([[curvature, joins.T], [joins, None]], format="csc"))

        def best(misfits: np.ndarray, gaps: np.ndarray) -> np.ndarray:
            return factor.solve(np.concatenate([picks.T @ misfits, gaps]))[:size]

        change = best(self.misfits, (ends - self.states[1:]).ravel())
        moves = best(np.zeros((count, 3)), slopes[..., 3:].reshape(-1, 3))
        probes = np.random.default_rng(0).normal(size=(count, 3))
        # How the fitted values can move: with the parameters, and with the start.
        self.directions = np.hstack([moves, best(probes, np.zeros((size - 3, 3)))])[self.places]
        self.influence = np.linalg.pinv(moves[self.places], rcond=1e-15)
        shift = self.influence @ (self.misfits - change[self.places])
        return (change + moves @ shift).reshape(-1, 3), shift

    def half_widths(self) -> np.ndarray:
        """Of the parameters' intervals, for independent noise that may vary from value to value.

        Each misfit estimates its own variance, corrected for its leverage (HC2), and
        Satterthwaite's degrees of freedom allow for parameters that hang on few values.
        """
        leverage = np.square(np.linalg.qr(self.directions).Q).sum(1)
        freedom = (1 - leverage).clip(1e-9)
        shares = np.square(self.influence)
        variances = shares @ (np.square(self.misfits) / freedom)
        degrees = np.minimum(shares.sum(1) ** 2 / np.square(shares).sum(1), freedom.sum())
        return stdtrit(degrees, (1 + LEVEL) / 2) * np.sqrt(variances)
