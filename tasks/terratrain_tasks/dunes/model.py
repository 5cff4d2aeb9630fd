"""What the three models share. Each is in a file of its own: flow, gan and automaton."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from terratrain.errors import UserError
from terratrain.task import Arrays, Batch, Stage
from terratrain_tasks.dunes.data import TILE, Clip
from terratrain_tasks.dunes.scene import Scene
from terratrain_tasks.dunes.settings import DuneModel

_INTERVAL_SLACK = 0.15
_MOST_STEPS = 5000
_TALLEST = 2.5  # times the height at which the average grain lies, doubled


class Forecaster(nn.Module):
    cell_slack: float  # the largest ratio between an input's cell size and the model's
    draws: int

    def __init__(self, settings: DuneModel, facts: dict[str, Any]) -> None:
        """Fills in the settings that were left open, so that the run records them."""
        super().__init__()
        self.settings, self.history = settings, settings.history
        self.cell = settings.cell_size = settings.cell_size or min(facts["cells"][0])
        for cell in facts["cells"]:
            self.check(np.array(cell), np.zeros(2))

    def check(self, cell: np.ndarray, drift: np.ndarray) -> None:
        """Refuse a field that the model cannot forecast."""
        if np.abs(np.log(cell / self.cell)).max() > math.log(self.cell_slack):
            raise UserError(
                f"The cells are {cell[0]:.3g} x {cell[1]:.3g} m, and the model's are "
                f"{self.cell:.3g} m: more than {self.cell_slack:g} times apart. Resample the "
                "data, or train a model at this cell size."
            )

    def speed(self, drift: np.ndarray, cell: np.ndarray) -> float:
        """In the model's cells a day."""
        return float(np.linalg.norm(drift * cell)) / self.cell

    def frames_to_read(self, days: np.ndarray, count: int, speed: float = math.inf) -> np.ndarray:
        """The history for a forecast from the last of `days`."""
        if len(days) < count:
            raise UserError(
                f"The model reads {count} frames, and the input has {len(days)}. Add earlier ones"
                + f", or history={len(days)}" * (len(days) > 1 and not self.settings.interval)
                + "."
            )
        if not (interval := self.settings.interval):
            return np.arange(len(days) - count, len(days))
        if not self.can_start(days, count):
            raise cannot_supply(interval, count, days)
        return _history_at(days, interval, count)

    def can_start(self, days: np.ndarray, count: int) -> bool:
        interval = self.settings.interval
        return not interval or bool((_history_at(days, interval, count) >= 0).all())

    def cut(self, clip: Clip, draws: np.ndarray, training: bool) -> Arrays:
        """One sample. `draws` are its own uniform random numbers, `self.draws` of them."""
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def halo(self, cell: np.ndarray, drift: np.ndarray, days: float) -> int:
        """How many of a field's cells away anything can matter, over so many days."""
        raise NotImplementedError

    def forecast(self, scene: Scene, leads: np.ndarray) -> Iterator[Tensor]:
        """The sand at each of these ascending days."""
        raise NotImplementedError


