"""The default model. It watches the dunes from a frame that faces downwind and moves with them.

There every wind looks the same, and time is the distance travelled. One pass of a U-Net gives a
few maps, which weigh into the field at any lead. The result is rescaled to hold the sand that each
neighbourhood began with, and carried to where the drift has taken it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn import functional

from terratrain.errors import UserError
from terratrain.models.network import build_network
from terratrain.task import Arrays, Batch, Descend, Stage
from terratrain_tasks.dunes import unet
from terratrain_tasks.dunes.conserve import Conserver
from terratrain_tasks.dunes.data import Clip
from terratrain_tasks.dunes.model import Forecaster, cannot_supply, masked_mean
from terratrain_tasks.dunes.scene import Scene, Wraps, box_mean, resample, slide
from terratrain_tasks.dunes.settings import DuneModel

# Distances are in the model's cells. The network's input has cells of twice that size.
_SPACING = 1.1  # of travel between frames, below which a wider spacing shows more
_MEMORY = 6  # of travel, over which an older frame loses its weight
_GRAIN_MEMORY = 0.4  # of travel, over which the finest relief is forgotten
_REACH = (6, 22)  # of travel in one pass: as far as the training data goes, within these
_MOST_PASSES = 100
_MARGIN, _SIGHT = 20, 112  # around a field, and all that the network can see
_NEIGHBOURHOOD = 128
_CROP, _RIM = np.array([96, 160]), (8, 16)
_LEADS, _MAPS = 3, 4
_UNEVEN_SHARE = 0.25
# Ranges in training of size, width across the wind, shear and height; deviations of the drift.
_DISTORTIONS, _DRIFT_ERRORS = np.array([0.2, 0.25, 0.2, 0.1]), np.array([0.03, 0.015])
_LANE_SPEED, _LANE_WAVELENGTHS = 0.15, (50, 200)  # at most so much faster than the drift


class Flow(Forecaster):
    cell_slack = 4
    draws = 10 + 17 + _LEADS  # for the view, the longest history, and the leads

    def __init__(self, settings: DuneModel, facts: dict[str, Any]) -> None:
        super().__init__(settings, facts)
        sums = facts["sums"]["train"]
        travel = sums["travel"] / sums["records"] / self.cell
        self.reach = settings.reach = settings.reach or float(np.clip(travel, *_REACH))
        settings.width = settings.width or 16
        for days in map(np.array, facts["days"]):
            if len(days) <= self.history:
                raise UserError(
                    f"The data has {len(days)} frames, and training needs {self.history + 1}. "
                    f"Add frames, or set model.history={len(days) - 1}."
                )
            if settings.interval:
                if days[-1] <= settings.interval * (self.history - 1):
                    raise cannot_supply(settings.interval, self.history + 1, days)
                self.frames_to_read(days[:-1], self.history)
        sizes = {"inputs": 4, "outputs": _MAPS, "width": settings.width}
        self.network = build_network(settings, unet.UNet, **sizes)

    def frames_to_read(self, days: np.ndarray, count: int, speed: float = math.inf) -> np.ndarray:
        frames = super().frames_to_read(days, count)
        if self.settings.interval:
            return frames
        stride = min(self._stride(days, speed), (len(days) - 1) // (count - 1))
        return frames[-1] - stride * np.arange(count)[::-1]

    def _stride(self, days: np.ndarray, speed: float) -> int:
        step = float(np.median(np.diff(days)))
        return max(round((self.settings.interval or _SPACING / (speed + 1e-9)) / step), 1)

    def _axes(self, drift: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """A step across the wind and a step down it, as columns, in the field's cells."""
        angle = math.atan2(*(drift * cell))
        cos, sin = math.cos(angle), math.sin(angle)
        return np.array([[cos, sin], [-sin, cos]]) * self.cell / cell[:, None]

    def maps(self, inputs: Tensor) -> Tensor:
        """The first is the field without its noise, and the others are how it changes."""
        changes = self.network(inputs).float() / 2
        return torch.cat([changes[:, :1] + inputs[:, 1:2], changes[:, 1:]], dim=1)

    # Training

    def cut(self, clip: Clip, draws: np.ndarray, training: bool) -> Arrays:
        record = clip.record
        days, track, cell = record["days"], record["track"], record["cell"]
        frames = self._drawn_history(clip, draws[10:], training)
        now, first = frames[-1], min(frames[0], frames[-1] - 1)
        drift = (track[now] - track[first]) / (days[now] - days[first])
        # A field has few dunes, which the network would learn by heart if they kept their shapes.
        larger, wider, shear, taller = training * _DISTORTIONS * (2 * draws[:4] - 1)
        faster, turned = training * _DRIFT_ERRORS * ndtri(draws[4:6].clip(1e-3, 1 - 1e-3))
        drift = drift * math.exp(faster) + turned * drift[::-1] * (1, -1)
        size, across = math.exp(larger), math.copysign(math.exp(wider), draws[6] - 0.5)
        axes = size * self._axes(drift, cell) @ [[across, 0], [shear, 1]]
        since = days - days[now]
        travel = since * self.speed(drift, cell) / size
        later = max(np.searchsorted(travel, self.reach, "right") - now - 1, 1)
        targets = now + 1 + (draws[-_LEADS:] * later).astype(int)

        starts = clip.place - axes @ (_CROP / 2) + since[:, None] * drift
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * _CROP @ axes.T
        ends = starts[[frames[0], targets.max()], None] + corners
        corner = np.floor(ends.min(axis=(0, 1))).astype(int) - 8
        extent = np.ceil(ends.max(axis=(0, 1))).astype(int) + 8 - corner
        # Lanes of made-up speeds, which no shape betrays, teach it to watch the dunes move.
        wavelength = np.interp(draws[7], (0, 1), _LANE_WAVELENGTHS)
        lanes = np.sin(2 * np.pi * (np.arange(_CROP[0]) / wavelength + draws[8]))
        lag = training * _LANE_SPEED * draws[9] * np.outer(since, lanes)[..., None] * drift
        starts, closed = (starts - corner)[:, None] + lag, (False, False)
        scale = math.exp(taller - larger)
        history, truth = (
            scale * clip.patch("sand", at, corner, extent) for at in (frames, targets)
        )
        known = clip.patch("scored", targets, corner, extent)
        both = torch.from_numpy(np.stack([truth, known], axis=1).astype(np.float32))
        truth, scored = resample(both, axes, starts[targets], tuple(_CROP), closed).unbind(1)
        sand = torch.from_numpy(history.astype(np.float32))
        inputs = _summary(sand, travel[frames], axes, starts[frames, ::2], tuple(_CROP), closed)
        inside = _without_rim(scored).numpy() > 0.99
        return {
            "inputs": inputs.numpy(),
            "truth": _without_rim(truth).numpy(),
            "scored": inside,
            "mix": _mix(travel[targets]),
            "weight": inside.mean(),
        }

    def _drawn_history(self, clip: Clip, draws: np.ndarray, training: bool) -> np.ndarray:
        """Mostly at the usual spacing. Uneven and repeated frames stand for other dune speeds."""
        days, track = clip.record["days"], clip.record["track"]
        speed, gaps = self.speed(track[-1] / days[-1], clip.record["cell"]), self.history - 1
        most = (len(days) - 2) // gaps
        stride = min(self._stride(days, speed), most if self.settings.interval else most // 2 or 1)
        strides = np.full(gaps, stride)
        if training and not self.settings.interval and draws[0] < _UNEVEN_SHARE:
            strides = (draws[1 : 1 + gaps] * min(5 * stride, most + 1)).astype(int)
        back = np.append(strides[::-1].cumsum()[::-1], 0)
        earliest = max(back[0], 1)
        return earliest + (clip.frame - earliest) % (len(days) - 1 - earliest) - back

    def loss(self, batch: Batch) -> Tensor:
        """Squared metres. Below the ground a forecast is cut off, so there it costs little."""
        maps = _without_rim(unet.doubled(self.maps(batch["inputs"])))
        with torch.autocast(maps.device.type, enabled=False):
            sand = (batch["mix"] @ maps.flatten(2)).view_as(batch["truth"])
        sand = torch.where(batch["truth"] > 0.05, sand, functional.relu(sand))
        return masked_mean((sand - batch["truth"]).square(), batch)

    def stages(self) -> list[Stage]:
        update = Descend(self.network, self.loss, 6e-3, "muon", weight_decay=0.2)
        return [Stage([update], 6000, 8)]

    # Forecasting

    def halo(self, cell: np.ndarray, drift: np.ndarray, days: float) -> int:
        travel = self.speed(drift, cell) * days
        a_pass = _SIGHT * 1.5 + 4 * _MEMORY + 2 * _NEIGHBOURHOOD
        return math.ceil(
            (travel + a_pass * max(math.ceil(travel / self.reach), 1)) * self.cell / cell.min()
        )

    def forecast(self, scene: Scene, leads: np.ndarray) -> Iterator[Tensor]:
        speed = self.speed(scene.drift, scene.cell)
        if speed * leads[-1] > _MOST_PASSES * self.reach:
            most = _MOST_PASSES * self.reach / speed
            raise UserError(f"These dunes can be forecast {most:,.0f} days ahead. Ask for less.")
        while len(leads):
            maps = self._maps_on_field(scene)
            spacing = _NEIGHBOURHOOD * self.cell / scene.cell
            conserver, end = Conserver(scene, spacing), self.reach / (speed + 1e-12)
            yield from (self._at(lead, maps, scene, conserver) for lead in leads[leads <= end])
            if len(leads := leads[leads > end] - end):
                days = np.arange(1 - self.history, 1) * min(_SPACING / speed, end / self.history)
                sand = torch.stack([self._at(end + day, maps, scene, conserver) for day in days])
                scene = replace(scene, sand=sand, days=days)

    def _maps_on_field(self, scene: Scene) -> Tensor:
        """The network's grid is laid from the field's corner, so that every tile sees the same."""
        axes, shape = self._axes(scene.drift, scene.cell), scene.sand.shape[1:]
        to_wind, step = np.linalg.inv(axes), 2 * unet.MULTIPLE
        corners = (scene.corner + np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * shape) @ to_wind.T
        margin = np.clip(max(scene.extent) // 16, _MARGIN, _SIGHT)  # ample where there are tiles
        low = np.round((corners.min(axis=0) - margin) / step).astype(int) * step
        high = np.round((corners.max(axis=0) + margin) / step).astype(int) * step
        starts = axes @ low - scene.corner + scene.days[:, None] * scene.drift
        travel = scene.days * self.speed(scene.drift, scene.cell)
        inputs = _summary(scene.sand, travel, axes, starts, tuple(high - low), scene.wraps)
        start = (to_wind @ scene.corner - low - 0.5) / 2
        # Left and right of the wind are alike, so a mirror gives a second opinion.
        plain, mirrored = self.maps(torch.stack([inputs, inputs.flip(-2)]))
        maps = plain.lerp(mirrored.flip(-2), 0.5)[None]
        return resample(maps, to_wind / 2, start[None], (shape[0], shape[1]), (False, False))[0]

    def _at(self, days: float, maps: Tensor, scene: Scene, conserver: Conserver) -> Tensor:
        travel = days * self.speed(scene.drift, scene.cell)
        mix = torch.from_numpy(_mix(np.array([travel]))).to(maps.device)
        sand = conserver.rescale((mix @ maps.flatten(1)).view_as(maps[0]))
        sand = slide(sand, scene.drift * days, scene.wraps)
        grain = math.exp(-travel / _GRAIN_MEMORY)
        return sand.lerp_(scene.sand[-1], grain) if grain > 1e-3 else sand


def _summary(
    sand: Tensor,
    travel: np.ndarray,
    axes: np.ndarray,
    starts: np.ndarray,
    shape: tuple[int, ...],
    wraps: Wraps,
) -> Tensor:
    """Any frames as four maps: the last, their mean, their trend, and how well a trend shows."""
    sides = np.maximum(np.round(2 * np.linalg.norm(axes, axis=1)), 1).astype(int)
    starts = starts + axes.sum(axis=1) / 2 + (sides - 1) / 2
    halved = shape[0] // 2, shape[1] // 2
    frames = resample(box_mean(sand, sides, wraps)[:, None], 2 * axes, starts, halved, wraps)
    weights = np.exp(travel / _MEMORY) / np.exp(travel / _MEMORY).sum()
    offsets = travel - weights @ travel
    spread = weights @ offsets**2
    trend = 3 * weights * offsets / (spread + 0.3)
    mix = np.stack([np.eye(len(travel))[-1], weights, trend, weights * spread / (spread + 1)])
    return (frames.new_tensor(mix) @ frames.flatten(1)).view(4, *halved)


def _mix(travel: np.ndarray) -> np.ndarray:
    """The weight of each map at each lead."""
    t = travel / 12
    return np.stack([np.ones_like(t), t, 1 - np.exp(-3 * t), t**2 / 2], axis=1).astype(np.float32)


def _without_rim(maps: Tensor) -> Tensor:
    return maps[..., _RIM[0] : -_RIM[0], _RIM[1] : -_RIM[1]]
