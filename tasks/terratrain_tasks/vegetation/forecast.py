"""Forecasts from a cube's last step, a band of cells at a time."""

import math
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from terratrain.data.output import Output
from terratrain.errors import UserError
from terratrain_tasks.layers.gpt import GPT
from terratrain_tasks.vegetation import series
from terratrain_tasks.vegetation.blend import Blend
from terratrain_tasks.vegetation.hindcast import Hindcast
from terratrain_tasks.vegetation.linear import Linear
from terratrain_tasks.vegetation.model import LEVELS, Forecaster
from terratrain_tasks.vegetation.series import DOUBTS, NORMALS, Scales, known_lead
from terratrain_tasks.vegetation.source import Source
from terratrain_tasks.vegetation.weather import CLIMATOLOGY, PREDICTED, Scenario

_STATES_A_BATCH, _STATES_ON_A_GPU = 2**19, 2**23  # few enough for a CPU's cache


class Forecast:
    def __init__(
        self,
        forecaster: Forecaster,
        blend: Blend,
        scales: Scales,
        source: Source,
        steps: int,
        weather: str | Path | xr.Dataset,
    ) -> None:
        self.forecaster, self.scales, self.source, self.steps = forecaster, scales, source, steps
        self.blend, self.year = blend, source.year
        named = isinstance(weather, str) and weather in (PREDICTED, CLIMATOLOGY)
        self.mode = str(weather) if named else "scenario"
        if self.mode != PREDICTED and len(source.series) == 1:
            raise UserError("This model has no drivers, so no weather can move it. Drop weather=.")
        self.scenario = None if named else Scenario(weather, source, steps)
        self.names = source.series if self.mode == PREDICTED else source.series[:1]
        self.seasons = source.seasons(series.steps_needed(self.year, steps))

    @torch.inference_mode()
    def dataset(self) -> xr.Dataset:
        cube, target = self.source.cube, self.names[0]
        shape = (self.steps, *cube.space.values())
        means, quantiles = [Output(*shape) for _ in self.names], Output(len(LEVELS), *shape)
        states = max(self.forecaster.context, self.steps) * self.forecaster.write.in_features
        states = max(states, len(self.seasons) * len(self.source.variables))
        most = _STATES_A_BATCH if self.forecaster.device.type == "cpu" else _STATES_ON_A_GPU
        size, count = max(1, most // states), 0
        for tile in cube.tiles():
            edges = tuple(cube.shape(tile).values())
            for cells, values in self.source.read(tile, np.arange(math.prod(edges))):
                count += len(cells)
                within = np.unravel_index(cells, edges) if edges else ()
                where = [part.start + i for part, i in zip(tile.values(), within, strict=True)]
                given = self.scenario.read(where) if self.scenario and len(cells) else None
                for first in range(0, len(cells), size):
                    rows = slice(first, first + size)
                    mean, levels = self._cells(values[rows], None if given is None else given[rows])
                    key = (..., *(index[rows] for index in where)) if where else (..., None)
                    quantiles[key] = self.scales.restore(levels).T
                    for variable, output in enumerate(means):
                        output[key] = self.scales.restore(mean[..., variable], variable).T
        if not count:
            raise UserError(f"Every value of {target!r} is missing. Check the input.")
        if self.scenario and not self.scenario.has_values:
            raise UserError(
                "The weather is missing at every cell and step of the forecast. Check it."
            )
        return self._labelled(means, quantiles)

    def _labelled(self, means: list[Output], quantiles: Output) -> xr.Dataset:
        target, labelled = self.names[0], self.source.labelled
        variables = {target: labelled(target, means[0].array())}
        variables[f"{target}_quantile"] = labelled(target, quantiles.array(), "quantile")
        for name, mean, logged in list(zip(self.names, means, self.scales.logged, strict=False))[
            1:
        ]:
            variables[name] = labelled(name, mean.array())
            variables[name].attrs |= (
                {"comment": "a geometric mean, below the mean"} if logged else {}
            )
        levels = xr.Variable(
            "quantile", list(LEVELS), {"long_name": "quantile level", "units": "1"}
        )
        levels.encoding["_FillValue"] = None
        dataset = self.source.cube.forecast(variables, self.steps).assign_coords(quantile=levels)
        about = "A scenario under given weather, not a forecast" if self.scenario else "A forecast"
        return dataset.assign_attrs(title=f"{about}: {target}", weather=self.mode)

    def _cells(self, past: np.ndarray, given: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Standardised means [cell, lead, variable] and quantiles [cell, lead, level]."""
        length, leads = past.shape[1], np.arange(1, self.steps + 1)
        values, context = self.scales.standardize(past), self.forecaster.context
        outlook = series.outlook(values, self.seasons, self.year, first=length - context)
        ahead = outlook[:, context - 1 + known_lead(leads, self.year)]
        history = self._tensor(values[:, -context:]), self._tensor(outlook[:, :context])
        mean, offsets = self.forecaster.decode(
            self.forecaster(*history, last=True),
            self._tensor(ahead[:, :, None]),
            self._tensor(leads[None]),
        )
        means = mean[:, :, 0].cpu().numpy()
        raw = Hindcast(leads, np.array([length - 1]), means[..., 0], offsets[:, :, 0].cpu().numpy())
        target = values[..., :1].copy()
        linear = Linear(target, series.outlook(target, self.seasons, self.year), self.year)
        found = self.blend(linear, raw)
        means[..., 0] = found.mean
        if self.mode != PREDICTED:
            usual = np.where(ahead[..., DOUBTS] < 1, ahead[..., NORMALS], np.nan)
            weather = usual if given is None else self.scales.standardize(given)
            means[..., 0] += self._effect(history, weather, ahead)
        return means, means[..., :1] + found.offsets

    def _effect(
        self, history: tuple[Tensor, Tensor], weather: np.ndarray, ahead: np.ndarray
    ) -> np.ndarray:
        """What this weather changes, against the weather that the network expects."""
        outlook = torch.cat([history[1], self._tensor(ahead)], dim=1)
        under, expected = (
            self._roll_out(torch.cat([history[0], self._tensor(coming)], dim=1), outlook)
            for coming in (weather, weather * np.nan)
        )
        return (under - expected)[..., 0].cpu().numpy()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.forecaster.device)

    def _roll_out(self, values: Tensor, outlook: Tensor) -> Tensor:
        """Fill in the target after the context, and any weather not given, a step at a time.

        It goes in stretches, each with a history that leaves it room in the position table.
        Their length is fixed, so a forecast does not depend on how far ahead one asks.
        """
        network, context = self.forecaster.network, self.forecaster.context
        stretch, one = max(1, context // 4), self._tensor(np.ones((1, 1), int))
        values[:, context:, 0] = torch.nan
        for first in range(context, values.shape[1], stretch):
            start = first - (context - stretch + 1)
            memory = network.new_memory(context) if type(network) is GPT else None
            for step in range(first, min(first + stretch, values.shape[1])):
                window = slice(step - 1 if memory and step > first else start, step)
                origin = self.forecaster(values[:, window], outlook[:, window], memory, last=True)
                mean = self.forecaster.decode(origin, outlook[:, None, step, None], one)[0][:, 0, 0]
                values[:, step] = torch.where(values[:, step].isnan(), mean, values[:, step])
        return values[:, context:]
