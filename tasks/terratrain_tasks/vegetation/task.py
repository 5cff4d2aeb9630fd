"""Vegetation forecasts with a GPT-2 on a data cube, after Kraemer et al."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from terratrain.config.overrides import from_overrides
from terratrain.data.region import crop
from terratrain.data.source import open_source
from terratrain.errors import UserError
from terratrain.task import Arrays, Batch, Descend, Plan, Report, SampleRandom, Stage, Task
from terratrain_tasks.vegetation import data as cube_data
from terratrain_tasks.vegetation import series, sizes
from terratrain_tasks.vegetation.blend import Blend
from terratrain_tasks.vegetation.familiar import Familiarity
from terratrain_tasks.vegetation.forecast import Forecast
from terratrain_tasks.vegetation.hindcast import Replay, chunks, new_places, replay
from terratrain_tasks.vegetation.model import LEVELS, Forecaster, channels_first
from terratrain_tasks.vegetation.scores import Scores, metrics, scored_leads
from terratrain_tasks.vegetation.settings import VegetationData, VegetationSettings
from terratrain_tasks.vegetation.source import Source
from terratrain_tasks.vegetation.weather import PREDICTED
from terratrain_tasks.vegetation.windows import Windows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BASE_LR, _MOMENTUM = 0.03, 0.85
_DRIVERS_SHARE = 0.2  # of the next step's loss
_SCORED_CELLS = 300


class Vegetation(Task):
    """Forecast any variable of a cube or of site series, with a GPT."""

    Settings = VegetationSettings
    demo_sweep = "gpt_scaling"
    demo_data = ("kind=scaling",)  # such short runs support no law on the default kind
    demo_overrides = (
        "sweep.sizes=[2k,4k,8k,16k,35k]",
        "sweep.budgets=4",
        "trainer.steps=400",
        "trainer.batch_size=32",
    )
    shares: Tensor
    levels: Tensor

    def __init__(self, settings: VegetationSettings, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts)
        self.scales = series.Scales(facts)
        sizes.settle(settings.model, facts)
        self.context, self.year = settings.model.context or 0, facts["year"]
        self._check_enough_data()
        drivers = facts["variables"][1:]
        longest_lead = max(min(2 * self.year, facts["train_steps"] // 4), 12)
        changes = np.array([name not in facts["static"] for name in drivers])
        shares = np.array([1 - _DRIVERS_SHARE, *(_DRIVERS_SHARE * changes / max(changes.sum(), 1))])
        self.windows = Windows(self.context, self.year, longest_lead, shares.astype(np.float32))
        self.forecaster = Forecaster(settings.model, drivers, self.scales, longest_lead)
        self.blend = Blend(scored_leads(longest_lead))
        self.register_buffer("shares", torch.tensor(self.windows.shares), persistent=False)
        self.register_buffer("levels", torch.tensor(LEVELS), persistent=False)
        self.held_out = set(facts["held_out"])
        self._calibrated_on: list[Replay] = []

    def _check_enough_data(self) -> None:
        facts = self.facts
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

    def describe(self) -> str:
        facts, (target, *drivers) = self.facts, self.facts["variables"]
        buffer = (
            f" A buffer of {facts['buffer_km']:.3g} km leaves {facts['buffer_share']:.0%} unused."
        )
        return (
            f"Target: {target}. Drivers: {', '.join(drivers) or 'none'}. Training on "
            f"{facts['rows']['train']:,} cells, and validating on "
            f"{facts['rows']['validation']:,} from {facts['first_held_out'][:10]} on."
        ) + buffer * (facts["buffer_share"] > 0)

    # Data

    @classmethod
    def plan(cls, data: VegetationData) -> Plan:
        return cube_data.plan(data)

    def samples(self, rows: np.ndarray, split: str) -> np.ndarray:
        if split == "train":
            return rows * -(-self.facts["train_steps"] // self.context)
        return rows * -(-(self.facts["steps"] - self.facts["train_steps"]) // self.windows.stride)

    def unpack(self, record: Arrays) -> Arrays:
        values = self.scales.standardize(record["values"])
        held_out = np.full(len(values), str(record.get("group")) in self.held_out)
        return (
            record | series.calendar(record["seasons"]) | {"values": values, "held_out": held_out}
        )

    def tokens_a_sample(self) -> int:
        return self.context

    def cut(self, record: Arrays, samples: np.ndarray, split: str, random: SampleRandom) -> Arrays:
        if split == "train":
            return self.windows.training(record, samples, random)
        return self.windows.validation(record, samples)

    # Training

    def loss(self, batch: Batch) -> Tensor:
        """The next step's squared error, in units of the anomalies' variance.

        The gradient also holds a later step's, and the quantiles' pinball loss at both. They stay
        out of the value, so that training, validation and the published loss measure one thing.
        """
        origins = self.forecaster(batch["values"], batch["outlook"])
        mean, offsets = self.forecaster.decode(origins, batch["ahead"], batch["leads"])
        mean, offsets, truth = map(channels_first, (mean, offsets, batch["truth"]))
        scale, shares, levels = (
            row[:, None, None, None]
            for row in (self.forecaster.anomaly_scale, self.shares, self.levels)
        )
        errors, weights = truth.nan_to_num() - mean, ~truth.isnan() * shares
        squares = ((errors / scale).square() * weights).sum(dim=(0, 3))
        misses = (errors[:1].detach() - offsets) / scale[0]
        pinball = ((misses * levels + (-misses).relu()).mean(0) * weights[0]).sum(dim=(1, 2))
        others = squares[:, 1:].sum(dim=1) + pinball
        total = squares[:, 0] + (others - others.detach())
        return total / weights[:, :, 0].sum(dim=(0, 2)).clamp(min=1e-6)

    def stages(self) -> list[Stage]:
        batch_size = self.settings.trainer.batch_size or max(sizes.TOKENS_A_STEP // self.context, 8)
        epoch = self.samples(self.facts["rows"]["train"], "train") / batch_size
        base_lr = _BASE_LR if self.settings.trainer.optimizer in (None, "muon") else _BASE_LR / 4
        lr = (self.settings.model.base_lr or base_lr) / self.forecaster.gain
        decay = sizes.default_weight_decay(epoch)
        parameters = sum(p.numel() for p in self.parameters())
        steps = sizes.default_steps(epoch, parameters, batch_size * self.context)
        update = Descend(
            self.forecaster, self.loss, lr, "muon", weight_decay=decay, momentum=_MOMENTUM
        )
        return [Stage([update], steps, batch_size, keep_best=True)]

    # Results

    def test_records(self, data: VegetationData) -> Iterable[Arrays]:
        """Scores the steps after the model's own data or, without any, its held-out years."""
        is_own = (
            isinstance(data.source, str)
            and Path(data.source).resolve() == Path(self.settings.data.source or "").resolve()
        )
        dataset = crop(open_source(data.source), data.region if is_own else None)
        known = Familiarity(self.facts, self.context, force=True)  # the scores tell the rest
        source = Source.for_model(dataset, self.settings.data, known)
        dates = np.array([date.isoformat() for date in source.timeline.dates()])
        later = dates > self.facts["last"]
        later = later if later.any() else dates >= self.facts["first_held_out"]
        first = max(int(later.argmax()), self.context)
        if not later.any() or first >= len(dates):
            raise UserError(
                f"There is nothing new to score. Give {self.context} steps of history, followed "
                f"by steps from {self.facts['first_held_out'][:10]} on."
            )
        recipe = cube_data.Recipe(source, data, first, 0, self.scales.logged)
        for tile in source.cube.tiles():
            for record in recipe.records(tile):
                yield {name: array for name, array in record.arrays.items() if name != "group"}
        known.check_values()

    def calibrate(self, records: Iterable[Arrays]) -> None:
        self._calibrated_on = list(map(self._replay, self._some_cells(records)))
        self.blend.fit(self._calibrated_on)

    def _replay(self, cells: Arrays) -> Replay:
        return replay(self.forecaster, cells, self.blend.leads, self.year)

    def _some_cells(self, records: Iterable[Arrays]) -> Iterator[Arrays]:
        """A run scores a few hundred cells on each side of the split, and `evaluate` all."""
        rows = self.facts["rows"]
        counts = {True: rows["validation"], False: rows.get("evaluation", rows["validation"])}
        shares = {side: _SCORED_CELLS / count for side, count in counts.items()}
        return chunks(records, shares, self.year)

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        scores, same_years = Scores(self.blend, self.scales), np.zeros(2)
        # Right after `calibrate`, these are its records, and their forecasts are at hand.
        at_hand, self._calibrated_on = self._calibrated_on, []
        for past in at_hand or map(self._replay, self._some_cells(records)):
            scores.add(past)
            if places := new_places(past.cells):
                scores.add_new_places(self._replay(places))
                same_years += self._loss_and_weight(places)
        if not scores.example:
            return Report()
        table = scores.table()
        published = {"val_loss_same_years": same_years[0] / same_years[1]} if same_years[1] else {}
        report = Report(metrics(table) | published, tables={"scores": table})
        if self.wants_figures:
            from terratrain_tasks.vegetation import maps, plots

            report.figures["scores"] = plots.scores(table, scores.example, self.facts)
            report.figures["maps"] = maps.split_and_skill(scores.skill_by_cell(), self.facts)
        return report

    @torch.no_grad()
    def _loss_and_weight(self, cells: Arrays) -> np.ndarray:
        count, steps, _ = cells["values"].shape
        samples = np.arange(count * -(-(steps - cells["first_scored"]) // self.windows.stride))
        sums = np.zeros(2)
        for some in np.array_split(samples, len(samples) * self.context // sizes.TOKENS_A_STEP + 1):
            arrays = self.windows.validation(cells, some)
            batch = {k: torch.as_tensor(v, device=self.shares.device) for k, v in arrays.items()}
            sums += [float((self.loss(batch) * batch["weight"]).sum()), arrays["weight"].sum()]
        return sums

    def input_columns(self) -> Sequence[str]:
        data = self.settings.data
        ingredients = ["ndvi", data.red or "red", data.nir or "nir", *filter(None, [data.quality])]
        return ["time", "site", "lat", "lon", *self.facts["variables"], *ingredients]

    def predict(
        self,
        dataset: xr.Dataset,
        horizon: int | str | None = None,
        *,
        weather: str | Path | xr.Dataset | None = PREDICTED,
        origin: str | None = None,
        region: Sequence[float] | None = None,
        force: bool = False,
    ) -> xr.Dataset:
        """From the input's last step, or its last up to the date `origin`."""
        period = None if origin is None else (0, str(origin).partition(".")[0])
        known = Familiarity(self.facts, self.context, force)
        source = Source.for_model(crop(dataset, region), self.settings.data, known, period)
        steps = source.timeline.steps_in(12 if horizon is None else horizon)
        known.check_horizon(steps)
        weather = PREDICTED if weather is None else weather
        forecast = Forecast(self.forecaster, self.blend, self.scales, source, steps, weather)
        return known.checked(forecast.dataset())

    def plot(self, dataset: xr.Dataset, prediction: xr.Dataset) -> Figure:
        from terratrain_tasks.vegetation import plots

        return plots.forecast(dataset, prediction, self.facts["variables"][0])

    @classmethod
    def synthesize(cls, path: Path, overrides: Sequence[str]) -> None:
        from terratrain_tasks.vegetation.synthetic import SyntheticCube, write_synthetic

        write_synthetic(path, from_overrides(SyntheticCube, overrides))
