"""The network beside the exact solution and the finite-volume one."""

import numpy as np
from matplotlib.figure import Figure

from terratrain.style import BLUE, INK, ORANGE
from terratrain.task import Arrays
from terratrain_tasks.pinn.plots import panels
from terratrain_tasks.pinn.riemann.finite_volume import CELLS


def check(x: np.ndarray, found: Arrays, exact: Arrays, classical: Arrays, title: str) -> Figure:
    figure, axes = panels(title, 2, 3, (13, 6.5))
    for (top, bottom), (name, truth) in zip(axes.T, exact.items(), strict=True):
        lines = (classical, ORANGE, f"finite volumes, {CELLS} cells"), (found, BLUE, "network")
        for fields, colour, label in lines:
            top.plot(x, fields[name], color=colour, lw=2, label=label)
            bottom.semilogy(
                x,
                np.abs(fields[name] - truth).clip(1e-12 * max(np.abs(truth).max(), 1e-9)),
                color=colour,
                lw=1,
            )
        top.plot(x, truth, ":", color=INK, lw=1.5, label="exact")
        top.set_title(name)
        bottom.set(title="absolute error", xlabel="x")
    axes[0, 0].legend(frameon=False, fontsize="small")
    return figure