class Stepper(Forecaster):
    """A model of one fixed interval and one wind, whose output is fed back to go further."""

    cell_slack = 1.1
    cells_a_step: int  # how far a step can see

    def __init__(self, settings: DuneModel, facts: dict[str, Any], history: int) -> None:
        self.known_drift = np.zeros(2)
        super().__init__(settings, facts)
        self.history, sums = history, facts["sums"]["train"]
        step = float(np.median(np.diff(facts["days"][0])))
        self.interval = settings.interval = settings.interval or step
        for days in facts["days"]:
            if not len(_runs(tuple(days), self.interval, history + 1)):
                raise cannot_supply(self.interval, history + 1, np.array(days))
        typical = sums["sand_squared"] / sums["sand"] if sums["sand"] else 1
        self.tallest = settings.tallest = settings.tallest or _TALLEST * typical
        if np.linalg.norm(sums["drift"]) > 0.8 * sums["speed"]:  # it learns a single wind
            self.known_drift = np.array(sums["drift"]) / sums["records"]

    def check(self, cell: np.ndarray, drift: np.ndarray) -> None:
        super().check(cell, drift)
        known, found = np.linalg.norm(self.known_drift), np.linalg.norm(drift)
        is_moving = min(known, found) * 365 > 2
        if is_moving and self.known_drift @ drift < 0.5 * known * found:
            raise UserError(
                f"These dunes move another way than those that the {self.settings.kind} learned "
                "from. Turn the data to match, or use model=flow, which takes any wind."
            )

    def tile(self, clip: Clip) -> tuple[np.ndarray, np.ndarray]:
        """The history and the next frame, inside the scored region, and where they have values."""
        runs = _runs(tuple(clip.record["days"]), self.interval, self.history + 1)
        frames = runs[(clip.frame - runs[0, -2]) % len(runs)]
        low, high = clip.record["core"].T
        corner = np.maximum(np.minimum(clip.place.astype(int) - TILE // 2, high - TILE), low)
        size = np.array([TILE, TILE])
        now, then = clip.patch("scored", frames[-2:], corner, size)
        return clip.patch("sand", frames, corner, size), now & then

    def halo(self, cell: np.ndarray, drift: np.ndarray, days: float) -> int:
        return self.cells_a_step * math.ceil(days / self.interval - _INTERVAL_SLACK / 10)

    def states(self, scene: Scene) -> Iterator[Tensor]:
        """The sand after each step, without end."""
        raise NotImplementedError

    def forecast(self, scene: Scene, leads: np.ndarray) -> Iterator[Tensor]:
        """Between two steps, a blend of both."""
        if leads[-1] > _MOST_STEPS * self.interval:
            raise UserError(f"That horizon is over {_MOST_STEPS:,} steps. Give a shorter one.")
        states, taken = self.states(scene), 0
        before = after = scene.sand[-1]
        for steps in np.round(leads / self.interval, 2):
            while taken < steps:
                before, after, taken = after, next(states), taken + 1
            yield after.lerp(before, float(taken - steps))


def masked_mean(values: Tensor, batch: Batch) -> Tensor:
    """Over each sample's scored cells."""
    scored = batch["scored"].flatten(1)
    return torch.where(scored, values.flatten(1), 0).sum(1) / scored.sum(1).clamp(min=1)


def _frames_at(days: np.ndarray, wanted: np.ndarray, interval: float) -> np.ndarray:
    """The nearest frames, or -1 where none is near."""
    nearest = np.searchsorted((days[1:] + days[:-1]) / 2, wanted)
    slack = _INTERVAL_SLACK * min(interval, 2 * np.median(np.diff(days))) if len(days) > 1 else 0
    return np.where(np.abs(days[nearest] - wanted) <= slack, nearest, -1)


def _history_at(days: np.ndarray, interval: float, count: int) -> np.ndarray:
    return _frames_at(days, days[-1] - interval * np.arange(count)[::-1], interval)


@lru_cache(64)
def _runs(days: tuple[float, ...], interval: float, count: int) -> np.ndarray:
    """Every run of so many frames at the interval."""
    given = np.array(days)
    runs = _frames_at(given, given[:, None] + interval * np.arange(count), interval)
    return runs[(runs >= 0).all(axis=1)]


def cannot_supply(interval: float, count: int, days: np.ndarray) -> UserError:
    gaps = np.diff(days)
    apart = f"{gaps.min():.3g}" + f" to {gaps.max():.3g}" * bool(gaps.max() > 1.01 * gaps.min())
    return UserError(
        f"The data cannot supply {count} frames at an interval of {interval:.4g} days: it has "
        f"{len(days)}, {apart} days apart. Give more frames, set model.interval to a multiple of "
        "their spacing, or use model=flow without an interval, which takes any dates."
    )
