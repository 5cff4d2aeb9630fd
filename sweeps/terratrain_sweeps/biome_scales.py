"""`sweep biome_scales`: biomes at several wavelet levels and k, and the map that they agree on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from terratrain.config.overrides import flatten
from terratrain.errors import UserError
from terratrain.models.folder import Model
from terratrain.style import labelled
from terratrain.tracking.run import Run
from terratrain_sweeps.consensus import consensus, similarities
from terratrain_sweeps.plan import Overrides, combinations
from terratrain_sweeps.sweep import Analysis, Sweep, SweepSettings

_SPACE_LEVELS, _MORE_TIME_LEVELS, _KS = (0, 1, 2), (0, 2), [3, 4, 5]
_FEWEST_COARSE_CELLS = 32
_CONSENSUS = "maps/consensus.nc"
_CERTAIN = 0.2  # the share of members that may disagree


@dataclass
class ScaleSettings(SweepSettings):
    # Shown, but not ranked by: coarser levels and more classes flatter every such score.
    metric: Literal["variance_explained"] = "variance_explained"
    mode: Literal["max"] = "max"


class BiomeScales(Sweep):
    """Cluster biomes at several wavelet levels and k, and map their consensus."""

    Settings = ScaleSettings
    _ensemble: "_Ensemble | None" = None

    def grid(self) -> list[Overrides]:
        """Levels and k that the user neither sets nor varies get their usual ranges."""
        varied = flatten(self.settings.grid)
        if self.base.task != "biomes":
            raise UserError("This sweep is of the biomes task. Leave out task=.")
        if self.base.data.shards:
            raise UserError("Shards are of one level. Give data.source in place of data.shards.")
        if moved := sorted(varied.keys() & {"data.source", "data.region", "data.shards"}):
            raise UserError(f"A consensus needs one grid. Run a sweep for each {moved[0]}.")
        first = {key: values for key, values in combinations(varied)[0].items() if "data." in key}
        facts = self.trial(first | {"model.k": 1}).shards.facts
        cells = facts["rows"]["train"] * 4 ** facts["space_level"] * (min(facts["shape"]) > 1)
        coarsest = math.log(max(cells / _FEWEST_COARSE_CELLS, 1), 4)
        # A coefficient may span a season, and more would alias the annual cycle.
        slowest = max(facts["time_level"], math.log2(130 / facts["step_days"]))
        usual = {
            "data.space_level": [level for level in _SPACE_LEVELS if level <= coarsest],
            "data.time_level": [
                level
                for more in _MORE_TIME_LEVELS
                if (level := facts["time_level"] + more) <= slowest
            ],
            "model.k": _KS,
            "model.scan": [None],
        }
        grid = combinations({k: v for k, v in usual.items() if k not in self.given} | varied)
        if len(grid) < 2:
            raise UserError(
                "A consensus needs two maps. Add, for example, sweep.grid.model.k=[3,4]."
            )
        return grid

    def name_of(self, overrides: Overrides) -> str:
        return super().name_of({k: v for k, v in overrides.items() if k != "model.scan"})

    def _ensemble_of(self, runs: Sequence[Run]) -> "_Ensemble":
        self._ensemble = self._ensemble or _Ensemble(runs, self.base.data.source)
        return self._ensemble

    def rank(self, runs: Sequence[Run]) -> list[dict[str, Any]]:
        """The best map is the one most like all the others."""
        finished = [run for run in runs if run.exists and self.score(run) is not None]
        if not finished:
            return []
        return [
            {"overrides": run.spec["overrides"], "similarity": float(mean), "run_ids": [run.run_id]}
            for run, mean in self._ensemble_of(finished).by_likeness()
        ]

    def analyse(self, sweep: Run, runs: Sequence[Run]) -> Analysis:
        ensemble = self._ensemble_of(runs)
        model, maps = ensemble.consensus()
        uncertainty = maps["uncertainty"].to_numpy()[ensemble.valid]
        certain = float(np.average(uncertainty <= _CERTAIN + 1e-6, weights=ensemble.area))
        values = {
            "consensus": str(sweep.folder / _CONSENSUS),
            "mean_uncertainty": float(np.average(uncertainty, weights=ensemble.area)),
            "certain_fraction": certain,
        }
        summary = (
            f"Its map is the most like the others. On {certain:.0%} of the area, at least "
            f"{1 - _CERTAIN:.0%} of the {len(runs)} maps back the consensus, {values['consensus']}"
        )
        figures = {"consensus": model.task.plot(maps, maps), "similarity": ensemble.plot()}
        drawn = {name: one for name, one in figures.items() if one}
        files = {_CONSENSUS: bytes(maps.to_netcdf(engine="netcdf4"))}
        return Analysis(summary, values, drawn, files=files)


class _Ensemble:
    """The trials' maps of the first period, on the cells that all of them have."""

    def __init__(self, runs: Sequence[Run], source: str | None) -> None:
        self._runs, self._source, biomes = runs, source, []
        for run in runs:
            maps = Model(run.model_folder).predict(source, fitted=True)
            biomes.append(maps["biome"].to_numpy())
        self.valid = ~np.isnan(biomes).any(axis=0)
        if not self.valid.any():
            raise UserError("The trials' maps have no cell in common. Sweep over less of the data.")
        self.area = maps["area"].to_numpy()[self.valid]
        self._labels = np.array([one[self.valid] for one in biomes], np.int32)
        self._similarities = similarities(self._labels, self.area)
        self._likeness = (self._similarities.sum(axis=1) - 1) / max(len(runs) - 1, 1)

    def by_likeness(self) -> list[tuple[Run, float]]:
        return sorted(zip(self._runs, self._likeness, strict=True), key=lambda pair: -pair[1])

    def consensus(self) -> tuple[Model, xr.Dataset]:
        """In the biomes of the best trial, whose model describes them."""
        best = int(self._likeness.argmax())
        model = Model(self._runs[best].model_folder)
        maps = model.predict(self._source, fitted=True)[["biome", "area"]]
        biome, uncertainty = np.full((2, *self.valid.shape), np.nan, np.float32)
        biome[self.valid], uncertainty[self.valid] = consensus(
            self._labels, self._labels[best], self.area
        )
        maps["biome"] = maps["biome"].copy(data=biome)
        maps["uncertainty"] = maps["area"].copy(data=uncertainty)
        maps["uncertainty"].attrs.pop("standard_name", None)
        maps["uncertainty"].attrs |= {"long_name": "share of the maps that disagree", "units": "1"}
        title = f"The consensus of {len(self._runs)} maps of {maps.attrs['period']}"
        return model, maps.assign_attrs(title=title)

    def plot(self) -> Figure:
        figure = Figure(figsize=(9, 6), layout="constrained")
        axes, places = figure.subplots(), range(len(self._runs))
        figure.colorbar(axes.imshow(self._similarities, cmap="YlGnBu", aspect="auto"))
        names = [f"{run.name}  {number}" for number, run in enumerate(self._runs, 1)]
        axes.set_yticks(places, names, fontsize=7, parse_math=False)
        axes.set_xticks(places, [str(place + 1) for place in places], fontsize=7)
        title = labelled(
            "Normalised mutual information of the maps", self._runs[0].spec["synthetic"]
        )
        axes.set_title(title, fontsize=10)
        return figure
