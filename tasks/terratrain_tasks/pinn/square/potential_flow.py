"""A classical solver: finite differences for the stream function, on a grid that is finest
along the lines of the square's faces. Velocities are in units of the inflow."""

import numpy as np
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import spsolve

from terratrain_tasks.pinn.square.settings import SquareProblem

CELLS = 96  # along a face
_GRADING = 3  # the power that undoes the corners' harm to the order of convergence


def _axis(low: float, high: float, extent: float, scale: float, cells: int) -> np.ndarray:
    """Nodes from 0 to `extent`. Cells shrink towards `low` and `high`, and grow far from them."""

    def reach(length: float) -> float:
        return np.arcsinh((length / scale) ** (1 / _GRADING))

    def away(length: float, count: int) -> np.ndarray:
        return scale * np.sinh(np.linspace(0, reach(length), count + 1)[1:]) ** _GRADING

    def outside(length: float) -> np.ndarray:
        return away(length, cells // 2 * max(1, round(2 * reach(length))))

    half = away((high - low) / 2, cells // 2)
    nodes = [
        low - outside(low)[::-1],
        low,
        low + half,
        high - half[-2::-1],
        high,
        high + outside(extent - high),
    ]
    return np.hstack(nodes)


def _stiffness(nodes: np.ndarray) -> sparse.csr_array:
    differences = sparse.diags_array(
        [-1.0, 1.0], offsets=[0, 1], shape=(len(nodes) - 1, len(nodes))
    )
    return differences.T @ sparse.diags_array(1 / np.diff(nodes)) @ differences


def _widths(nodes: np.ndarray) -> sparse.dia_array:
    return sparse.diags_array(np.gradient(nodes))


def middles(nodes: np.ndarray) -> np.ndarray:
    return (nodes[1:] + nodes[:-1]) / 2


class PotentialFlow:
    def __init__(self, problem: SquareProblem, cells: int = CELLS) -> None:
        pairs = zip(problem.edges(), problem.channel, strict=True)
        self.x, self.y = x, y = [
            _axis(*ends, extent, problem.size, cells) for ends, extent in pairs
        ]
        (left, right), (bottom, top) = problem.edges()
        self.solid = np.outer((left <= x) & (x <= right), (bottom <= y) & (y <= top))
        is_free = np.pad(np.ones((len(x) - 2, len(y) - 2), bool), 1)
        self.psi = np.where(is_free, 0, y)
        # The square's nodes share one unknown, whose equation says that nothing circulates.
        nodes = np.flatnonzero(is_free)
        _, unknowns = np.unique(
            np.where(self.solid.flat[nodes], self.psi.size, nodes), return_inverse=True
        )
        spread = sparse.csr_array(
            (np.ones(len(nodes)), (nodes, unknowns)), (self.psi.size, unknowns.max() + 1)
        )
        laplace = sparse.kron(_stiffness(x), _widths(y)) + sparse.kron(_widths(x), _stiffness(y))
        system = (spread.T @ laplace @ spread).tocsc()
        known = spread.T @ (laplace @ self.psi.ravel())
        self.psi -= (spread @ spsolve(system, known, "MMD_AT_PLUS_A")).reshape(self.psi.shape)

    def velocity(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u = _slope(self.psi, self.solid, self.x, self.y)((x, y))
        return u, -_slope(self.psi.T, self.solid.T, self.y, self.x)((y, x))


def _slope(
    psi: np.ndarray, solid: np.ndarray, across: np.ndarray, along: np.ndarray
) -> RegularGridInterpolator:
    """Along the second axis. It is carried one cell into the square, for points on its faces."""
    slopes = np.diff(psi) / np.diff(along)
    rows, (first, *_, last) = np.flatnonzero(solid.any(1))[1:-1], np.flatnonzero(solid.any(0))
    slopes[rows, first], slopes[rows, last - 1] = slopes[rows, first - 1], slopes[rows, last]
    return RegularGridInterpolator(
        (across, middles(along)), slopes, bounds_error=False, fill_value=None
    )
