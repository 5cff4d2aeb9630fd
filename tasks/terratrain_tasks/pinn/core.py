"""What every physics-informed task shares. A task gives its conditions, and a reference.

    conditions -> one table of points -> residuals -> Solve or Descend -> check against a reference

The points are the task's samples, so the platform splits them across workers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from terratrain.config.overrides import dump, flatten
from terratrain.errors import UserError
from terratrain.task import Arrays, Batch, Descend, Merit, Plan, Record, Report, Solve, Stage, Task
from terratrain_tasks.pinn import queries
from terratrain_tasks.pinn.check import WORST_ERROR, errors_of, timed, verdict
from terratrain_tasks.pinn.derivatives import Fields, Solution, d, variables, weight_jacobian
from terratrain_tasks.pinn.domain import Bounds, joined, scatter
from terratrain_tasks.pinn.model import Plain
from terratrain_tasks.pinn.settings import PINNSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["PINN", "Condition", "Point", "d"]

Point = SimpleNamespace  # coordinates, given values and fields as attributes, for many points

_AT_ONCE = 4096  # points
_MOST_ENTRIES = 2 * 10**8  # of a dense Jacobian and its normal matrix: some 5 GB in use


@dataclass
class Condition:
    """The loss is the sum of the conditions' mean squared residuals, each times its weight."""

    points: Arrays  # coordinates, and any values that are given there
    residual: Callable[[Point], Tensor | Sequence[Tensor]]  # 0 where the condition holds
    weight: float = 1.0

    def __len__(self) -> int:
        return len(next(iter(self.points.values())))


def _no_data() -> Iterator[Record]:
    yield Record({"nothing": np.zeros(1)})


def all_for_training(rows: Any) -> tuple[dict[str, list[str]], dict[str, Any]]:
    return {"train": list(rows)}, {}


