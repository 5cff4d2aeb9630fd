"""`terratrain compare`: what differs between runs, and whether their scores really do."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from terratrain.config.overrides import flatten
from terratrain.console import progress_bar
from terratrain.errors import UserError
from terratrain.files import digest
from terratrain.metrics import is_loss, is_score
from terratrain.results import Result, differing
from terratrain.review import page
from terratrain.review.curves import plot_curves
from terratrain.review.figures import output_folder, save_figure, save_table
from terratrain.review.intervals import LEVEL, over_parts, over_seeds, scores_by_part
from terratrain.review.recall import Named, changes_in_code, find, ranked_trials, shards_of
from terratrain.tracking.run import FINISHED, Run

MOST_RUNS = 100
_NOT_OF_A_SETTING = ("seed", "name", "experiment", "tags", "cluster")
_PLACES = ("data.source", "data.shards")
_FOLDER = re.compile(r"/[^']*/")  # of a file that a setting names


@dataclass
class Difference:
    """The mean of `runs` less that of `against`. Several runs are seeds of one setting."""

    metric: str
    runs: list[str]
    against: list[str]
    value: float
    reference: float
    difference: float
    low: float | None = None
    high: float | None = None
    over: str | None = None  # what the interval lets vary


@dataclass
class Comparison(Result):
    runs: list[dict[str, Any]]
    settings: dict[str, dict[str, Any]]  # those that differ, by key and then by run
    differences: list[dict[str, Any]]
    level: float
    same_data: bool
    warnings: list[str]
    notes: list[str]
    folder: str
    files: list[str]

    def to_dataframe(self) -> pd.DataFrame:
        """The differences."""
        joined = ({k: " ".join(row[k]) for k in ("runs", "against")} for row in self.differences)
        rows = [row | ids for row, ids in zip(self.differences, joined, strict=True)]
        return pd.DataFrame(rows, columns=list(Difference.__annotations__))

    def _settings_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.settings, dtype=object).T.reset_index(names="setting")

    def _repr_html_(self) -> str:
        tables = map(page.table, (self._settings_table(), self.to_dataframe()))
        return page.html(*self.warnings, *tables, *self.notes, *page.pictures(self.files))


def compare(*run_ids: Named | Sequence[Named], output: str | Path | None = None) -> Comparison:
    """Each run against the first. A sweep stands for its best trial or, alone, for all of them."""
    runs = _runs(
        [
            one
            for ids in run_ids
            for one in (ids if isinstance(ids, Sequence) and not isinstance(ids, str) else [ids])
        ]
    )
    folder = output_folder(output, "compare-" + digest([run.run_id for run in runs])[:8])
    first, *others = _by_setting(runs)
    notes: list[str] = []
    differences = []
    with progress_bar("Comparing", len(others)) as advance:
        for other in others:
            differences += _differences(other, first, notes)
            advance()
    comparison = Comparison(
        [
            {
                "run_id": r.run_id,
                "name": r.name,
                "status": r.status,
                "steps": r.step,
                "fingerprint": r.spec["fingerprint"],
                "metrics": r.metrics,
            }
            for r in runs
        ],
        differing({run.run_id: run.config for run in runs}),
        [asdict(difference) for difference in differences],
        LEVEL,
        all(_data(run) == _data(runs[0]) for run in runs),
        [warning for run in runs for warning in _warnings(run, runs[0])],
        list(dict.fromkeys(notes)),
        str(folder),
        [],
    )
    curves = plot_curves(runs)
    files = [
        *(save_figure(curves, folder, "curves") if curves else []),
        save_table(comparison._settings_table(), folder / "settings.csv"),
        save_table(comparison.to_dataframe(), folder / "differences.csv"),
    ]
    comparison.files += map(str, files)
    return comparison


def _runs(named: Sequence[Named]) -> list[Run]:
    trials = slice(None if len(named) == 1 else 1)
    found = [
        r
        for one in map(find, named)
        for r in (ranked_trials(one)[trials] if one.is_sweep else [one])
    ]
    runs = list({run.run_id: run for run in found}.values())
    if len(runs) < 2:
        raise UserError("Name two different runs, or a sweep. `terratrain runs` lists them.")
    if len(runs) > MOST_RUNS:
        raise UserError(
            f"That is {len(runs):,} runs, and the limit is {MOST_RUNS}. Name some, or see a "
            "sweep's ranking with `terratrain report`."
        )
    return runs


def _data(run: Run) -> tuple[str, dict[str, Any]]:
    """Some `data` settings, such as a horizon, change what is scored and not the shards."""
    settings = flatten({"data": run.config["data"]})
    placeless = {k: _FOLDER.sub("", str(v)) for k, v in settings.items() if k not in _PLACES}
    return run.spec["fingerprint"], placeless


def _warnings(run: Run, first: Run) -> list[str]:
    found, pair = [], f"{run.run_id} and {first.run_id}"
    if run.config["task"] != first.config["task"]:
        found.append(f"{pair} are of different tasks, validated on different data.")
    elif _data(run) != _data(first):
        keys = differing({one.run_id: {"data": one.config["data"]} for one in (run, first)})
        found.append(
            f"{pair} were validated on different data ({', '.join(keys) or 'the content changed'})"
            ", so their scores do not say which is better. Score both on one file with "
            "`terratrain evaluate`."
        )
    if run.status != FINISHED:
        found.append(f"{run.run_id} is {run.status} at step {run.step} of {run.spec['steps']}.")
    if run.failure:
        found.append(f"{run.run_id} failed its check. {run.failure}")
    if changes := changes_in_code(first, run):
        found.append(f"{pair} ran different code: {'; '.join(changes)}.")
    return found


class _Setting:
    """Runs that differ in their seeds alone."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs, self.ids = runs, [run.run_id for run in runs]
        self.scores = pd.DataFrame([run.metrics for run in runs], dtype=float).dropna(axis=1)

    @cached_property
    def by_part(self) -> pd.DataFrame:
        """The mean over its runs. A UserError says why there is none."""
        if unfinished := [run.run_id for run in self.runs if run.status != FINISHED]:
            raise UserError(f"{unfinished[0]} has not finished.")
        shards = shards_of(self.runs[0], {})
        scores = pd.concat(scores_by_part(run, shards) for run in self.runs)
        return scores.groupby(level=0).mean(skipna=False)


