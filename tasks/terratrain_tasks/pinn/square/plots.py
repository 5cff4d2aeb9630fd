"""The network's pressure coefficient beside the potential-flow solver's."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from terratrain.style import GREY
from terratrain_tasks.pinn.plots import panels
from terratrain_tasks.pinn.square.settings import SquareProblem

_SIDES_SHOWN = 3  # on each side of the centre


def check(
    x: np.ndarray, y: np.ndarray, found: np.ndarray, expected: np.ndarray, problem: SquareProblem
) -> Figure:
    """Values are for the cells between the nodes `x` and `y`. `expected` is NaN where unscored."""
    figure, axes = panels("The pressure coefficient near the square", 1, 3, (14, 4.2))
    reach = np.nanmax(np.abs(expected))
    signed = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    pictures = (
        ("network", found, signed),
        ("finite differences, where scored", expected, signed),
        ("absolute difference", np.abs(found - expected), {"cmap": "magma_r"}),
    )
    (left, _), (bottom, _) = problem.edges()
    shown = np.add.outer(problem.position, np.array([-1, 1]) * _SIDES_SHOWN * problem.size)
    across, up = shown.clip(0, np.c_[list(problem.channel)])
    for axis, (title, values, style) in zip(axes.flat, pictures, strict=True):
        figure.colorbar(axis.pcolormesh(x, y, values, **style), ax=axis, pad=0.02, shrink=0.8)
        axis.add_patch(Rectangle((left, bottom), problem.size, problem.size, color=GREY, lw=0))
        axis.set(title=title, xlabel="x", ylabel="y", aspect=1, xlim=across, ylim=up)
    return figure
