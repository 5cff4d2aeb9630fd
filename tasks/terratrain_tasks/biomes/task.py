"""Climate biomes by wavelet clustering, after DeSantis, with a test of their shifts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor, nn

from terratrain.config.overrides import from_overrides, validate
from terratrain.data.axes import find_coordinate
from terratrain.data.region import crop
from terratrain.data.source import open_source
from terratrain.errors import UserError
from terratrain.task import Arrays, Batch, Merit, Plan, Reduce, Report, Stage, Task
from terratrain_tasks.biomes import data as cube_data
from terratrain_tasks.biomes import maps as cf_maps
from terratrain_tasks.biomes import noise, scan
from terratrain_tasks.biomes.legend import Legend
from terratrain_tasks.biomes.model import KMeans
from terratrain_tasks.biomes.settings import BiomeData, BiomeSettings, PredictOptions
from terratrain_tasks.biomes.source import Source
from terratrain_tasks.biomes.survey import Survey, features, gather, on_cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PASSES, _BATCH_VALUES = 300, 2**19
_MOST_BIOMES = 2**24  # whose numbers a float32 still holds
_LEAST_AGREEMENT = 0.5
_GAP = -1  # in the stored maps


class Biomes(Task):
    """Cluster any climate variables into biomes, and test their shift against noise."""

    Settings = BiomeSettings
    demo_overrides = ("data.period=[1981,1990]", "data.compare_period=[1991,2000]")

    def __init__(self, settings: BiomeSettings, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts)
        model, self.cells = settings.model, facts["rows"]["train"]
        if model.network or model.options:
            raise UserError("Biomes come from k-means, not from a network. Drop model.network.")
        noise.check_blocks(model.block_years, facts["years"])
        self.candidates, self.features = scan.candidates(model, facts), features(facts)
        most = [max(eligible) for eligible, _ in self.candidates]
        if math.prod(most) > _MOST_BIOMES:
            raise UserError(
                f"Up to {math.prod(most):,} biomes could arise, and the limit is "
                f"{_MOST_BIOMES:,}. Give a lower model.k, or fewer data.variables."
            )
        widths = [len(years) for years in facts["year_of"]]
        self.problems = list(itertools.product(range(len(widths)), range(len(most))))
        self.kmeans = nn.ModuleList(
            KMeans(self._by_k(period, variable, model.starts, 1), widths[period], model.tolerance)
            for period, variable in self.problems
        )
        self.sample = nn.Buffer(torch.zeros(min(model.sample, self.cells), len(most), sum(widths)))
        self.sample_weight = nn.Buffer(torch.zeros(len(self.sample)))
        self.legend = Legend(most, facts)
        self.layers = cf_maps.of_a_run(facts)
        self.fitted = nn.Buffer(torch.zeros(len(self.layers), math.prod(facts["shape"])))
        self.null_shifts = nn.Buffer(
            torch.zeros(model.draws * (len(widths) - 1), dtype=torch.float64)
        )
        self.block_years = nn.Buffer(torch.zeros(()))

    def _by_k(self, period: int, variable: int, eligible: int, scored: int) -> dict[int, int]:
        """An amount of effort for each k. That of k = 1 gives the total variance."""
        may_win, only_scored = self.candidates[variable]
        efforts = dict.fromkeys(only_scored * (period == 0), scored) | dict.fromkeys(
            may_win, eligible
        )
        return dict(sorted((efforts | {1: 1}).items()))

    def _each(self) -> Iterator[tuple[int, int, KMeans]]:
        """The period, the variable and the k-means of each clustering."""
        for (period, variable), kmeans in zip(self.problems, self.kmeans, strict=True):
            assert isinstance(kmeans, KMeans)
            yield period, variable, kmeans

    def describe(self) -> str:
        facts = self.facts
        variables = ", ".join(
            f"{name} (k = {ks[0]}{f' to {ks[-1]}' * (len(ks) > 1)})"
            for name, (ks, _) in zip(facts["variables"], self.candidates, strict=True)
        )
        return (
            f"Clustering {variables} in {' and '.join(facts['periods'])}: {self.cells:,} coarse "
            f"cells, at level {facts['space_level']} in space and {facts['time_level']} in time."
        ) + " No Koppen classes." * (not facts["koppen"])

    @classmethod
    def plan(cls, data: BiomeData) -> Plan:
        return cube_data.plan(data)

    # Training

    def stages(self) -> list[Stage]:
        batch_size = max(64, _BATCH_VALUES // self.sample[0].numel())
        start = Reduce(self._sampled, self._start, settled=self._loss_once_started)
        lloyd = Reduce(self._sums, self._move, settled=self._loss_once_still)
        return [Stage([start], 1, batch_size, "starts"), Stage([lloyd], _MOST_PASSES, batch_size)]

    def _sampled(self, batch: Batch) -> dict[str, Tensor]:
        """Each cell of the sample has its own row, so any workers sum to the same."""
        drawn = batch["rank"] < len(self.sample)
        rows = (batch["rank"][drawn],)
        return {
            "series": torch.zeros_like(self.sample).index_put_(rows, batch["series"][drawn]),
            "weight": torch.zeros_like(self.sample_weight).index_put_(rows, batch["weight"][drawn]),
        }

    def _start(self, totals: dict[str, Tensor]) -> Tensor:
        self.sample.copy_(totals["series"])
        self.sample_weight.copy_(totals["weight"])
        (sample, weight), tries = self._sample(), self.settings.model.tries
        for period, variable, kmeans in self._each():
            efforts = self._by_k(period, variable, tries, -(-tries // 4))
            points = sample[:, variable, self.features[period]]
            kmeans.start(points, weight, efforts, self.settings.seed)
        return self._loss()

    def _sums(self, batch: Batch) -> dict[str, Tensor]:
        return {
            f"{period} {variable} {name}": value
            for period, variable, kmeans in self._each()
            for name, value in kmeans.statistics(
                batch["series"][:, variable, self.features[period]], batch["weight"]
            ).items()
        }

    def _move(self, totals: dict[str, Tensor]) -> Tensor:
        for period, variable, kmeans in self._each():
            prefix = f"{period} {variable} "
            own = {k.removeprefix(prefix): v for k, v in totals.items() if k.startswith(prefix)}
            kmeans.move(own, self.sample[:, variable, self.features[period]])
        return self._loss()

    def _loss(self) -> Tensor:
        return torch.stack([kmeans.loss() for *_, kmeans in self._each()]).mean()

    def _loss_once_started(self) -> Tensor | None:
        return self._loss() if self.sample_weight.any() else None

    def _loss_once_still(self) -> Tensor | None:
        return None if any(kmeans.is_moving.any() for *_, kmeans in self._each()) else self._loss()

    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        return self.sample.cpu().numpy(), self.sample_weight.cpu().numpy()

    # Results

    def _scan(self) -> pd.DataFrame:
        (sample, weight), tables = self._sample(), {}
        for period, variable, kmeans in self._each():
            if period == 0:
                may_win, only_scored = self.candidates[variable]
                points = sample[:, variable, self.features[0]]
                table = scan.scores(kmeans, may_win + only_scored, points, weight, self.cells)
                table["chosen"] = table.index == scan.choose(table, may_win)
                tables[self.facts["variables"][variable]] = table
        return pd.concat(tables, names=["variable"]).reset_index()

    def calibrate(self, records: Iterable[Arrays]) -> None:
        """Choose k, label every cell, and hold the shift against noise."""
        self.legend.chosen.copy_(torch.tensor(self._scan().query("chosen")["k"].tolist()))
        centroids: list[list[np.ndarray]] = [[] for _ in self.features]
        for period, variable, kmeans in self._each():
            centroids[period].append(kmeans.best(self.legend.k[variable])[0])
        survey = Survey(centroids, *self._sample(), self.settings, self.facts)
        coarse, cells = gather(records, survey.take)
        valid = cells["parent"] >= 0
        area = np.bincount(cells["parent"][valid], cells["area"][valid], self.cells)
        self.legend.fit(coarse["classes"][:, 0], coarse["climate"][:, 0], coarse["weight"])
        maps = on_cells(survey.layers(coarse, area, self.legend), cells, self.facts)
        valid_maps = {name: one[valid] for name, one in maps.items()}
        self.legend.remember(valid_maps, cells["normals"][valid], cells["area"][valid])
        for row, name in zip(self.fitted, self.layers, strict=True):
            row.copy_(torch.as_tensor(np.nan_to_num(maps[name], nan=_GAP)))
        if len(self.null_shifts):
            shifts = [np.average(moved, weights=area) for moved in coarse["redealt"].T]
            self.null_shifts.copy_(torch.tensor(shifts))
            self.block_years.fill_(survey.block_years)

    def _fitted_maps(self) -> Arrays:
        stored = self.fitted.cpu().numpy()
        return dict(zip(self.layers, np.where(stored == _GAP, np.nan, stored), strict=True))

    def _known(self) -> np.ndarray:
        """The biomes of the first period."""
        rows = [self.layers.index(name) for name in ("biome", "fixed_biome")]
        known = self.fitted[rows].unique().cpu().numpy()
        if not known.any():
            raise UserError("This model's run stopped before its end. Resume it first.")
        return known

    def _classified(self, records: Iterable[Arrays]) -> tuple[Arrays, Arrays]:
        known = self._known()
        layers, cells = gather(
            records, lambda one: self.legend.classify(one["climate"][:, 0], known)
        )
        return on_cells(layers, cells, self.facts), cells

    def merit(self, metrics: dict[str, float]) -> Merit:
        """More classes always explain more, so only maps of the same k compare."""
        classes = {name: k for name, k in metrics.items() if name.startswith("k_")}
        return Merit("variance_explained", "max", classes)

    def test_records(self, data: BiomeData) -> Iterable[Arrays]:
        is_own = str(Path(str(data.source)).absolute()) == self.settings.data.source
        dataset = crop(open_source(data.source), data.region if is_own else None)
        return cube_data.other_records(Source.like(self.facts, dataset, None), data, self.facts)

    def evaluate(self, records: Iterable[Arrays]) -> Report:
        from terratrain_tasks.biomes.report import Reporter

        records = iter(records)
        if "series" not in (first := next(records)):  # other data, and not the run's own
            maps, cells = self._classified(itertools.chain([first], records))
            return Reporter(maps, cells, self.legend, self.facts).of_any_data()
        cells, table = gather(records, lambda record: {})[1], self._scan()
        reporter = Reporter(self._fitted_maps(), cells, self.legend, self.facts)
        report = reporter.of_a_run(table, self.null_shifts.cpu().numpy())
        report.metrics["converged"] = float(self._loss_once_still() is not None)
        if len(self.null_shifts):
            report.metrics["block_years"] = float(self.block_years)
        if (agreement := report.metrics["climatology_agreement"]) < _LEAST_AGREEMENT:
            report.failure = (
                f"Its maps hold, but climatologies reproduce only {agreement:.0%} of them, so it "
                "cannot classify other data. Train on values rather than anomalies."
            )
        return report

    def predict(
        self,
        dataset: xr.Dataset,
        horizon: int | str | None = None,
        *,
        period: Sequence[int | str] | None = None,
        region: Sequence[float] | None = None,
        space_level: int | None = None,
        fitted: bool = False,
    ) -> xr.Dataset:
        """The biomes of the input's climatology or, if `fitted`, all of the run's own maps."""
        if horizon is not None:
            raise UserError("Biomes have no horizon. To choose the years, add period=[FIRST,LAST].")
        given = {"period": period, "space_level": space_level, "fitted": fitted}
        options, data = validate(PredictOptions, given), self.settings.data
        dataset = crop(dataset, data.region if options.fitted else region)
        source = Source.like(self.facts, dataset, data.period if options.fitted else options.period)
        grid, years = source.grid, source.periods[0]
        if not options.fitted:
            records = cube_data.other_records(source, data, self.facts, options.space_level)
            maps, periods = self._classified(records)[0], [years.label]
        elif grid.is_like(self.facts):
            maps, periods = self._fitted_maps() | {"area": grid.area.ravel()}, self.facts["periods"]
        else:
            raise UserError("The fitted maps are on the training grid. Give the training data.")
        found = cf_maps.dataset(maps, years.cube, grid, self.legend, self.facts, self._known())
        return found.assign_attrs(zip(("period", "compare_period"), periods, strict=False))

    def tables(self, prediction: xr.Dataset) -> dict[str, pd.DataFrame]:
        from terratrain_tasks.biomes.report import biome_table

        cells = prediction["biome"].to_series().value_counts().sort_index()
        table = biome_table(self.legend, self.facts, cells.index.astype(int).tolist())
        table.insert(1, "cells", cells.to_numpy())
        return {"biomes": table}

    def figures(self, dataset: xr.Dataset, prediction: xr.Dataset) -> dict[str, Figure]:
        return {"map": self.plot(dataset, prediction)}

    def plot(self, dataset: xr.Dataset, prediction: xr.Dataset) -> Figure:
        from terratrain_tasks.biomes.canvas import Canvas
        from terratrain_tasks.biomes.plots import Plots

        beside = next((name for name in ("uncertainty", "novel") if name in prediction), "")
        positions = [find_coordinate(prediction, kind) for kind in ("latitude", "longitude")]
        lat, lon = xr.broadcast(*(axis for axis in positions if axis is not None))
        maps = {
            name: prediction[name].transpose(..., *lat.dims).to_numpy().ravel()
            for name in filter(None, ["biome", beside])
        }
        canvas = Canvas(np.atleast_2d(lat), np.atleast_2d(lon), ~np.isnan(maps["biome"]))
        facts = self.facts | {"synthetic": "synthetic" in prediction.attrs}
        title = prediction.attrs.get("title", f"Biomes of {prediction.attrs['period']}")
        return Plots(canvas, maps, self.legend, facts).biomes(title, beside)

    @classmethod
    def synthesize(cls, path: Path, overrides: Sequence[str]) -> None:
        from terratrain_tasks.biomes.synthetic import SyntheticClimate, write_synthetic

        write_synthetic(path, from_overrides(SyntheticClimate, overrides))
