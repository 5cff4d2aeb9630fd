"""The exact solution of the Riemann problem, as in Toro's book."""

import numpy as np
from scipy.optimize import brentq

from terratrain.task import Arrays
from terratrain_tasks.pinn.riemann.settings import FIELDS, JUMP, RiemannProblem, State


def speeds_of(x: np.ndarray, t: np.ndarray) -> np.ndarray:
    """(x - 0.5) / t. At the start, the jump itself belongs to the right state."""
    return np.divide(x - JUMP, t, out=np.where(x < JUMP, -1e100, 1e100), where=t > 0)


class Exact:
    def __init__(self, problem: RiemannProblem) -> None:
        self.gamma, self.sides = problem.gamma, {-1: problem.left, 1: problem.right}
        left, right = problem.left, problem.right

        def mismatch(log_pressure: float) -> float:
            pressure = np.exp(log_pressure)
            return (
                self._slowing(left, pressure) + self._slowing(right, pressure) + right[1] - left[1]
            )

        self.pressure = np.exp(brentq(mismatch, -600, 600, xtol=1e-14, maxiter=1000))
        changes = self._slowing(right, self.pressure) - self._slowing(left, self.pressure)
        self.velocity = (left[1] + right[1] + changes) / 2
        self.has_shock = self.pressure > min(left[2], right[2]) * (1 + 1e-9)
        self.speeds = np.array([*self._edges(-1), self.velocity, *self._edges(1)[::-1]])

    def _sound(self, state: State) -> float:
        return np.sqrt(self.gamma * state[2] / state[0])

    def _slowing(self, state: State, pressure: float) -> float:
        """The change of velocity across a wave that takes a state to this pressure."""
        g, (density, _, before) = self.gamma, state
        if pressure > before:
            return (pressure - before) / np.sqrt(
                density * ((g + 1) * pressure + (g - 1) * before) / 2
            )
        return 2 * self._sound(state) / (g - 1) * ((pressure / before) ** ((g - 1) / (2 * g)) - 1)

    def _edges(self, side: int) -> tuple[float, float]:
        """The speeds of a wave's head and tail."""
        g, state = self.gamma, self.sides[side]
        sound, ratio = side * self._sound(state), self.pressure / state[2]
        if ratio > 1:
            shock = state[1] + sound * np.sqrt(((g + 1) * ratio + g - 1) / (2 * g))
            return shock, shock
        return state[1] + sound, self.velocity + sound * ratio ** ((g - 1) / (2 * g))

    def _one_side(self, side: int, speed: np.ndarray) -> np.ndarray:
        g, state = self.gamma, self.sides[side]
        (head, tail), sound = self._edges(side), self._sound(state)
        ratio, m = self.pressure / state[2], (g - 1) / (g + 1)
        if ratio > 1:
            behind = [state[0] * (ratio + m) / (m * ratio + 1), self.velocity, self.pressure]
            inner = np.multiply.outer(behind, np.ones_like(speed))
        else:
            within = speed.clip(min(head, tail), max(head, tail))
            local = np.maximum(2 * sound + side * (g - 1) * (within - state[1]), 0) / (g + 1)
            thinning = (local / sound) ** (2 / (g - 1))
            inner = np.stack([state[0] * thinning, within - side * local, state[2] * thinning**g])
        return np.where(
            side * speed >= side * head, np.multiply.outer(state, np.ones_like(speed)), inner
        )

    def __call__(self, x: np.ndarray, t: np.ndarray) -> Arrays:
        speed = speeds_of(x, t)
        states = np.where(
            speed < self.velocity, self._one_side(-1, speed), self._one_side(1, speed)
        )
        return dict(zip(FIELDS, states, strict=True))
