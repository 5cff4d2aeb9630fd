"""`sweep dune_intervals`: which interval between frames forecasts best, at one common horizon."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import pandas as pd
from matplotlib.figure import Figure
from pydantic import Field, NonNegativeInt, PositiveFloat

from terratrain.config.overrides import flatten
from terratrain.errors import UserError
from terratrain.style import labelled, open_frame
from terratrain.tracking.run import Run
from terratrain_sweeps.plan import Overrides
from terratrain_sweeps.sweep import Analysis, Sweep, SweepSettings

_PUBLISHED_BEST = (35, 71)  # days
# 360 days is a whole number of steps at every default interval.
_DEFAULTS = {"model": "gan", "data.horizon": "360D", "data.origins": 3}
_SMALL_GAN = {"trainer.steps": 300}  # so that the whole sweep suits a laptop
_BASELINES = {"best_blur": ":", "slide": "-.", "optical_flow": "--"}


@dataclass
class IntervalSettings(SweepSettings):
    metric: str = "rmse"
    # days between frames
    intervals: Annotated[list[PositiveFloat], Field(min_length=2)] = field(
        default_factory=lambda: [3, 9, 18, 36, 60, 90]
    )
    # each interval trains with each
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = field(
        default_factory=lambda: [0, 1, 2]
    )


class DuneIntervals(Sweep):
    """Train a dune model at several frame intervals, and score all at the same horizon."""

    Settings = IntervalSettings

    def grid(self) -> list[Overrides]:
        if self.base.task != "dunes":
            raise UserError("This sweep is of the dunes task. Leave out task=.")
        chosen = {*self.given, *flatten(self.settings.grid)}
        for key, owner in (("model.interval", "sweep.intervals"), ("seed", "sweep.seeds")):
            if key in chosen:
                raise UserError(f"The sweep sets {key}. Give {owner}=[a,b] in its place.")
        if chosen & {"model.kind", "init_from"}:
            chosen.add("model")
        history = self.base.model.history  # type: ignore[attr-defined]
        # Every trial forecasts from the same frames, which the longest interval must reach.
        common = _DEFAULTS | {"data.first_origin": (history - 1) * max(self.settings.intervals)}
        common = {key: value for key, value in common.items() if key not in chosen}
        if common.get("model"):
            common |= {k: v for k, v in _SMALL_GAN.items() if k not in chosen}
        return [
            common | cell | {"model.interval": interval, "seed": seed}
            for cell in super().grid()
            for interval in dict.fromkeys(self.settings.intervals)
            for seed in dict.fromkeys(self.settings.seeds)
        ]

    def name_of(self, overrides: Overrides) -> str:
        varied = ("model.interval", "seed", *flatten(self.settings.grid))
        return super().name_of({key: overrides[key] for key in varied})

    def analyse(self, sweep: Run, runs: Sequence[Run]) -> Analysis:
        varied = list(flatten(self.settings.grid))
        trials = pd.DataFrame(
            run.metrics
            | {
                "interval": run.config["model"]["interval"],
                "model": " ".join(
                    [run.config["model"]["kind"], *(str(run.spec["overrides"][k]) for k in varied)]
                ),
            }
            for run in runs
        )
        skill = trials.groupby(["model", "interval"])
        curve = skill["skill"].agg(skill="mean", lowest="min", highest="max", seeds="count")
        curve = curve.join(skill[["rmse", "accuracy"]].mean()).reset_index()
        best, days = curve.loc[curve["skill"].idxmax()], float(trials["horizon_days"].mean())
        rivals = curve[curve["highest"] >= best["lowest"]]["interval"].unique()
        inside = _PUBLISHED_BEST[0] <= best["interval"] <= _PUBLISHED_BEST[1]
        summary = (
            f"{days:.0f} days ahead, an interval of {best['interval']:g} days does best, "
            f"{'inside' if inside else 'outside'} the published 35 to 71. Within the seeds' spread "
            f"of it: {', '.join(f'{interval:g}' for interval in rivals)}."
        )
        values = {"best_interval": float(best["interval"]), "horizon_days": days}
        figure = _plot(curve, trials, days, sweep.spec["synthetic"])
        return Analysis(
            summary, values | {"curve": curve.to_dict("records")}, {"intervals": figure}
        )


def _plot(curve: pd.DataFrame, trials: pd.DataFrame, days: float, synthetic: bool) -> Figure:
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axis = figure.subplots()
    axis.axvspan(*_PUBLISHED_BEST, color="#f3e3c3", label="published best, 35 to 71 days")
    for model, rows in curve.groupby("model"):
        spread = [
            (rows["skill"] - rows["lowest"]).clip(0),
            (rows["highest"] - rows["skill"]).clip(0),
        ]
        label = f"{model}: mean and range of seeds"
        axis.errorbar(rows["interval"], rows["skill"], spread, fmt="o-", capsize=4, label=label)
    means = trials.groupby("interval").mean(numeric_only=True)
    for name, style in _BASELINES.items():
        skill = 1 - means[f"rmse_{name}"] / means["rmse_persistence"]
        axis.plot(skill, style, color="#777777", label=name.replace("_", " "))
    axis.axhline(0, color="#777777", linewidth=0.8, label="persistence")
    axis.set(xscale="log", xlabel="days between frames", ylabel="skill: 1 - RMSE / persistence's")
    axis.set_xticks(means.index, [f"{interval:g}" for interval in means.index])
    axis.minorticks_off()
    axis.set_title(labelled(f"Skill {days:.0f} days ahead", synthetic))
    open_frame(axis)
    axis.legend(frameon=False, fontsize="small")
    return figure
