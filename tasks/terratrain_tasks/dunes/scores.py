"""Hindcasts of the model and the baselines, and how they compare with what came."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy import ndimage

from terratrain.data.timeline import days_in
from terratrain.task import Arrays
from terratrain_tasks.dunes.baselines import BLURS, baselines, blurred
from terratrain_tasks.dunes.cover import Outcomes, threat
from terratrain_tasks.dunes.data import field_of
from terratrain_tasks.dunes.field import Field
from terratrain_tasks.dunes.model import Forecaster, Stepper, cannot_supply
from terratrain_tasks.dunes.origin import NoOverlap, Origin
from terratrain_tasks.dunes.scene import Scene
from terratrain_tasks.dunes.settings import DuneData

SCORES = ("rmse", "accuracy", "iou", "new_cover_iou")
_ORIGINS, _MOST_STEPS = 6, 250  # of a sequence, and of all its hindcasts together
_LARGE, _DUNE_RADIUS = 2.5, 20  # times the depth of cover; cells
_FILM_FRAMES = 10
_BASELINE_FRAMES = 4
_BUILDING = 4  # cells a side


@dataclass
class Film:
    days: np.ndarray
    truth: np.ndarray  # (frames, y, x) of sand
    forecast: np.ndarray
    cell: np.ndarray


class Scores:
    def __init__(self, model: Forecaster, data: DuneData) -> None:
        self.model, self.data = model, data
        self.sums: dict[tuple[str, str, str], np.ndarray] = defaultdict(lambda: np.zeros(8))
        self.cover, self.arrival = Outcomes(), Outcomes()
        self.film: Film | None = None

    def add(self, record: Arrays) -> None:
        field, core = field_of(record, self.data), np.zeros(record["surface"].shape[1:], bool)
        core[*(slice(*ends) for ends in record["core"])] = True
        history = self.model.history
        if not isinstance(self.model, Stepper):  # a few scans are still worth scoring
            history = min(history, len(field.days) - 1)
        for frame, leads in self._hindcasts(field, history):
            try:
                origin = Origin(field, frame, self.model, history)
            except NoOverlap:
                continue
            self._score(origin, leads, core)

    def _hindcasts(self, field: Field, history: int) -> list[tuple[int, dict[str, int]]]:
        """Origins, each with the frames that are one step, one horizon and two ahead."""
        days, interval = field.days, self.model.settings.interval
        usable = [
            frame
            for frame in range(
                max(history, min(_BASELINE_FRAMES, len(days) - 1)) - 1, len(days) - 1
            )
            if days[frame] >= self.data.first_origin - field.step / 2
            and self.model.can_start(days[: frame + 1], history)
        ]
        if not usable:
            raise cannot_supply(interval or field.step, history + 1, days)
        horizon = min(days_in(self.data.horizon), days[-1] - days[usable[0]])
        usable = [frame for frame in usable if days[frame] + horizon <= days[-1] + field.step / 2]
        steps = horizon / interval if interval and isinstance(self.model, Stepper) else 1
        count = self.data.origins or int(np.clip(_MOST_STEPS // max(steps, 1), 1, _ORIGINS))
        picks = np.unique(np.linspace(0, len(usable) - 1, count).round().astype(int))
        ahead = {"step": interval or 0, "horizon": horizon, "twice": 2 * horizon}
        return [
            (frame, leads)
            for frame in np.array(usable)[picks].tolist()
            for leads in [
                {
                    name: max(int(np.abs(days - days[frame] - lead).argmin()), frame + 1)
                    for name, lead in ahead.items()
                    if name != "twice" or days[frame] + lead <= days[-1] + field.step / 2
                }
            ]
        ]

    def _score(self, origin: Origin, leads: dict[str, int], core: np.ndarray) -> None:
        field, now, depth = origin.field, origin.frames[-1], self.data.cover
        sand, ground = origin.read(field.whole)
        scene, last = origin.scene(sand, field.whole), sand[-1]
        film = np.linspace(now, leads["horizon"], _FILM_FRAMES).round().astype(int)
        frames = np.setdiff1d([*leads.values(), *film], [now])
        days, shown = field.days[frames] - field.days[now], np.isin(frames, film)
        travel = days * self.model.speed(origin.drift, field.cell)
        forecasts = np.stack([one.cpu().numpy() for one in self.model.forecast(scene, days)])
        truths = field.read(frames, field.whole) - ground
        truth, forecast = (np.stack([last, *maps[shown]]) for maps in (truths, forecasts))
        self.film = self.film or Film(
            np.append(0, days[shown]), truth, forecast + 0 * last, field.cell
        )
        looks = zip(
            torch.from_numpy(forecast[1:] / depth), days[shown] / days[shown][-1], strict=True
        )
        worst = np.max([threat(*look).numpy() for look in looks], axis=0)
        self._tally_arrivals(worst, truth / depth, core, travel[shown][-1])

        others = baselines(scene if len(origin.frames) > 1 else _with_motion(origin))
        start = scene.sand[-1].cpu().numpy()
        blurs = {f"blur {cells}": blurred(start, cells, scene) for cells in BLURS}
        for name, frame in leads.items():
            at = int(np.searchsorted(frames, frame))
            methods = {"model": forecasts[at]} | {k: f(days[at]).numpy() for k, f in others.items()}
            scored = core & np.isfinite(truths[at] + last)
            self._tally(name, days[at], methods | blurs, truths[at], scored, scene)
            self.cover.add(forecasts[at][scored] / depth, truths[at][scored] / depth, travel[at])

    def _tally_arrivals(
        self, worst: np.ndarray, truth: np.ndarray, core: np.ndarray, travel: float
    ) -> None:
        """Whether sand came, at any time, to any cell of each bare plot of a building's size."""
        maps = np.stack([truth[0], worst, truth.max(axis=0)])
        seen = core & np.isfinite(maps).all(axis=0)
        start, said, came = ndimage.maximum_filter(np.nan_to_num(maps), _BUILDING, axes=(1, 2))
        self.arrival.add(said[seen & (start <= 1)], came[seen & (start <= 1)], travel)

    def _tally(
        self,
        lead: str,
        days: float,
        methods: dict[str, np.ndarray],
        truth: np.ndarray,
        scored: np.ndarray,
        scene: Scene,
    ) -> None:
        depth = self.data.cover
        peak = ndimage.maximum_filter(
            blurred(np.nan_to_num(truth), 1.5, scene), 2 * _DUNE_RADIUS + 1
        )
        sizes = {"all": True, "small": (peak > depth) & (peak < _LARGE * depth)}
        for size, where in (sizes | {"large": peak >= _LARGE * depth}).items():
            cells = scored & where
            came, was_bare = truth[cells], methods["persistence"][cells] <= depth
            for method, forecast in methods.items():
                said, is_covered = forecast[cells] > depth, came > depth
                both, either = said & is_covered, said | is_covered
                self.sums[lead, size, method] += [
                    len(came),
                    len(came) * days,
                    np.square(forecast[cells] - came).sum(dtype=np.float64),
                    (said == is_covered).sum(),
                    *(part.sum() for part in (both, either, both & was_bare, either & was_bare)),
                ]

    def table(self) -> pd.DataFrame:
        """Of the blurs of persistence only the best, chosen in hindsight, is kept."""
        names = ["cells", "days", "squares", "right", "both", "either", "new_both", "new_either"]
        sums = pd.DataFrame(self.sums, names).T.rename_axis(["lead", "dunes", "method"])
        sums = sums[sums["cells"] > 0]
        table = pd.DataFrame(
            {
                "days": sums["days"] / sums["cells"],
                "rmse": np.sqrt(sums["squares"] / sums["cells"]),
                "accuracy": sums["right"] / sums["cells"],
                "iou": sums["both"] / sums["either"],
                "new_cover_iou": sums["new_both"] / sums["new_either"],
            }
        ).reset_index()
        is_blur = table["method"].str.startswith("blur")
        best = table[is_blur].groupby(["lead", "dunes"])["rmse"].idxmin()
        table.loc[best, "method"] = "best_blur"
        return table[~is_blur | table.index.isin(best)].reset_index(drop=True)


def _with_motion(origin: Origin) -> Scene:
    """The automaton's one frame shows none, so the baselines get frames about a month apart."""
    field, now = origin.field, origin.frames[-1]
    stride = int(np.clip(round(30 / field.step), 1, max(now // (_BASELINE_FRAMES - 1), 1)))
    origin.observe(np.maximum(now - np.arange(_BASELINE_FRAMES)[::-1] * stride, 0))
    return origin.scene(origin.read(field.whole)[0], field.whole)


def metrics(table: pd.DataFrame) -> dict[str, float]:
    """At the horizon: `rmse`, `rmse_small`, `rmse_optical_flow` and so on."""
    rows = table[table["lead"] == "horizon"]
    found = {
        "_".join(
            part for part in (score, row["dunes"], row["method"]) if part not in ("all", "model")
        ): row[score]
        for _, row in rows.iterrows()
        if row["dunes"] == "all" or row["method"] == "model"
        for score in SCORES
        if np.isfinite(row[score])
    }
    if found.get("rmse_persistence"):
        found["skill"] = 1 - found["rmse"] / found["rmse_persistence"]
    return found | {"horizon_days": rows["days"].iloc[0]}
