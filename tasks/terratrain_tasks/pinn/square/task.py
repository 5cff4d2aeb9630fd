"""Steady, incompressible flow without vorticity, round a square in a channel with slip walls."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from torch import Tensor, nn

from terratrain.task import Arrays, Report
from terratrain_tasks.pinn import queries
from terratrain_tasks.pinn.check import relative_error, timed, verdict
from terratrain_tasks.pinn.core import PINN, Condition, Point, d
from terratrain_tasks.pinn.derivatives import Fields
from terratrain_tasks.pinn.domain import clustered, joined
from terratrain_tasks.pinn.model import Plain
from terratrain_tasks.pinn.square.model import Stream
from terratrain_tasks.pinn.square.settings import SquareSettings

_CORNER_RADIUS = 0.1  # in sides: the speed is infinite at a corner, so scores leave this out
_HIGHEST_MACH = 0.3  # at which a gas still counts as incompressible


class Square(PINN):
    """Solve the steady flow round a square in a channel, checked by potential flow."""

    Settings = SquareSettings
    fields = ("pressure", "pressure_coefficient", "velocity_x", "velocity_y")
    steps = 100

    def __init__(self, settings: SquareSettings, facts: dict[str, Any]) -> None:
        self.problem = problem = settings.problem
        problem.check()
        self.bounds = {"y": (0, problem.channel[1]), "x": (0, problem.channel[0])}
        super().__init__(settings, facts)

    def build(self) -> nn.Module:
        if self.is_plain:
            return Plain(self.settings.model, self.bounds, ("extra_u", "v", "cp"))
        return Stream(self.settings.model, self.problem)

    def describe(self) -> str:
        problem = self.problem
        mach = problem.inflow / math.sqrt(1.4 * problem.pressure / problem.density)
        warning = (
            f" WARNING: the flow is solved as incompressible, and air at Mach {mach:.2g} is not."
        )
        return (
            f"A square of side {problem.size:g} at ({problem.position[0]:g}, "
            f"{problem.position[1]:g}), in a stream of {problem.inflow:g}."
        ) + warning * (mach > _HIGHEST_MACH)

    # Training

    def conditions(self) -> list[Condition]:
        length, height = self.problem.channel
        if not self.is_plain:
            faces = self._faces((self.settings.model.points or 256) // 4)
            return [Condition(faces, lambda p: p.psi)]
        inside = self.inside(2000)
        is_fluid = ~self.problem.is_solid(**inside)
        count = max(len(is_fluid) // 40, 8)
        walls = joined(self.where(count, y=0), self.where(count, y=height))
        return [
            Condition({name: values[is_fluid] for name, values in inside.items()}, self.euler),
            Condition(
                self._faces(count), lambda p: (1 + p.extra_u) * p.upright + p.v * (1 - p.upright)
            ),
            Condition(walls, lambda p: p.v),
            Condition(self.where(count, x=0), lambda p: [p.extra_u, p.cp + p.v**2]),
            Condition(self.where(count, x=length), lambda p: p.extra_u),
        ]

    def _faces(self, count: int) -> Arrays:
        (left, right), (bottom, top) = self.problem.edges()
        along, one = self.problem.size * clustered(count), np.ones(count)
        return joined(
            *({"x": left + along, "y": y * one} for y in (bottom, top)),
            *({"x": x * one, "y": bottom + along, "upright": one} for x in (left, right)),
        )

    def euler(self, p: Point) -> list[Tensor]:
        """Mass, momentum, and no vorticity: without that, the equations admit any wake."""
        u, v = 1 + p.extra_u, p.v
        u_x, u_y, v_x, v_y = d(u, p.x), d(u, p.y), d(v, p.x), d(v, p.y)
        along = u * u_x + v * u_y + d(p.cp, p.x) / 2
        across = u * v_x + v * v_y + d(p.cp, p.y) / 2
        return [self.problem.size * rate for rate in (u_x + v_y, along, across, v_x - u_y)]

    # Results

    def fields_at(self, points: Fields) -> Fields:
        found, problem = self.solution(points), self.problem
        if self.is_plain:
            u, v, coefficient = 1 + found["extra_u"], found["v"], found["cp"]
        else:
            psi = problem.size * found["psi"]
            u, v = d(psi, points["y"]), -d(psi, points["x"])
            coefficient = 1 - u**2 - v**2  # Bernoulli's law
        pressure = problem.pressure + coefficient * problem.density * problem.inflow**2 / 2
        values = pressure, coefficient, problem.inflow * u, problem.inflow * v
        return dict(zip(self.fields, values, strict=True))

    def values(self, **coordinates: np.ndarray) -> Arrays:
        """NaN inside the square and at its corners."""
        is_void = self.problem.is_solid(**coordinates) | (
            self.problem.corner_distance(**coordinates) < 1e-6
        )
        return {k: np.where(is_void, np.nan, v) for k, v in super().values(**coordinates).items()}

    def grid(self) -> xr.Dataset:
        length, height = self.problem.channel
        rows = min(max(round(120 * math.sqrt(height / length / 0.3)), 20), 400)
        return queries.grid(self.bounds, (rows, 48_000 // rows))

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        from terratrain_tasks.pinn.square import plots
        from terratrain_tasks.pinn.square.potential_flow import CELLS, PotentialFlow, middles

        problem, asked = self.problem, self.asked_points(records)
        flow, seconds = timed(PotentialFlow, problem)
        coarse = PotentialFlow(problem, CELLS // 2)
        # The coarse grid's cells, which resolve a square of any size, each by its area.
        x, y = np.meshgrid(middles(coarse.x), middles(coarse.y))
        where = asked or {"y": y, "x": x}
        areas = (
            np.ones_like(where["x"]) if asked else np.outer(np.diff(coarse.y), np.diff(coarse.x))
        )
        scored = ~problem.is_solid(**where) & (problem.corner_distance(**where) >= _CORNER_RADIUS)
        if not scored.any():
            return Report()

        def error(found: np.ndarray, expected: np.ndarray) -> float:
            weights = np.broadcast_to(areas[scored], found[..., scored].shape)
            return relative_error(found[..., scored], expected[..., scored], weights=weights)

        fields, velocity = self.values(**where), np.stack(flow.velocity(**where))
        found, expected = fields["pressure_coefficient"], 1 - np.square(velocity).sum(0)
        errors = {
            "pressure_coefficient_l2": error(found, expected),
            "velocity_l2": error(
                np.stack([fields["velocity_x"], fields["velocity_y"]]) / problem.inflow, velocity
            ),
        }
        # At second order, halving the cells leaves a third of the change as the error.
        classical = error(1 - np.square(coarse.velocity(**where)).sum(0), expected) / 3
        baselines = {
            "constant_pressure_l2": error(0 * expected, expected),
            "classical_l2": classical,
        }
        report = Report(errors | baselines | {"classical_seconds": seconds})
        if not asked:
            report.figures["check"] = plots.check(
                coarse.x, coarse.y, found, np.where(scored, expected, np.nan), problem
            )
        return verdict(report, errors, problem.tolerance)
