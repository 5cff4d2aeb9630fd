"""A whole terratrain task: estimate `data.target` from `data.variables` at each place and time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import xarray as xr

from terratrain import UserError
from terratrain.data.cube import Cube, Tile
from terratrain.data.source import open_source
from terratrain.data.split import hexagon_level, hexagons
from terratrain.task import Batch, Descend, Plan, Record, Stage, Task


def records(cube: Cube, tile: Tile, level: int) -> Iterator[Record]:
    hexagon = hexagons(*cube.positions(tile), level)
    for cells, values in cube.read(tile, np.arange(len(hexagon))):
        for cell, series in zip(cells, values, strict=True):
            rows = series[np.isfinite(series).all(axis=1)]
            sums = {"x": rows.sum(0, float), "xx": np.square(rows, dtype=float).sum(0)}
            if len(rows):
                yield Record({"rows": rows}, group=str(hexagon[cell]), sums=sums)


class Regression(Task):
    """Estimate one variable from others with a small network."""

    @classmethod
    def plan(cls, data: Any) -> Plan:
        if not data.target or not data.variables:
            raise UserError("Set data.target=NAME and data.variables=[NAME,...].")
        cube = Cube(open_source(data.source), [data.target, *data.variables], data.period)
        level = hexagon_level(*cube.positions())
        return Plan([partial(records, cube, tile, level) for tile in cube.tiles()])

    def __init__(self, settings: Any, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts)
        x, xx = (np.divide(facts["sums"]["train"][k], facts["rows"]["train"]) for k in ("x", "xx"))
        self.mean = torch.nn.Buffer(torch.tensor(x).float())
        self.spread = torch.nn.Buffer(torch.tensor(np.sqrt(xx - x**2)).float())
        layers = torch.nn.Linear(len(x) - 1, 64), torch.nn.GELU(), torch.nn.Linear(64, 1)
        self.network = torch.nn.Sequential(*layers)

    def loss(self, batch: Batch) -> torch.Tensor:
        rows = (batch["rows"] - self.mean) / self.spread
        return (self.network(rows[:, 1:])[:, 0] - rows[:, 0]).square()

    def stages(self) -> list[Stage]:
        return [Stage([Descend(self.network, self.loss, lr=1e-2)], steps=500, batch_size=256)]

    def predict(self, dataset: xr.Dataset, horizon: int | str | None = None) -> xr.Dataset:
        drivers = dataset[self.settings.data.variables].to_dataarray().transpose(..., "variable")
        inputs = (self.mean.new_tensor(drivers.values) - self.mean[1:]) / self.spread[1:]
        estimate = self.network(inputs)[..., 0] * self.spread[0] + self.mean[0]
        like = drivers.isel(variable=0, drop=True)
        return like.copy(data=estimate.cpu().numpy()).to_dataset(name=self.settings.data.target)
