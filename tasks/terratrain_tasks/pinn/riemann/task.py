"""The Riemann problem of gas dynamics: two states that meet at x = 0.5."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from terratrain.task import Arrays, Report
from terratrain_tasks.pinn import queries
from terratrain_tasks.pinn.check import errors_of, timed, verdict
from terratrain_tasks.pinn.core import PINN, Condition, Point, d
from terratrain_tasks.pinn.derivatives import Fields
from terratrain_tasks.pinn.domain import Bounds, clustered, joined
from terratrain_tasks.pinn.riemann.model import PlainGas, Waves
from terratrain_tasks.pinn.riemann.settings import FIELDS, JUMP, RiemannSettings

_SCORED_POINTS = 2000


class Riemann(PINN):
    """Solve the 1-D Euler equations from two states, checked by the exact solution."""

    Settings = RiemannSettings
    fields = FIELDS
    steps = 80
    solution: Any

    def __init__(self, settings: RiemannSettings, facts: dict[str, Any]) -> None:
        settings.problem.check()
        self.problem, self.bounds = settings.problem, {"t": (0, settings.problem.time), "x": (0, 1)}
        super().__init__(settings, facts)

    def build(self) -> nn.Module:
        if self.is_plain:
            return PlainGas(self.settings.model, self.bounds, self.problem)
        return Waves(self.settings.model, self.problem)

    def describe(self) -> str:
        left, right = (
            ", ".join(f"{v:g}" for v in s) for s in (self.problem.left, self.problem.right)
        )
        return f"From ({left}) and ({right}) until t = {self.problem.time:g}."

    # Training

    def conditions(self) -> list[Condition]:
        if self.is_plain:
            inside = self.inside(1000)
            count = max(len(inside["x"]) // 10, 8)
            ends = joined(self.where(count, x=0), self.where(count, x=1))
            return [
                Condition(inside, self.euler),
                Condition(self.where(2 * count, t=0), self.start, 100),
                Condition(ends, self.outflow),
            ]
        depths = clustered((self.settings.model.points or 64) // 2)
        points = {"side": np.repeat([-1, 1], len(depths)), "depth": np.tile(depths, 2)}
        return [Condition(points, self.wave)]

    def wave(self, p: Point) -> list[Tensor]:
        """A fan obeys the differential equations, and a shock their integral across it."""
        pairs = zip(self._across_shock(p), self._within_fan(p), strict=True)
        return [torch.where(p.is_shock, shock, fan) for shock, fan in pairs]

    def _within_fan(self, p: Point) -> list[Tensor]:
        """Euler's equations for a function of x / t, in units of the local state."""
        gamma = self.problem.gamma
        sound = (gamma * p.pressure / p.density).sqrt()
        mach, stretch = (p.velocity - p.speed) / sound, d(p.velocity, p.depth) / sound
        density, pressure = d(p.density.log(), p.depth), d(p.pressure.log(), p.depth) / gamma
        return [mach * density + stretch, mach * stretch + pressure, mach * pressure + stretch]

    def _across_shock(self, p: Point) -> list[Tensor]:
        """Seen from the shock, the fluxes of mass, momentum and energy do not change."""
        gamma = self.problem.gamma
        density, velocity, pressure = self.solution.units(torch.stack([p.outer, p.inner]))
        flow = velocity - p.speed
        mass = density * flow / (gamma * pressure * density).sqrt().mean(0)
        momentum = (pressure + density * flow**2).log()
        energy = (gamma / (gamma - 1) * pressure / density + flow**2 / 2).log()  # a unit of mass
        return [flux[1] - flux[0] for flux in (mass, momentum, energy)]

    def euler(self, p: Point) -> list[Tensor]:
        momentum = p.density * p.velocity
        energy = p.pressure / (self.problem.gamma - 1) + momentum * p.velocity / 2
        fluxes = momentum, momentum * p.velocity + p.pressure, (energy + p.pressure) * p.velocity
        density, speed = max(self.problem.left[0], self.problem.right[0]), self.solution.units.speed
        pairs = zip((p.density, momentum, energy), fluxes, strict=True)
        return [
            (d(amount, p.t) + d(flux, p.x)) * self.problem.time / (density * speed**power)
            for power, (amount, flux) in enumerate(pairs)
        ]

    def start(self, p: Point) -> list[Tensor]:
        units = self.solution.units
        given = torch.where(p.x[:, None] < JUMP, units.ends[0], units.ends[1])
        return list(((self._logs(p) - given) / units.scale).T)

    def outflow(self, p: Point) -> list[Tensor]:
        return [d(value, p.x) / 10 for value in (self._logs(p) / self.solution.units.scale).T]

    @staticmethod
    def _logs(p: Point) -> Tensor:
        return torch.stack([p.density.log(), p.velocity, p.pressure.log()], 1)

    # Results

    def fields_at(self, points: Fields) -> Fields:
        if self.is_plain:
            return self.solution(points)
        speed = (points["x"] - JUMP) / points["t"].abs()
        return self.solution.at_speeds(speed.nan_to_num(1e100, 1e100, -1e100))

    def limits(self) -> Bounds:
        return self.bounds if self.is_plain else {"t": (0, math.inf), "x": (-math.inf, math.inf)}

    def grid(self) -> xr.Dataset:
        return queries.grid(self.bounds, (100, 500))

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        from terratrain_tasks.pinn.riemann import plots
        from terratrain_tasks.pinn.riemann.exact import Exact
        from terratrain_tasks.pinn.riemann.finite_volume import finite_volume_at

        problem, asked = self.problem, self.asked_points(records)
        exact, exact_seconds = timed(Exact, problem)
        where = asked or self._at_the_end(0, 1)
        found, expected = self.values(**where), exact(**where)
        classical, seconds = timed(finite_volume_at, problem, exact.speeds, **where)
        floors = {"velocity": 0.01 * min(problem.sound_speeds())}
        metrics = errors_of(found, expected, floors)
        # Points on the wrong side of a shock would rule the L2 norm.
        norm = "l1" if exact.has_shock else "l2"
        judged = {f"{name}_{norm}": metrics[f"{name}_{norm}"] for name in FIELDS}
        if not asked:
            # Soon after the start the waves are narrow, and any answer is close on the whole.
            margin = (exact.speeds[-1] - exact.speeds[0]) / 10
            span = JUMP + problem.time * (exact.speeds[[0, -1]] + [-margin, margin])
            near = self._at_the_end(*span.clip(*self.limits()["x"]))
            errors = errors_of(self.values(**near), exact(**near), floors)
            judged[f"waves_{norm}"] = float(np.max([errors[f"{name}_{norm}"] for name in FIELDS]))
        metrics |= judged | {
            f"classical_{k}": v
            for k, v in errors_of(classical, expected, floors).items()
            if k.endswith(norm)
        }
        report = Report(metrics | {"classical_seconds": seconds, "exact_seconds": exact_seconds})
        if not asked:
            report.figures["check"] = plots.check(
                where["x"], found, expected, classical, self.describe()
            )
        return verdict(report, judged, problem.tolerance)

    def _at_the_end(self, first: float, last: float) -> Arrays:
        x = first + (last - first) * (np.arange(_SCORED_POINTS) + 0.5) / _SCORED_POINTS
        return {"t": np.full_like(x, self.problem.time), "x": x}
