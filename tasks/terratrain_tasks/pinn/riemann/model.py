"""Networks for the Riemann problem. Each gives the logarithms of density and pressure."""

import math

import torch
from torch import Tensor, nn

from terratrain_tasks.pinn.derivatives import Fields
from terratrain_tasks.pinn.domain import Bounds
from terratrain_tasks.pinn.model import MLP, Plain
from terratrain_tasks.pinn.riemann.settings import FIELDS, RiemannProblem
from terratrain_tasks.pinn.settings import PINNModel

_TABLE = 4096  # rows


class Units(nn.Module):
    """From numbers of order 1 to states, by scales that come from the two given states alone."""

    def __init__(self, problem: RiemannProblem) -> None:
        super().__init__()
        ends = [(math.log(rho), u, math.log(p)) for rho, u, p in (problem.left, problem.right)]
        self.speed = max(problem.sound_speeds()) + abs(problem.right[1] - problem.left[1]) / 4
        self.ends = nn.Buffer(torch.tensor(ends, dtype=torch.float64), persistent=False)
        self.scale = nn.Buffer(self.ends.new_tensor([1, self.speed, 1]), persistent=False)

    def forward(self, logs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return logs[..., 0].exp(), logs[..., 1], logs[..., 2].exp()


class PlainGas(Plain):
    def __init__(self, model: PINNModel, bounds: Bounds, problem: RiemannProblem) -> None:
        super().__init__(model, bounds, FIELDS)
        self.units = Units(problem)

    def forward(self, points: Fields) -> Fields:
        outputs = torch.stack(list(super().forward(points).values()), -1)
        states = self.units(self.units.ends.mean(0) + self.units.scale * outputs)
        return dict(zip(FIELDS, states, strict=True))


class Waves(nn.Module):
    """The solution in the speed (x - 0.5) / t, cut into domains whose edges are learned.

        left state | wave | plateau | contact | plateau | wave | right state

    A point is a `side`, -1 or 1, and a `depth` into that side's wave, from 0 at the given state
    to 1 at the plateau. An MLP gives the states in between, and each moves at the speed of its own
    sound. The plateaus share their velocity and pressure, and the contact moves with them. A wave
    that compresses the gas is a shock, and has one speed.
    """

    def __init__(self, model: PINNModel, problem: RiemannProblem) -> None:
        super().__init__()
        self.gamma, self.units = problem.gamma, Units(problem)
        sizes = (1, 2, model.width or 8, model.layers or 1, model.activation)
        self.left, self.right = MLP(*sizes), MLP(*sizes)
        for network in (self.left, self.right):
            nn.init.normal_(network.last.weight, std=0.01)
            nn.init.zeros_(network.last.bias)
        # The left density, the velocity, the pressure and the right density.
        self.plateaus = nn.Parameter(torch.zeros(4, dtype=torch.float64))
        self.shock_places = nn.Parameter(torch.zeros(2, dtype=torch.float64))

    def forward(self, points: Fields) -> Fields:
        side, depth = points["side"], points["depth"][:, None]
        is_left = side[:, None] < 0
        outer, inner = (
            torch.where(is_left, s[0], s[1]) for s in (self.units.ends, self._plateaus())
        )
        bend = torch.where(is_left, self.left(2 * depth - 1), self.right(2 * depth - 1))
        bend = nn.functional.pad(bend, (0, 1))  # depth is measured by the pressure
        within = outer.lerp(inner, depth) + 4 * depth * (1 - depth) * self.units.scale * bend
        head, tail, fan = (self._characteristic(logs, side) for logs in (outer, inner, within))
        # Between the characteristics that run into it, as the entropy condition demands.
        place = torch.where(side < 0, self.shock_places[0], self.shock_places[1])
        shock = head.lerp(tail, place.sigmoid())
        is_shock = inner[:, 2] > outer[:, 2]
        fields = {"speed": torch.where(is_shock, shock, fan), "is_shock": is_shock}
        fields |= {"outer": outer, "inner": inner}
        return fields | dict(zip(FIELDS, self.units(within), strict=True))

    def _plateaus(self) -> Tensor:
        """They start at the mean velocity, each with its own side's entropy, and below both
        pressures: training turns a fan into a shock readily, but can stall the other way round."""
        ends, (left, velocity, pressure, right) = self.units.ends, self.plateaus
        velocity = ends[:, 1].mean() + self.units.speed * velocity
        pressure = ends[:, 2].min() - 1 + pressure
        densities = ends[:, 0] + (pressure - ends[:, 2]) / self.gamma + torch.stack([left, right])
        return torch.stack([densities, velocity.expand(2), pressure.expand(2)], 1)

    def _characteristic(self, logs: Tensor, side: Tensor) -> Tensor:
        density, velocity, pressure = self.units(logs)
        return velocity + side * (self.gamma * pressure / density).sqrt()

    def at_speeds(self, speed: Tensor) -> Fields:
        sides = torch.where(speed < self._plateaus()[0, 1], -1, 1).to(speed)
        depths = torch.where(sides < 0, self._depths(-1, speed), self._depths(1, speed))
        return self({"side": sides, "depth": depths})

    @torch.no_grad()
    def _depths(self, side: int, speed: Tensor) -> Tensor:
        """At which one wave has these speeds, from a fine table."""
        steps = torch.linspace(0, 1, _TABLE + 1).to(speed)
        table = -side * self({"side": torch.full_like(steps, side), "depth": steps})["speed"]
        above = torch.searchsorted(table, -side * speed).clamp(1, _TABLE)
        gap = (table[above] - table[above - 1]).clamp(min=1e-200)
        return (above - 1 + ((-side * speed - table[above - 1]) / gap).clamp(0, 1)) / _TABLE