class PINN(Task):
    """Subclass this with `bounds`, `fields`, `conditions` and `reference`."""

    Settings: ClassVar[type[Any]] = PINNSettings
    bounds: Bounds
    fields: Sequence[str]
    steps = 150  # of Levenberg-Marquardt
    tolerance = 0.01  # the largest relative error that passes the check

    def __init__(self, settings: Any, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts)
        model = settings.model
        self.is_plain = model.form == "plain" or bool(model.network or model.options)
        # Also where the platform only checks the settings: these networks are small, and the
        # first sum on torch's meta device takes longer than training them.
        with torch.device("cpu"):
            self.solution = self.build()

    def build(self) -> nn.Module:
        """A float64 network from a dict of coordinates to a dict of fields."""
        return Plain(self.settings.model, self.bounds, self.fields)

    def conditions(self) -> list[Condition]:
        raise NotImplementedError

    def reference(self, **coordinates: Any) -> Arrays:
        """The fields by a classical method. Only the check calls this, once training is over."""
        raise NotImplementedError

    def inside(self, count: int) -> Arrays:
        """Collocation points. `model.points` overrides their number."""
        return scatter(self.bounds, self.settings.model.points or count)

    def where(self, count: int, **fixed: float) -> Arrays:
        """Points with a coordinate held at a value, such as a boundary or the start."""
        return scatter(self.bounds, count, **fixed)

    # Data

    @classmethod
    def plan(cls, data: Any) -> Plan:
        if data.source:
            raise UserError("This task solves its equations without data. Leave out data.source.")
        return Plan([_no_data], split=all_for_training)

    @cached_property
    def _conditions(self) -> list[Condition]:
        return self.conditions()

    def samples(self, rows: np.ndarray, split: str) -> np.ndarray:
        return np.full_like(rows, sum(map(len, self._conditions)))

    def unpack(self, record: Arrays) -> Arrays:
        return self.table_of_points() if "nothing" in record else record

    def table_of_points(self) -> Arrays:
        parts = (
            {name: np.asarray(values, float) for name, values in one.points.items()}
            | {
                "condition": np.full(len(one), n),
                "weight": np.full(len(one), one.weight / len(one)),
            }
            for n, one in enumerate(self._conditions)
        )
        return joined(*parts)

    # Training

    @torch.enable_grad()
    def residuals(self, batch: Batch) -> Tensor:
        return self.by_condition(batch, lambda rows_of, part: rows_of(self.solution))

    @torch.enable_grad()
    def jacobian(self, batch: Batch) -> Tensor:
        size = sum(p.numel() for p in self.solution.parameters() if p.requires_grad)

        def block(rows_of: Callable[[Solution], Tensor], part: Batch) -> Tensor:
            if count := len(part["weight"]):
                return weight_jacobian(self.solution, rows_of, count)
            return rows_of(self.solution).detach()[..., None].expand(-1, -1, size)

        return self.by_condition(batch, block)

    def by_condition(self, batch: Batch, block: Callable[..., Tensor]) -> Tensor:
        """Each sample's block, padded with zeros to the longest row."""
        places = [(batch["condition"] == n).nonzero()[:, 0] for n in range(len(self._conditions))]
        parts = ({name: column[at] for name, column in batch.items()} for at in places)
        blocks = [
            block(partial(self._rows, condition, part), part)
            for condition, part in zip(self._conditions, parts, strict=True)
        ]
        longest = max(one.shape[1] for one in blocks)
        whole = blocks[0].new_zeros(len(batch["weight"]), longest, *blocks[0].shape[2:])
        for at, one in zip(places, blocks, strict=True):
            whole[at, : one.shape[1]] = one
        return whole

    def _rows(self, condition: Condition, batch: Batch, solution: Solution) -> Tensor:
        points = variables({name: batch[name] for name in condition.points})
        rows = condition.residual(Point(**batch | points | solution(points)))
        return torch.stack([rows] if isinstance(rows, Tensor) else list(rows), 1)

    def loss(self, batch: Batch) -> Tensor:
        return self.residuals(batch).square().sum(1)

    def stages(self) -> list[Stage]:
        method = self.settings.model.method
        if method == "adam":
            loss = torch.compiler.disable(self.loss)  # compiled code has no second derivatives
            return [Stage([Descend(self.solution, loss, weight_decay=0)], 5000, 256)]
        if method == "levenberg-marquardt":
            self.check_solvable()
        steps = 10 * self.steps if method == "lbfgs" else self.steps
        update = Solve(self.solution, self.residuals, method, jacobian=self.jacobian)
        return [Stage([update], steps, _AT_ONCE)]

    def check_solvable(self) -> None:
        weights, points = sum(p.numel() for p in self.parameters()), sum(map(len, self._conditions))
        if weights * (weights + points * len(self.fields)) > _MOST_ENTRIES:
            raise UserError(
                f"{weights:,} weights at {points:,} points are too many for Levenberg-Marquardt. "
                "Lower model.width or model.points, or set model.method to lbfgs or adam."
            )

    # Results

    def fields_at(self, points: Fields) -> Fields:
        """What users get at their coordinates. `d` works here too."""
        return self.solution(points)

    @torch.enable_grad()
    def values(self, **coordinates: np.ndarray) -> Arrays:
        """The fields at coordinates of one shape."""
        like, shape = next(self.parameters()), next(iter(coordinates.values())).shape
        columns = like.new_tensor(np.stack([values.ravel() for values in coordinates.values()]))
        parts = []
        for some in columns.split(_AT_ONCE, dim=1):
            fields = self.fields_at(variables(dict(zip(coordinates, some, strict=True))))
            parts.append({name: fields[name].detach().cpu().numpy() for name in self.fields})
        return {name: values.reshape(shape) for name, values in joined(*parts).items()}

    def grid(self) -> xr.Dataset:
        """Where the fields are given if the user names no points."""
        return queries.grid(self.bounds)

    def limits(self) -> Bounds:
        """Where the solution holds."""
        return self.bounds

    def open(self, source: Any) -> xr.Dataset:
        names = list(self.bounds)
        return self.grid() if queries.means_grid(source) else queries.open_points(source, names)

    def input_columns(self) -> Sequence[str]:
        return list(self.bounds)

    def predict(self, dataset: xr.Dataset, horizon: int | str | None = None) -> xr.Dataset:
        if horizon is not None:
            raise UserError(
                f"This model takes no horizon. Give {' and '.join(self.bounds)} in the input."
            )
        where = queries.coordinates(dataset, self.limits())
        return queries.labelled(self.values(**{k: v.values for k, v in where.items()}), where)

    def plot(self, dataset: xr.Dataset, prediction: xr.Dataset) -> Figure | None:
        from terratrain_tasks.pinn import plots

        title = self.describe() or type(self).__name__
        return plots.prediction(prediction, list(self.bounds), title)

    def merit(self, metrics: dict[str, float]) -> Merit:
        """Not the loss, which hangs on the form, the method and the collocation points."""
        problem = flatten({"problem": dump(getattr(self.settings, "problem", {}))})
        problem.pop("problem.tolerance", None)
        return Merit(WORST_ERROR, conditions=problem)

    def test_records(self, data: Any) -> Iterable[Arrays]:
        where = queries.coordinates(self.open(data.source), self.limits())
        return [{name: values.values for name, values in where.items()}]

    def asked_points(self, records: Iterable[Arrays]) -> Arrays | None:
        """Those that `terratrain evaluate` was given. A run's own check has none."""
        (record,) = records
        return None if "condition" in record else record

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        from terratrain_tasks.pinn import plots

        asked = self.asked_points(records)
        where = asked or next(iter(self.test_records(SimpleNamespace(source=None))))
        found, (expected, seconds) = self.values(**where), timed(self.reference, **where)
        errors = errors_of(found, expected)
        report = Report(errors | {"classical_seconds": seconds})
        if not asked and len(where) <= 2:
            report.figures["check"] = plots.side_by_side(
                where, found, expected, type(self).__name__
            )
        judged = {name: error for name, error in errors.items() if name.endswith("l2")}
        return verdict(report, judged, self.tolerance)
