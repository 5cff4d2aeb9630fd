"""Vegetation forecasts with a GPT-2 on a data cube, after Kraemer et al."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from terratrain.config.overrides import parse, split, validate
from terratrain.data.cadence import describe_length
from terratrain.data.cube import Cube
from terratrain.data.source import open_source
from terratrain.errors import UserError
from terratrain.task import Arrays, Batch, Descend, Plan, Report, SampleRandom, Stage, Task
from terratrain_tasks.vegetation import data as cube_data
from terratrain_tasks.vegetation.baselines import one_step_baselines
from terratrain_tasks.vegetation.model import Forecaster
from terratrain_tasks.vegetation.series import VALUE, Scales, season_angles, with_normals
from terratrain_tasks.vegetation.settings import VegetationData, VegetationSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEARNING_RATE = 3e-3
_EPOCHS, _STEP_LIMITS = 8, (400, 1000)
_CONTEXT_LIMITS = (24, 96)
_TOKENS_A_FORECAST_BATCH = 2**15


class Vegetation(Task):
    """Forecast any variable of a cube or of site series, with a GPT."""

    Settings = VegetationSettings
    demo_sweep = "gpt_scaling"
    demo_overrides = (
        "sweep.sizes=[1x8,1x16,2x24,2x32,3x48]",
        "trainer.steps=600",
        "trainer.optimizer=muon",
        "trainer.lr=0.015",
    )

    def __init__(self, settings: VegetationSettings, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts)
        two_years = round(2 * 365.25 / facts["step_days"])
        self.context = settings.model.context or int(np.clip(two_years, *_CONTEXT_LIMITS))
        settings.model.context = self.context
        if facts["train_steps"] <= self.context:
            raise UserError(
                f"The series is shorter than the context: {facts['train_steps']} of its "
                f"{facts['steps']} steps are for training, and the context needs "
                f"{self.context + 1}. Give a longer series, or lower model.context."
            )
        if not facts["sums"]["validation"]["held_out_count"]:
            raise UserError(
                f"The held-out places have no {facts['variables'][0]!r} in the held-out years, "
                f"from {facts['first_held_out'][:10]} on. End data.period sooner, or raise "
                "data.validation_share."
            )
        self.stride = self.context // 2  # scored steps have at least this much history
        self.scales = Scales(facts)
        self.forecaster = Forecaster(settings.model, self.context, self.scales)

    def describe(self) -> str:
        target, *drivers = self.facts["variables"]
        return (
            f"Target: {target}. Drivers: {', '.join(drivers) or 'none'}. Training on "
            f"{self.facts['rows']['train']:,} cells, and validating on "
            f"{self.facts['rows']['validation']:,} from {self.facts['first_held_out'][:10]} on."
        )

    @classmethod
    def plan(cls, data: VegetationData) -> Plan:
        return cube_data.plan(data)

    def samples(self, rows: np.ndarray, split: str) -> np.ndarray:
        if split == "train":
            return rows * -(-self.facts["train_steps"] // self.context)
        return rows * -(-(self.facts["steps"] - self.facts["train_steps"]) // self.stride)

    def unpack(self, record: Arrays) -> Arrays:
        series = with_normals(self.scales.standardize(record["values"]), record["seasons"])
        season, length = season_angles(record["seasons"]), self.context + 1
        # The windows are views, [cell, start, ...] and [start, ...], and take no memory.
        return {
            "series": series,
            "series_windows": sliding_window_view(series, length, 2).transpose(0, 2, 1, 4, 3),
            "season_windows": sliding_window_view(season, length, 0).transpose(0, 2, 1),
            "first_scored": record["first_scored"],
        }

    def cut(self, record: Arrays, samples: np.ndarray, split: str, random: SampleRandom) -> Arrays:
        """Training windows start anywhere. Validation's score each held-out step once."""
        if split != "train":
            return self._scoring_windows(record, samples)
        starts = random.integers(self.facts["train_steps"] - self.context)
        return self._windows(record, samples % len(record["series"]), starts, True)

    def _scoring_windows(self, record: Arrays, samples: np.ndarray) -> Arrays:
        cells, _, steps, _ = record["series"].shape
        from_the_end, cell = np.divmod(samples, cells)
        starts = steps - 1 - self.context - from_the_end * self.stride
        targets = starts[:, None] + np.arange(1, self.context + 1)
        scored = (targets >= record["first_scored"]) & (targets > targets[:, -1:] - self.stride)
        return self._windows(record, cell, starts, scored[..., None])

    def _windows(
        self, record: Arrays, cells: np.ndarray, starts: np.ndarray, scored: Any
    ) -> Arrays:
        series = record["series_windows"][cells, starts]
        scored = scored & ~np.isnan(series[:, VALUE, 1:])
        return {
            "series": series,
            "season": record["season_windows"][starts],
            "scored": scored,
            "weight": scored.reshape(len(cells), -1).sum(axis=1),
        }

    def loss(self, batch: Batch) -> Tensor:
        """Next-step squared error of all variables, in units of their anomalies' variance."""
        forecast = self.forecaster(batch["series"], batch["season"])
        truth = batch["series"][:, VALUE, 1:].nan_to_num()
        errors = (forecast - truth) / self.forecaster.anomaly_scale * batch["scored"]
        return errors.square().sum(dim=(1, 2)) / batch["scored"].sum(dim=(1, 2)).clamp(min=1)

    def stages(self) -> list[Stage]:
        batch_size = self.settings.trainer.batch_size or Stage.batch_size
        windows = self.samples(self.facts["rows"]["train"], "train")
        steps = int(np.clip(_EPOCHS * windows // batch_size, *_STEP_LIMITS))
        # Wider models need smaller steps.
        lr = _LEARNING_RATE * (64 / self.settings.model.width) ** 0.5
        return [Stage([Descend(self.forecaster, self.loss, lr)], steps, batch_size)]

    def test_records(self, data: VegetationData) -> Iterable[Arrays]:
        """Scores the steps after the model's own data or, without any, its held-out years."""
        cube = self._cube(open_source(data.source))
        dates = np.array([date.isoformat() for date in cube.timeline.dates()])
        later = dates > self.facts["last"]
        later = later if later.any() else dates >= self.facts["first_held_out"]
        first = max(int(later.argmax()), self.context + self.stride)
        if not later.any() or first >= len(dates):
            raise UserError(
                f"There is nothing new to score. Give {self.context + self.stride} steps of "
                f"history, followed by steps from {self.facts['first_held_out'][:10]} on."
            )
        seasons, logged = cube_data.season_table(cube), self.facts["logged"]
        for tile in cube.tiles():
            for record in cube_data.records(cube, tile, seasons, first, 0, logged):
                yield record.arrays

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        from terratrain_tasks.vegetation import plots

        squares: Counter[str] = Counter()
        example: Arrays = {}
        count = 0
        for record in records:
            first = int(record["first_scored"])
            standardized = {
                "observed": record["series"][:, VALUE, first:, 0],
                "model": self._one_step_forecasts(record),
                **one_step_baselines(record["series"], first),
            }
            series = {name: self.scales.in_target_units(v) for name, v in standardized.items()}
            series["observed"] = (
                standardized["observed"] * self.scales.spread[0] + self.scales.mean[0]
            )
            scored = np.isfinite(sum(series.values()))
            count += scored.sum()
            for name in series.keys() - {"observed"}:
                squares[name] += np.square(series[name] - series["observed"])[scored].sum()
            if not example and scored.any():
                example = {name: v[scored.sum(axis=1).argmax()] for name, v in series.items()}
                example["year"] = np.arange(scored.shape[1]) * self.facts["step_days"] / 365.25
        if not count:
            return Report()
        rmse = {name: float(np.sqrt(squares[name] / count)) for name in sorted(squares)}
        metrics = {"rmse": rmse["model"]} | {
            f"rmse_{k}": v for k, v in rmse.items() if k != "model"
        }
        return Report(metrics, {"scores": plots.scores(rmse, example, self.facts)})

    def _one_step_forecasts(self, record: Arrays) -> np.ndarray:
        cells, _, steps, _ = record["series"].shape
        held_out = steps - int(record["first_scored"])
        parts = []
        for window in reversed(range(-(-held_out // self.stride))):
            batch = self._scoring_windows(record, window * cells + np.arange(cells))
            forecast = self.forecaster(*self._tensors(batch["series"], batch["season"]))
            parts.append(forecast[:, -self.stride :, 0].cpu().numpy())
        return np.concatenate(parts, axis=1)[:, -held_out:]

    def _tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.as_tensor(a, device=self.forecaster.anomaly_scale.device) for a in arrays]

    def _cube(self, dataset: xr.Dataset) -> Cube:
        """The model's variables in a dataset, if it is the kind of data that the model knows."""
        if missing := [name for name in self.facts["variables"] if name not in dataset]:
            raise UserError(
                f"The input lacks {', '.join(missing)}. The model needs all of: "
                f"{', '.join(self.facts['variables'])}. Add or rename the variables."
            )
        cube = Cube(dataset, self.facts["variables"])
        for name, units in zip(cube.variables, self.facts["units"], strict=True):
            given = dataset[name].attrs.get("units")
            if units and given and given != units:
                raise UserError(f"{name!r} is in {given}, and the model knows {units}. Convert it.")
        step, known = cube.timeline.cadence.length, timedelta(days=self.facts["step_days"])
        if abs(step / known - 1) > 0.03:
            raise UserError(
                f"The input's steps are {describe_length(step)}, and the model's are "
                f"{describe_length(known)}. Resample the input."
            )
        if cube.timeline.length < self.context:
            raise UserError(
                f"The input has {cube.timeline.length} steps, fewer than the model's context. "
                f"Give at least {self.context}, and all the earlier years that you have."
            )
        return cube

    @torch.no_grad()
    def predict(self, dataset: xr.Dataset, horizon: int | str | None = None) -> xr.Dataset:
        """From the last step of the input on. The drivers are forecast along with the target."""
        cube = self._cube(dataset)
        steps = cube.timeline.steps_in(12 if horizon is None else horizon)
        seasons = cube_data.season_table(cube, steps)
        forecast = np.full((steps, *cube.space.values()), np.nan, np.float32)
        size = max(1, _TOKENS_A_FORECAST_BATCH // self.context)
        for tile in cube.tiles():
            shape = tuple(cube.shape(tile).values())
            flat = np.full((steps, int(np.prod(shape))), np.nan, np.float32)
            for cells, values in cube.read(tile, np.arange(flat.shape[1])):
                observed = np.flatnonzero(~np.isnan(values[..., 0]).all(axis=1))
                for rows in (
                    observed[first : first + size] for first in range(0, len(observed), size)
                ):
                    flat[:, cells[rows]] = self._forecast(values[rows], seasons, steps).T
            forecast[:, *tile.values()] = flat.reshape(steps, *shape)
        if np.isnan(forecast).all():
            raise UserError(f"Every value of {cube.variables[0]!r} is missing. Check the input.")
        return cube.forecast(cube.variables[0], forecast)

    def _forecast(self, values: np.ndarray, seasons: np.ndarray, steps: int) -> np.ndarray:
        padded = np.pad(values, [(0, 0), (0, steps), (0, 0)], constant_values=np.nan)
        recent = slice(-self.context - steps, None)
        series, season = self._tensors(
            with_normals(self.scales.standardize(padded), seasons)[:, :, recent],
            season_angles(seasons)[recent],
        )
        forecast = self.forecaster.roll_out(series, season.expand(len(series), -1, -1), steps)
        return self.scales.in_target_units(forecast[..., 0].cpu().numpy())

    def plot(self, dataset: xr.Dataset, prediction: xr.Dataset) -> Figure:
        from terratrain_tasks.vegetation import plots

        return plots.forecast(dataset, prediction, self.facts["variables"][0])

    @classmethod
    def synthesize(cls, path: Path, overrides: Sequence[str]) -> None:
        from terratrain_tasks.vegetation.synthetic import SyntheticCube, write_synthetic

        write_synthetic(path, validate(SyntheticCube, parse(SyntheticCube, split(overrides))))
