"""An equation of your own: Burgers', where a sine wave steepens into a front."""

import numpy as np
import torch

from terratrain_tasks.pinn.core import PINN, Condition, d

VISCOSITY = 0.01 / np.pi


class Burgers(PINN):
    """Solve u_t + u u_x = viscosity u_xx, checked by the Cole-Hopf formula."""

    bounds = {"t": (0, 1), "x": (-1, 1)}  # noqa: RUF012
    fields = ("u",)

    def conditions(self):
        inside = self.inside(2000)
        inside["x"] *= inside["x"] ** 2  # crowd them where the front forms
        return [
            Condition(
                inside, lambda p: d(p.u, p.t) + p.u * d(p.u, p.x) - VISCOSITY * d(p.u, p.x, p.x)
            ),
            Condition(self.where(100, t=0), lambda p: p.u + torch.sin(np.pi * p.x), weight=100),
            Condition(self.where(50, x=-1), lambda p: p.u),
            Condition(self.where(50, x=1), lambda p: p.u),
        ]

    def reference(self, t, x):
        nodes, weights = np.polynomial.hermite.hermgauss(100)
        starts = np.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t[..., None]) * nodes)
        weights = weights * np.exp(-np.cos(starts) / (2 * np.pi * VISCOSITY))
        return {"u": -np.average(np.sin(starts), axis=-1, weights=weights)}