def _by_setting(runs: Sequence[Run]) -> list[_Setting]:
    """A repeated seed is no new evidence, so it stands apart. So do the seeds of a lone setting."""
    groups: dict[Any, list[Run]] = defaultdict(list)
    for run in runs:
        config = {key: value for key, value in run.config.items() if key not in _NOT_OF_A_SETTING}
        key = digest([config, run.spec["fingerprint"], run.spec["code"], run.step])
        is_repeat = any(other.config["seed"] == run.config["seed"] for other in groups[key])
        groups[run.run_id if is_repeat else key].append(run)
    return [_Setting(g) for g in (groups.values() if len(groups) > 1 else ([run] for run in runs))]


def _differences(setting: _Setting, first: _Setting, notes: list[str]) -> list[Difference]:
    means, references = setting.scores.mean(), first.scores.mean()
    names = [name for name in means.index.intersection(references.index) if _is_final(name)]
    # A score that is the same to the last digit is a baseline's or a count.
    names = [name for name in names if means[name] != references[name] or is_loss(name)]
    differences = [
        Difference(
            name,
            setting.ids,
            first.ids,
            means[name],
            references[name],
            means[name] - references[name],
        )
        for name in names
    ]
    if _data(setting.runs[0]) != _data(first.runs[0]):
        notes.append("Differences between runs on different data have no interval.")
    elif min(len(setting.runs), len(first.runs)) > 1:
        for one in differences:
            scores = setting.scores[one.metric], first.scores[one.metric]
            if any(by_seed.nunique() > 1 for by_seed in scores):  # or no seed bears on it
                one.low, one.high = over_seeds(*scores)
                one.over = f"{len(setting.runs)} and {len(first.runs)} seeds"
        notes.append("An interval over seeds is for training again, on this same held-out data.")
    else:
        notes.append(_add_intervals_over_parts(differences, setting, first))
    return sorted(differences, key=lambda one: (one.metric != "val_loss", not one.over))


def _is_final(name: str) -> bool:
    """Whether it scores the model itself, and not an earlier stage or weights that were dropped."""
    return is_score(name) and "/" not in name and not name.startswith("last_")


def _add_intervals_over_parts(
    differences: list[Difference], setting: _Setting, first: _Setting
) -> str:
    """Gives a note on what they mean, or on why there are none."""
    try:
        by_part = (setting.by_part - first.by_part).dropna(axis=1)
    except UserError as error:
        return f"There is no interval over the held-out data. {error}"
    for one in differences:
        if one.metric in by_part:
            one.low, one.high = over_parts(one.difference, by_part[one.metric])
            one.over = f"{len(by_part)} parts of the held-out data"
    return (
        "An interval over held-out data is for these very models, on more data like it. It leaves "
        "out the luck of the seed: to take that in, compare two or more seeds of each setting."
    )
