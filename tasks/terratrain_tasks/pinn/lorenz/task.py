"""The inverse problem for the Lorenz system: its parameters, from observations of its states."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from terratrain.config.overrides import from_overrides
from terratrain.errors import UserError
from terratrain.task import Arrays, Batch, Plan, Report, Stage
from terratrain_tasks.pinn.core import PINN, Condition, Point, d
from terratrain_tasks.pinn.derivatives import Solution, own_gradients
from terratrain_tasks.pinn.domain import Bounds
from terratrain_tasks.pinn.lorenz import data as observed
from terratrain_tasks.pinn.lorenz.equations import tendencies
from terratrain_tasks.pinn.lorenz.model import PlainOrbit, RadialOrbit, Scales
from terratrain_tasks.pinn.lorenz.settings import (
    PARAMETERS,
    STATES,
    LorenzData,
    LorenzSettings,
    SyntheticOrbit,
)
from terratrain_tasks.pinn.lorenz.synthetic import write_synthetic

_JOINING_STEPS, _GROWING_STEPS, _HOLDING_STEPS = 6, 24, 8
_FIRST_WEIGHT, _LAST_WEIGHT = 0.1, 300  # of the equations' residuals
_HELD_SIGMA, _HELD_BETA = 5, 1


class Lorenz(PINN):
    """Recover sigma, rho and beta, with intervals, from a table of t, x, y and z."""

    Settings = LorenzSettings
    synthetic_name = "synthetic.csv"
    fields = STATES
    solution: Any

    def __init__(self, settings: LorenzSettings, facts: dict[str, Any]) -> None:
        self.scales, self.bounds = Scales(facts), {"t": (facts["first"], facts["last"])}
        super().__init__(settings, facts)
        self.has_hidden_state = min(facts["counts"]) < max(facts["counts"]) / 4
        self.steps = 300 if self.is_plain else 100 if self.has_hidden_state else 60

    def build(self) -> nn.Module:
        return (PlainOrbit if self.is_plain else RadialOrbit)(self.settings.model, self.scales)

    def describe(self) -> str:
        facts = self.facts
        unseen = [name for name, count in zip(STATES, facts["counts"], strict=True) if not count]
        return (
            f"{sum(facts['counts']):,} {'synthetic ' * facts['synthetic']}values at "
            f"{facts['times']:,} times, from t = {facts['first']:g} to {facts['last']:g}."
        ) + f" There are none of {' or '.join(unseen)}." * bool(unseen)

    # Data

    @classmethod
    def plan(cls, data: LorenzData) -> Plan:
        return observed.plan(data)

    def unpack(self, record: Arrays) -> Arrays:
        """The observations fill the first condition's rows."""
        if "condition" in record:
            return record
        table = self.table_of_points()
        for name, values in record.items():
            table[name][: len(values)] = values
        return table

    # Training

    def conditions(self) -> list[Condition]:
        blank = np.zeros(self.facts["times"])
        seen = {"t": blank} | dict.fromkeys(observed.SEEN, blank)
        data = Condition(seen, self.misfit)
        if self.is_plain:
            return [data, Condition(self.inside(400), self.equations)]
        times = self.solution.times(self.settings.model.points)
        hold = [Condition({"t": times[:1]}, self.hold)] * self.has_hidden_state
        return [data, Condition({"t": times}, self.growing_equations), *hold]

    def misfit(self, p: Point) -> list[Tensor]:
        pairs = (p.x, p.seen_x), (p.y, p.seen_y), (p.z, p.seen_z)
        return [
            (value - seen.nan_to_num()) * ~seen.isnan() / self.scales.size for value, seen in pairs
        ]

    def equations(self, p: Point, share: Any = 1) -> list[Tensor]:
        wanted = tendencies(p.x, p.y, p.z, p.sigma, p.rho, p.beta)
        pairs = zip((p.x, p.y, p.z), wanted, strict=True)
        return [(d(state, p.t) - share * slope) / self.scales.size for state, slope in pairs]

    def growing_equations(self, p: Point) -> list[Tensor]:
        """The orbit first only joins the observations smoothly, and then the equations' weight
        grows. So it starts near the true one, and ends as one that the noise cannot bend."""
        grown = ((p.step - _JOINING_STEPS) / _GROWING_STEPS).clamp(0, 1)
        weight = _FIRST_WEIGHT * (_LAST_WEIGHT / _FIRST_WEIGHT) ** grown / self.scales.rate
        return [weight * error for error in self.equations(p, share=p.step >= _JOINING_STEPS)]

    def hold(self, p: Point) -> list[Tensor]:
        """Keeps two parameters still until an unobserved state has taken shape, and then ends."""
        grip = (1 - (p.step - _JOINING_STEPS) / _HOLDING_STEPS).clamp(0, 1) ** 4
        return [grip * (p.sigma - _HELD_SIGMA) / 100, grip * (p.beta - _HELD_BETA) / 30]

    def stages(self) -> list[Stage]:
        is_usual = self.settings.model.method == "levenberg-marquardt" and not self.settings.freeze
        if not (self.is_plain or is_usual):
            raise UserError(
                "The radial network trains whole, by Levenberg-Marquardt. For another method, "
                "or for `freeze`, add model.form=plain."
            )
        return super().stages()

    def jacobian(self, batch: Batch) -> Tensor:
        """Sparse for a radial network, where a point has few weights of its own."""
        if self.is_plain:
            return super().jacobian(batch)

        def block(rows_of: Callable[[Solution], Tensor], part: Batch) -> Tensor:
            own = self.solution.own_weights(part["t"])[0].detach().requires_grad_()
            rows = rows_of(lambda points: self.solution(points | {"own_weights": own}))
            return own_gradients(rows, own)

        with torch.enable_grad():
            values = self.by_condition(batch, block)
        sample, row, own = values.nonzero().T
        places = torch.stack([sample, row, self.solution.own_weights(batch["t"])[1][sample, own]])
        shape = (*values.shape[:2], sum(p.numel() for p in self.parameters()))
        return torch.sparse_coo_tensor(
            places, values[sample, row, own], shape, is_coalesced=True, check_invariants=False
        )

    def check_solvable(self) -> None:
        """A sparse Jacobian is always small enough."""
        if self.is_plain:
            super().check_solvable()

    # Results

    def estimates(self) -> np.ndarray:
        fields = self.solution({"t": next(self.parameters()).new_tensor([self.scales.first])})
        return np.array([fields[name].item() for name in PARAMETERS])

    def limits(self) -> Bounds:
        return {"t": (-math.inf, math.inf)}

    def values(self, **coordinates: np.ndarray) -> Arrays:
        """NaN before the first observation and after the last."""
        t = coordinates["t"]
        within = t.clip(*self.bounds["t"])
        is_outside = ~np.isclose(t, within, rtol=1e-7, atol=0)
        if is_outside.all():
            raise UserError(
                f"The model knows the orbit from t = {self.scales.first:g} to "
                f"{self.scales.last:g}. Give times in that range."
            )
        return {k: np.where(is_outside, np.nan, v) for k, v in super().values(t=within).items()}

    def predict(self, dataset: xr.Dataset, horizon: int | str | None = None) -> xr.Dataset:
        """The orbit at the input's times, with the parameters as attributes."""
        orbit = super().predict(dataset, horizon)
        labels = {"synthetic": "true"} if self.facts["synthetic"] else {}
        return orbit.assign_attrs(dict(zip(PARAMETERS, self.estimates(), strict=True)) | labels)

    def test_records(self, data: LorenzData) -> Iterable[Arrays]:
        """A source's observations within the times that the model knows."""
        record = observed.observations(observed.read_series(data.source), self.bounds["t"])
        return [record | {"condition": np.zeros_like(record["t"])}]

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        from terratrain_tasks.pinn.lorenz.check import check

        (record,) = records
        is_observed = record["condition"] == 0
        times = record["t"][is_observed]
        seen = np.stack([record[name][is_observed] for name in observed.SEEN], 1)

        def orbit(t: np.ndarray) -> np.ndarray:
            return np.stack(list(self.values(t=t).values()), 1)

        tolerance, synthetic = self.settings.problem.tolerance, self.facts["synthetic"]
        return check(times, seen, orbit, self.estimates(), self.scales.rate, tolerance, synthetic)

    @classmethod
    def synthesize(cls, path: Path, overrides: Sequence[str]) -> None:
        write_synthetic(path, from_overrides(SyntheticOrbit, overrides))
