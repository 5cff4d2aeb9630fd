"""What every sweep shares: its settings, its trials' settings, and the choice of the best."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import NonNegativeInt, PositiveInt

from terratrain.config.compose import PRESET_GROUPS, compose, restore
from terratrain.config.overrides import Config, dump, flatten, merge, nest, parse, validate
from terratrain.config.presets import preset, preset_names
from terratrain.config.settings import Settings as RunSettings
from terratrain.data.prepare import prepare
from terratrain.data.shards import Shards
from terratrain.data.write import csv_text
from terratrain.errors import RunError, UserError
from terratrain.files import digest
from terratrain.launch.spec import inherited, origin_of, run_spec, settings_for, shards_to_resume
from terratrain.plugins import installed
from terratrain.review.recall import trained
from terratrain.tracking.provenance import provenance
from terratrain.tracking.run import FINISHED, OUT_OF_TIME, RUNNING, Run, Stopped
from terratrain.training.scoring import is_brief_trial, score
from terratrain_sweeps.plan import Chain, Overrides, Trial, check_count, combinations
from terratrain_sweeps.ranking import rank, score_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from optuna.distributions import BaseDistribution

_RESUMABLE_KEYS = ("sweep.metric", "sweep.mode", "sweep.at_once", "sweep.retries")


@dataclass
class SweepSettings:
    grid: dict[str, Any] = field(default_factory=dict)  # KEY=[values]: every combination runs
    metric: str = "val_loss"  # what trials are ranked by
    mode: Literal["min", "max"] = "min"  # whether its lowest or its highest value is best
    share_stages: bool = True  # an early stage that several trials have in common trains once
    retries: NonNegativeInt = 2  # for a trial whose process dies
    at_once: PositiveInt | None = None  # trials; by default as many as fit


@dataclass
class Analysis:
    summary: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    pages: dict[str, str] = field(default_factory=dict)  # HTML, by file name
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # any others, by FOLDER/NAME


class Sweep:
    """Subclass this, and name the subclass in a `terratrain.sweeps` entry point."""

    Settings: ClassVar[type[Any]] = SweepSettings

    def __init__(self, name: str, settings: Any, base: RunSettings, given: list[str]) -> None:
        """`given` are the keys of `base` that the user set."""
        self.name, self.settings, self.base, self.given = name, settings, base, given
        self._shards: dict[str, Shards] = {}
        self._origins: dict[str, dict[str, Any]] = {}
        self._trials: dict[str, Trial] = {}

    def grid(self) -> list[Overrides]:
        """The combinations that run for each sampled point."""
        return combinations(self.settings.grid)

    def space(self) -> dict[str, BaseDistribution]:
        """Keys to sample `settings.samples` times, with `settings.sampler`."""
        return {}

    def prunes(self) -> bool:
        return False

    def trunk(self, trial: Trial) -> tuple[str, int] | None:
        """A name that trials share if they begin alike, and the step at which this one parts."""
        return None

    def in_order(self, chains: list[Chain]) -> list[Chain]:
        """The order in which trials start. They come with the longest first."""
        return chains

    def name_of(self, overrides: Overrides) -> str:
        return " ".join(
            f"{key.rpartition('.')[2]}={f'{value:.3g}' if isinstance(value, float) else value}"
            for key, value in overrides.items()
        )

    def analyse(self, sweep: Run, runs: Sequence[Run]) -> Analysis:
        """From the trials that finished. It writes nothing, since `report` calls it again."""
        return Analysis()

    @classmethod
    def from_overrides(cls, name: str, texts: Mapping[str, str]) -> Sweep:
        own = {key: text for key, text in texts.items() if key.startswith("sweep.")}
        defaults = preset("sweep", name) if name in preset_names("sweep") else {}
        task = texts.get("task", defaults.get("task"))
        if task is None:
            raise UserError(f"Name the task to sweep: task={'|'.join(installed('task'))}")
        settings = validate(
            cls._schema(), merge({"sweep": defaults.get("sweep", {})}, parse(cls._schema(), own))
        )
        others = {key: text for key, text in texts.items() if key not in own}
        return cls(name, settings.sweep, settings_for(task, others), list(others))

    @classmethod
    def _schema(cls) -> type:
        return make_dataclass("Root", [("sweep", cls.Settings)])

    @classmethod
    def changes(cls, texts: Mapping[str, str]) -> Config:
        """The sweep's own overrides on `resume`."""
        if fixed := [key for key in texts if key not in _RESUMABLE_KEYS]:
            raise UserError(f"{fixed[0]} is fixed. You may change: {', '.join(_RESUMABLE_KEYS)}.")
        return parse(cls._schema(), texts)

    def request(self) -> dict[str, Any]:
        """All that was asked for, credentials included. It is checked as far as needs no data."""
        for overrides in combinations(self.settings.grid):
            self._settings_of(overrides)
        return self._asked()

    def _asked(self) -> dict[str, Any]:
        config = dump(self.base, redact=False) | {"sweep": dump(self.settings, redact=False)}
        return {"sweep": self.name, "config": config, "given": self.given}

    @classmethod
    def from_request(cls, request: Mapping[str, Any]) -> Sweep:
        config = dict(request["config"])
        own = validate(cls.Settings, config.pop("sweep"))
        return cls(request["sweep"], own, restore(config), request["given"])

    @classmethod
    def from_run(cls, run: Run, config: Config) -> Sweep:
        sweep = cls.from_request(run.spec | {"config": config})
        settings = sweep._settings_of(run.spec["first_overrides"])
        sweep._shards[digest(dump(settings.data))] = shards_to_resume(run, settings)
        return sweep

    @property
    def points(self) -> int:
        return self.settings.samples if self.space() else 1

    @cached_property
    def cells(self) -> list[Overrides]:
        """`grid`, worked out once."""
        return self.grid()

    @property
    def trial_count(self) -> int:
        return len(self.cells) * self.points

    def _settings_of(self, overrides: Overrides) -> RunSettings:
        if "task" in overrides:
            raise UserError("A sweep compares runs of one task. Take task out of the grid.")
        presets = {key: str(value) for key, value in overrides.items() if key in PRESET_GROUPS}
        base = dump(self.base, redact=False)
        given = {key: value for key, value in flatten(base).items() if key in self.given}
        values = (nest(k, value) for k, value in (given | overrides).items() if k not in presets)
        base = merge(base, inherited(self.base.task, overrides.get("init_from")))
        return compose(self.base.task, presets, base, merge(*values))

    def trial(self, overrides: Overrides) -> Trial:
        """A checked trial, with its data prepared."""
        if (key := digest(overrides)) not in self._trials:
            settings = self._settings_of(overrides)
            settings.name = self.name_of(dump(overrides)) or settings.name
            if (data := digest(dump(settings.data))) not in self._shards:
                self._shards[data] = prepare(settings)
            if data not in self._origins:
                self._origins[data] = origin_of(settings)
            spec = run_spec(settings, self._shards[data], self._origins[data])
            self._trials[key] = Trial(overrides, settings, spec, self._shards[data])
        return self._trials[key]

    def _examples(self) -> list[Overrides]:
        """The grid, at both ends of any sampled ranges: what can be checked before the start."""
        check_count(self.trial_count)
        ends = {
            key: getattr(values, "choices", None) or (values.low, values.high)  # type: ignore[attr-defined]
            for key, values in self.space().items()
        }
        corners = range(max(map(len, ends.values()), default=1))
        points = [{key: values[n % len(values)] for key, values in ends.items()} for n in corners]
        return [point | cell for point in points for cell in self.cells]

    def check(self) -> list[Trial]:
        from terratrain_sweeps.runner import check_resources

        trials = [self.trial(overrides) for overrides in self._examples()]
        check_resources(self, trials)
        return trials

    def spec(self) -> dict[str, Any]:
        trial = self.check()[0]
        first = trial.spec
        is_held_out = len(trial.shards.splits.get("validation", ())) > 0
        if self.settings.metric == "val_loss" and not is_held_out:
            self.settings.metric = "loss"
        return {
            **dump(self._asked()),
            "first_overrides": dump(trial.overrides),
            "trial_count": self.trial_count,
            **{
                k: first[k] for k in ("about", "shards", "fingerprint", "source_state", "synthetic")
            },
            **provenance(self.base.task),
        }

    def describe(self) -> dict[str, Any]:
        """For a dry run. Sampled keys show the ends of their ranges."""
        trials = [
            {"name": trial.settings.name, "overrides": dump(trial.overrides)}
            | {key: trial.spec[key] for key in ("parameters", "steps", "config")}
            for trial in self.check()
        ]
        return {"trial_count": self.trial_count, "trials": trials}

    def execute(self, sweep: Run) -> None:
        """Run the trials that are not done, and record the best and the analysis."""
        from terratrain_sweeps.runner import run_trials

        run_trials(self, sweep)
        runs = [sweep.sibling(trial["run_id"]).refresh() for trial in sweep.refresh().trials]
        if lacking := [run for run in runs if self.lacks_metric(run)]:
            raise UserError(
                f"The trials have no metric {self.settings.metric!r}, only "
                f"{', '.join(lacking[0].metrics)}. To go on with one of those, run: "
                f"terratrain resume {sweep.run_id} sweep.metric=NAME"
            )
        if reason := sweep.stop_request():
            raise Stopped(reason)
        if len(runs) < sweep.spec["trial_count"] or any(run.status == RUNNING for run in runs):
            raise RunError(f"Ray did not run every trial. Run: terratrain resume {sweep.run_id}")
        ranking = self.rank(runs)
        if not ranking:
            raise _no_result(runs)
        analysis = self.analyse(sweep, [run for run in runs if self.score(run) is not None])
        best = sweep.sibling(ranking[0]["run_ids"][0]).refresh()
        for name, figure in (analysis.figures | self._undrawn(best)).items():
            sweep.log_figure(name, figure)
        for name, page in analysis.pages.items():
            sweep.log_text(f"reports/{name}", page)
        for name, table in analysis.tables.items():
            sweep.log_text(f"tables/{name}.csv", csv_text(table))
        for path, content in analysis.files.items():
            sweep.log_bytes(path, content)
        numbers = {k: v for k, v in analysis.values.items() if isinstance(v, float)}
        numbers[f"best_{self.settings.metric}"] = best.metrics[self.settings.metric]
        sweep.log_metrics(len(runs), {name: [value] for name, value in numbers.items()})
        summary = f"Best: {best.name}, with {self.settings.metric} {self.score(best):.4g}."
        summary += " The data is synthetic." * sweep.spec["synthetic"]
        sweep.log(
            "result",
            best=best.run_id,
            analysis=analysis.values | {"ranking": ranking},
            summary=f"{summary} {analysis.summary}".strip(),
        )
        if unfinished := [run for run in runs if run.message == OUT_OF_TIME]:
            raise Stopped(f"{len(unfinished)} trials reached trainer.max_minutes.")

    def _undrawn(self, best: Run) -> dict[str, Figure]:
        """The best trial's figures, if it was too brief to draw them itself."""
        if not is_brief_trial(best):
            return {}
        report = score(*trained(best, self.trial(best.spec["overrides"]).shards))
        return {f"best_{name}": figure for name, figure in report.figures.items()}

    def lacks_metric(self, run: Run) -> bool:
        return run.status == FINISHED and self.settings.metric not in run.metrics

    def score(self, run: Run) -> float | None:
        return score_of(run, self.settings.metric)

    def rank(self, runs: Sequence[Run]) -> list[dict[str, Any]]:
        return rank(runs, self.settings.metric, self.settings.mode)


def _no_result(runs: Sequence[Run]) -> Exception:
    if runs[0].message == OUT_OF_TIME:
        return Stopped("Every trial reached trainer.max_minutes.")
    return RunError(f"No trial finished. The first said: {runs[0].message}")
