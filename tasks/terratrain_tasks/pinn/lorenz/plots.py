"""The observations, the network's orbit and the integrator's."""

import numpy as np
from matplotlib.figure import Figure

from terratrain.style import BLUE, INK, ORANGE
from terratrain_tasks.pinn.lorenz.settings import PARAMETERS, STATES
from terratrain_tasks.pinn.lorenz.shooting import LEVEL, Orbit, Shooting
from terratrain_tasks.pinn.plots import panels

_MOST_DRAWN = 20_000  # points a line


def check(
    times: np.ndarray,
    seen: np.ndarray,
    orbit: Orbit,
    fit: Shooting,
    metrics: dict[str, float],
    synthetic: bool,
) -> Figure:
    title = ",  ".join(f"{name} = {metrics[name]:.6g}" for name in PARAMETERS)
    if fit.converged:
        widths = ", ".join(f"{metrics[f'{name}_high'] - metrics[name]:.2g}" for name in PARAMETERS)
        title += f"   ({LEVEL:.0%} intervals: ± {widths})"
    figure, axes = panels(title + ", synthetic data" * synthetic, 3, 1, (10, 6.5))
    fine = np.linspace(times[0], times[-1], min(4 * len(fit.nodes), _MOST_DRAWN))
    network = orbit(fine)
    for index, (axis, name) in enumerate(zip(axes.flat, STATES, strict=True)):
        axis.plot(fine, network[:, index], color=BLUE, lw=2.5, label="network")
        if fit.converged:
            axis.plot(fit.nodes, fit.states[:, index], "--", color=ORANGE, lw=1, label="integrator")
        axis.plot(
            times, seen[:, index], ".", color=INK, ms=5 if len(times) < 300 else 1, label="observed"
        )
        axis.set_ylabel(name)
    axes[-1, 0].set_xlabel("t")
    axes[0, 0].legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0
    )
    return figure
