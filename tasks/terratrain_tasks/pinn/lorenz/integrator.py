"""The classical fourth-order Runge-Kutta method, on many stretches of orbit at once."""

from typing import Any

import numpy as np

from terratrain_tasks.pinn.lorenz.equations import tendencies

_TINY = 1e-30


def flow(states: np.ndarray, parameters: Any, duration: Any, steps: int) -> np.ndarray:
    """Where states of shape (3, ...) are after a duration. The other arguments broadcast."""
    step = duration / steps

    def slope(at: np.ndarray) -> np.ndarray:
        return np.array(tendencies(*at, *parameters))

    for _ in range(steps):
        first = slope(states)
        second = slope(states + step / 2 * first)
        third = slope(states + step / 2 * second)
        fourth = slope(states + step * third)
        states = states + step / 6 * (first + 2 * second + 2 * third + fourth)
    return states


def flow_and_slopes(
    states: np.ndarray, parameters: np.ndarray, durations: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of states (n, 3): their ends, and (n, 3, 6) derivatives by the states and the parameters.

    A step along the imaginary axis gives derivatives without cancellation.
    """
    nudges = 1j * _TINY * np.eye(6)[:, :, None]
    ends = flow(
        states.T[:, None] + nudges[:3], parameters[:, None, None] + nudges[3:], durations, steps
    )
    return ends[:, 0].real.T, ends.imag.transpose(2, 0, 1) / _TINY
