"""A year's warning of moving dunes, from past height maps alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray as xr

from terratrain.config.overrides import from_overrides, validate
from terratrain.data.timeline import days_in
from terratrain.errors import UserError
from terratrain.task import Arrays, Merit, Plan, Report, SampleRandom, Stage, Task
from terratrain_tasks.dunes import data as dune_data
from terratrain_tasks.dunes.automaton import Automaton
from terratrain_tasks.dunes.cover import Cover
from terratrain_tasks.dunes.flow import Flow
from terratrain_tasks.dunes.forecast import Forecast
from terratrain_tasks.dunes.gan import GAN
from terratrain_tasks.dunes.scores import Scores, metrics
from terratrain_tasks.dunes.settings import DuneData, DuneSettings, PredictOptions
from terratrain_tasks.dunes.source import Source, all_sources, open_heights

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MODELS = {"flow": Flow, "gan": GAN, "automaton": Automaton}
_VALIDATION_SAMPLES = 128
_SCORED_RECORDS = 8  # in a run; `terratrain evaluate` scores all


class Dunes(Task):
    """Forecast where sand dunes will be, and which buildings and roads they will cover."""

    Settings = DuneSettings
    scoring_keys = ("horizon", "origins", "first_origin", "cover", "ground", "frame_days", "rerun")
    demo_overrides = ("trainer.steps=300",)

    def __init__(self, settings: DuneSettings, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts)
        if not days_in(settings.data.horizon):
            raise UserError(f"data.horizon cannot be {settings.data.horizon!r}. Write 90D or 1Y.")
        if settings.model.network and settings.model.kind != "flow":
            raise UserError("model.network replaces the U-Net of model=flow. Drop one of the two.")
        self.model = _MODELS[settings.model.kind](settings.model, facts)
        self.cover, self.arrival = Cover(), Cover()
        self._calibrated_on: Scores | None = None

    def describe(self) -> str:
        count, model = self.facts["sequences"], self.settings.model
        held_out = (
            "A strip of the one sequence is" if count == 1 else f"Some of {count} sequences are"
        )
        interval = f", at an interval of {model.interval:.4g} days" if model.interval else ""
        return f"Model: {model.kind} of width {model.width}{interval}. {held_out} held out."

    # Data

    @classmethod
    def plan(cls, data: DuneData) -> Plan:
        return dune_data.plan(data)

    def samples(self, rows: np.ndarray, split: str) -> np.ndarray:
        share = 1 if split == "train" else min(_VALIDATION_SAMPLES / self.facts["rows"][split], 1)
        return np.ceil(rows * share).astype(int)

    def unpack(self, record: Arrays) -> Arrays:
        return dune_data.unpack(record)

    def cut(self, record: Arrays, samples: np.ndarray, split: str, random: SampleRandom) -> Arrays:
        rows = len(record["anchors"])
        anchors = samples * rows // self.samples(np.array(rows), split)
        cuts = [
            self.model.cut(
                dune_data.Clip.at(record, anchor, draws[:2]), draws[2:], split == "train"
            )
            for anchor, draws in zip(anchors, random.uniform(2 + self.model.draws), strict=True)
        ]
        return {name: np.stack([one[name] for one in cuts]) for name in cuts[0]}

    def stages(self) -> list[Stage]:
        return self.model.stages()

    # Results

    def test_records(self, data: DuneData) -> Iterable[Arrays]:
        for source in all_sources(data):
            dune_data.check_frames(source)
            for field in source.fields():
                yield from (record.arrays for record in dune_data.records(field, field.whole))

    def _hindcasts(self, records: Iterable[Arrays], most: float = np.inf) -> Scores:
        scores = Scores(self.model, self.settings.data)
        for count, record in enumerate(records, 1):
            scores.add(record)
            if count >= most and scores.film:
                break
        return scores

    def merit(self, metrics: dict[str, float]) -> Merit:
        """Each kind of model has a loss of its own. Persistence errs alike on like forecasts."""
        cases = ("horizon_days", "rmse_persistence")
        return Merit("rmse", conditions={name: f"{metrics.get(name, 0):.4g}" for name in cases})

    def calibrate(self, records: Iterable[Arrays]) -> None:
        scores = self._calibrated_on = self._hindcasts(records, _SCORED_RECORDS)
        self.cover.fit(scores.cover)
        self.arrival.fit(scores.arrival)

    @torch.no_grad()
    def evaluate(self, records: Iterable[Arrays]) -> Report:
        from terratrain_tasks.dunes import plots

        scores, self._calibrated_on = self._calibrated_on or self._hindcasts(records), None
        if not scores.film or not scores.cover.counts.sum():
            return Report()
        table, synthetic = scores.table(), self.facts["synthetic"]
        reliability = self.cover.reliability(scores.cover)
        calibration = {"calibration_error": np.abs(reliability[:, 0] - reliability[:, 1]).max()}
        return Report(
            metrics(table) | calibration,
            {"scores": plots.scores(table, reliability, synthetic)},
            {"scores": table},
            {"forecast": plots.animation(scores.film, synthetic)},
        )

    def open(self, source: Any) -> xr.Dataset:
        return open_heights(source, self.settings.data)

    @torch.inference_mode()
    def predict(
        self,
        dataset: xr.Dataset,
        horizon: int | str | None = None,
        *,
        assets: str | Path | dict[str, Any] | None = None,
        maps: int | str | None = None,
        history: int | str | None = None,
        cover: float | str | None = None,
        ground: str | None = None,
        frame_days: float | str | None = None,
    ) -> xr.Dataset:
        """From the input's last frame. `assets` is a GeoJSON of buildings and roads."""
        given = {
            "maps": maps,
            "history": history,
            "cover": cover,
            "ground": ground,
            "frame_days": frame_days,
        }
        options = validate(PredictOptions, {k: v for k, v in given.items() if v is not None})
        changes = {k: v for k in ("cover", "ground", "frame_days") if (v := getattr(options, k))}
        source = Source(dataset, replace(self.settings.data, period=None, **changes))
        if options.history and not isinstance(self.model, Flow):
            raise UserError(f"This model reads exactly {self.model.history} frames. Drop history=.")
        if assets is not None:
            from terratrain_tasks.dunes.risk import Assets

            shapes = Assets(assets, source.height)
        prediction = Forecast(
            source,
            self.model,
            (self.cover, self.arrival),
            self.settings.data.horizon if horizon is None else horizon,
            options.maps,
            options.history or self.model.history,
        ).dataset()
        return prediction if assets is None else shapes.at_risk(prediction)

    def tables(self, prediction: xr.Dataset) -> dict[str, pd.DataFrame]:
        if "asset_name" not in prediction:
            return {}
        from terratrain_tasks.dunes.risk import warnings_table

        return {"risk": warnings_table(prediction)}

    def figures(self, dataset: xr.Dataset, prediction: xr.Dataset) -> dict[str, Figure]:
        return {"map": self.plot(dataset, prediction)} if "asset_name" in prediction else {}

    def plot(self, dataset: xr.Dataset, prediction: xr.Dataset) -> Figure:
        from terratrain_tasks.dunes import plots

        return plots.forecast(prediction, self.settings.data.target or "height")

    @classmethod
    def synthesize(cls, path: Path, overrides: Sequence[str]) -> None:
        from terratrain_tasks.dunes.synthetic import SyntheticDunes, write_synthetic

        write_synthetic(path, from_overrides(SyntheticDunes, overrides))
