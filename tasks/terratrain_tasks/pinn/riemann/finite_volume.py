"""A classical Euler solver: minmod slopes, HLLC fluxes and two-stage Runge-Kutta steps.

Arrays are (3, cells): states hold density, velocity and pressure, and amounts what is conserved.
"""

import numpy as np

from terratrain.task import Arrays
from terratrain_tasks.pinn.riemann.exact import speeds_of
from terratrain_tasks.pinn.riemann.settings import FIELDS, JUMP, RiemannProblem

CELLS = 400
_COURANT = 0.4


def centres(cells: int) -> np.ndarray:
    return (np.arange(cells) + 0.5) / cells


def finite_volume_at(
    problem: RiemannProblem, speeds: np.ndarray, x: np.ndarray, t: np.ndarray
) -> Arrays:
    """One run serves all times, by similarity. It ends before the waves, at `speeds`, leave."""
    time = min(problem.time, JUMP / np.abs(speeds).max())
    start = np.where(centres(CELLS)[:, None] < JUMP, problem.left, problem.right).T.copy()
    with np.errstate(invalid="ignore", divide="ignore"):  # near a vacuum, it may fail
        states = advance(start, time, problem.gamma)
    places = JUMP + time * speeds_of(x, t)
    return {
        name: np.interp(places, centres(CELLS), row)
        for name, row in zip(FIELDS, states, strict=True)
    }


def advance(states: np.ndarray, time: float, gamma: float) -> np.ndarray:
    """On [0, 1], with open ends."""
    amounts, width = _amounts(states, gamma), 1 / states.shape[1]
    while time > 0:
        step = np.minimum(
            time, _COURANT * width / (np.abs(states[1]) + _sound(states, gamma)).max()
        )
        halfway = amounts - step / width * _net_outflow(states, gamma)
        amounts = (
            amounts + halfway - step / width * _net_outflow(_states(halfway, gamma), gamma)
        ) / 2
        states, time = _states(amounts, gamma), time - step
    return states


def _amounts(states: np.ndarray, gamma: float) -> np.ndarray:
    density, velocity, pressure = states
    return np.stack(
        [density, density * velocity, pressure / (gamma - 1) + density * velocity**2 / 2]
    )


def _states(amounts: np.ndarray, gamma: float) -> np.ndarray:
    density, momentum, energy = amounts
    return np.stack(
        [density, momentum / density, (gamma - 1) * (energy - momentum**2 / density / 2)]
    )


def _sound(states: np.ndarray, gamma: float) -> np.ndarray:
    return np.sqrt(gamma * states[2] / states[0])


def _net_outflow(states: np.ndarray, gamma: float) -> np.ndarray:
    padded = np.pad(states, ((0, 0), (2, 2)), "edge")
    behind, ahead = np.diff(padded[:, :-1]), np.diff(padded[:, 1:])
    half_slopes = np.clip(behind, np.minimum(ahead, 0), np.maximum(ahead, 0)) / 2
    cells = padded[:, 1:-1]
    return np.diff(_hllc((cells + half_slopes)[:, :-1], (cells - half_slopes)[:, 1:], gamma))


def _hllc(left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    slowest = np.minimum(left[1] - _sound(left, gamma), right[1] - _sound(right, gamma))
    fastest = np.maximum(left[1] + _sound(left, gamma), right[1] + _sound(right, gamma))
    left_mass, right_mass = left[0] * (slowest - left[1]), right[0] * (fastest - right[1])
    contact = (right[2] - left[2] + left_mass * left[1] - right_mass * right[1]) / (
        left_mass - right_mass
    )
    from_left = contact >= 0
    states, mass = np.where(from_left, left, right), np.where(from_left, left_mass, right_mass)
    edge = np.where(from_left, slowest, fastest)
    (density, velocity, pressure), amounts = states, _amounts(states, gamma)
    flux = amounts * velocity + np.stack([0 * pressure, pressure, pressure * velocity])
    energy = amounts[2] / density + (contact - velocity) * (contact + pressure / mass)
    between = mass / (edge - contact) * np.stack([np.ones_like(contact), contact, energy])
    return flux + np.where(from_left, np.minimum(edge, 0), np.maximum(edge, 0)) * (
        between - amounts
    )
