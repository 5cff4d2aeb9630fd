"""`predict`: height, the probability of cover and the time of arrival, a tile at a time."""

import math
from datetime import timedelta
from itertools import pairwise

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from terratrain.console import say
from terratrain.data.output import Output
from terratrain.data.timeline import days_in
from terratrain.errors import UserError
from terratrain_tasks.dunes.cover import Cover, threat
from terratrain_tasks.dunes.field import Window, inner
from terratrain_tasks.dunes.model import Forecaster
from terratrain_tasks.dunes.origin import Origin
from terratrain_tasks.dunes.scene import slide
from terratrain_tasks.dunes.source import Source

TILE_SIDE = 2048
MOST_MAPS = 1000
_WIDEST_HALO = 1024
_USUAL_MAPS = 24  # at most, for a duration
_USUAL_VALUES = 2**28  # in a variable; beyond it, fewer maps are kept
_FINEST_TRAVEL = 2  # cells between two looks, so that no dune passes a cell unseen


class Forecast:
    def __init__(
        self,
        source: Source,
        model: Forecaster,
        curves: tuple[Cover, Cover],
        horizon: int | str,
        maps: int | None,
        history: int,
    ) -> None:
        self.source, self.model = source, model
        self.cover_curve, self.arrival_curve = curves
        last = len(source.days) - 1
        self.origins = [Origin(field, last, model, history) for field in source.fields()]
        shape = self.origins[0].field.shape
        self.leads = self._leads(horizon, maps, len(self.origins) * math.prod(shape))
        self.height, self.probability = (
            Output(*source.places, len(self.leads), *shape) for _ in range(2)
        )
        self.arrival, self.chance = (Output(*source.places, *shape) for _ in range(2))

    def _leads(self, horizon: int | str, maps: int | None, cells: int) -> np.ndarray:
        """In days. A step is the input's own, and a duration is cut into about such steps."""
        days = self.source.days
        step = (
            float(np.median(np.diff(days))) if len(days) > 1 else self.model.settings.interval or 1
        )
        is_steps = str(horizon).isdecimal()
        total = int(horizon) * step if is_steps else days_in(horizon)
        usual = int(horizon) if is_steps else min(max(round(total / step), 1), _USUAL_MAPS)
        if not 0 < total < 100 * 365.25 or not 1 <= (maps or usual) <= MOST_MAPS:
            raise UserError(
                f"The horizon cannot be {horizon!r}. Give 1 to {MOST_MAPS:,} steps of "
                f"{step:.3g} days, or a duration under a century, such as 90D, 6M or 1Y."
            )
        count = maps or min(usual, max(_USUAL_VALUES // cells, 1))
        if count < usual and not maps:
            say(f"The raster is large, so {count} of {usual} maps are kept. For more, add maps=N.")
        return total * np.arange(1, count + 1) / count

    def dataset(self) -> xr.Dataset:
        for place, origin in zip(np.ndindex(self.source.places), self.origins, strict=True):
            field = origin.field
            halo = -(-self.model.halo(field.cell, origin.drift, self.leads[-1]) // 8) * 8
            if halo > _WIDEST_HALO and max(field.shape) > 2 * TILE_SIDE:
                raise UserError(
                    f"So far ahead, each tile of this raster would need {halo:,} cells around it, "
                    f"and the limit is {_WIDEST_HALO:,}. Give a shorter horizon, coarser cells, or "
                    f"a part of at most {2 * TILE_SIDE:,} cells a side."
                )
            for tile, window in field.tiles(TILE_SIDE * (1 + (halo > _WIDEST_HALO)), halo):
                self._fill(place, origin, tile, window)
        return self._labelled()

    def _fill(self, place: tuple[int, ...], origin: Origin, tile: Window, window: Window) -> None:
        field, depth, own = origin.field, self.source.data.cover, inner(tile, window)
        here = tuple(slice(span.start, span.stop) for span in tile)
        sand, ground = origin.read(window)
        scene, speed = origin.scene(sand, window), self.model.speed(origin.drift, field.cell)
        # NaN where the last frame has no height, which every output then inherits.
        blank = sand[-1][own] * 0
        level = blank + np.broadcast_to(ground, sand.shape[1:])[own] + field.known_ground(tile)
        gaps, base = (scene.sand.new_tensor(one) for one in (blank, level / field.metres))
        seen = scene.sand.new_tensor(np.isfinite(sand[-1]))
        unseen_cover = 0 if all(scene.wraps) and seen.all() else origin.ground.covered_share()

        def with_unseen(probability: Tensor, days: float) -> np.ndarray:
            """Sand from where nobody surveyed is as likely as sand is anywhere in the field."""
            if unseen_cover:
                unseen = 1 - slide(seen, scene.drift * days, scene.wraps, fade=0)[own]
                probability = probability.maximum(unseen_cover * unseen)
            return probability.add_(gaps).cpu().numpy()

        between = math.ceil(np.abs(origin.drift).max() * self.leads[0] / _FINEST_TRAVEL) or 1
        days = np.linspace(0, self.leads[-1], between * len(self.leads) + 1)

        before = scene.sand[-1][own] / depth
        highest, arrival = before.clone(), torch.zeros_like(before)  # days bare until first cover
        worst = torch.zeros_like(before)
        looks = zip(pairwise(days), self.model.forecast(scene, days[1:]), strict=True)
        for look, ((then, now), frame) in enumerate(looks, 1):
            after = frame[own] / depth
            share = (1 - before).div_((after - before).clamp_(min=1e-9)).clamp_(0, 1)
            arrival.addcmul_(share, (1 - highest).sign_().clamp_(min=0), value=now - then)
            before, highest = after, torch.maximum(highest, after, out=highest)
            torch.maximum(worst, threat(after, now / days[-1]), out=worst)
            if look % between == 0:
                at = (*place, look // between - 1, *here)
                self.height[at] = torch.add(base, frame[own], alpha=1 / field.metres).cpu().numpy()
                probability = self.cover_curve.probability(after, now * speed)
                self.probability[at] = with_unseen(probability, now)
        is_covered = scene.sand[-1][own] > depth
        chance = self.arrival_curve.probability(worst, days[-1] * speed).masked_fill_(is_covered, 1)
        self.arrival[*place, *here] = (arrival.where(highest > 1, torch.nan) + gaps).cpu().numpy()
        self.chance[*place, *here] = with_unseen(chance, days[-1])

    def _labelled(self) -> xr.Dataset:
        source, given = self.source, self.source.height
        plane = (*source.others, source.y, source.x)
        stack = (*source.others, "time", source.y, source.x)
        cover = f"over {source.data.cover:g} m of sand"
        mapping = given.encoding.get("grid_mapping") or given.attrs.get("grid_mapping")
        described = {k: given.attrs[k] for k in ("units", "long_name") if k in given.attrs}
        variables = {
            source.name: (stack, self.height, described),
            "cover_probability": (stack, self.probability, _attrs(f"probability of {cover}", "1")),
            "arrival_probability": (
                plane,
                self.chance,
                _attrs(f"probability that {cover} reaches a building here", "1"),
            ),
            "arrival_time": (
                plane,
                self.arrival,
                _attrs(f"time from the last frame to {cover}", "days"),
            ),
        }
        coords = {
            name: coordinate.variable
            for name, coordinate in given.coords.items()
            if source.time not in coordinate.dims
        }
        last = given[source.time].values[source.frames[-1]]
        since = np.round(self.leads * 86400).astype("m8[s]")
        dates = last + (since if isinstance(last, np.datetime64) else since.astype(timedelta))
        coords["time"] = xr.Variable("time", dates, {"standard_name": "time", "axis": "T"})
        coords["forecast_reference_time"] = xr.Variable((), last)
        for name in ("time", "forecast_reference_time"):
            coords[name].encoding = {"dtype": "float64", "_FillValue": None}  # CF has no int64
        order = ["time" if dim == source.time else dim for dim in given.dims]
        encoding = {"grid_mapping": mapping} if mapping in coords else {}
        kept = {k: v for k, v in source.dataset.attrs.items() if k in ("boundary", "synthetic")}
        return xr.Dataset(
            {
                name: xr.Variable(dims, values.array(), attrs, encoding).transpose(
                    *(d for d in order if d in dims)
                )
                for name, (dims, values, attrs) in variables.items()
            },
            coords,
            kept | {"Conventions": "CF-1.8"},
        )


def _attrs(long_name: str, units: str) -> dict[str, str]:
    return {"long_name": long_name, "units": units}
