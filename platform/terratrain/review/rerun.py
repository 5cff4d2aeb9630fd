"""`terratrain rerun`: train a run again from its record, and compare the losses."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from terratrain.config.overrides import merge, split
from terratrain.console import say
from terratrain.launch.start import carry_on
from terratrain.models.folder import NETWORK_FILE
from terratrain.results import RunResult, differing
from terratrain.review.curves import losses
from terratrain.review.recall import (
    OWN_FILES,
    Named,
    changes_in_code,
    find,
    ranked_trials,
    settings_of,
    shards_of,
)
from terratrain.tracking import journal
from terratrain.tracking.run import Run

TOLERANCE = 1e-4  # relative: rounding on another processor or number of workers
_SETUP = ("device", "workers", "zero", "precision")


@dataclass
class Rerun(RunResult):
    rerun_of: str
    compared: int  # losses that both runs logged at the same step
    largest_difference: float | None  # relative
    identical: bool
    matches: bool
    changes: list[str]  # since the first run: what could explain a difference
    verdict: str

    def _headline(self) -> str:
        return f"{super()._headline()}\n{self.verdict}"


def rerun(run_id: Named, overrides: Sequence[str] = ()) -> Rerun:
    """As a new run. `overrides` say where the data is now. A sweep stands for its best trial."""
    first = find(run_id)
    first = ranked_trials(first)[0] if first.is_sweep else first
    run = _create_again(first, split(overrides))
    say(f"Run {run.run_id} repeats {first.run_id}, on data with the same fingerprint.")
    carry_on(run, {})
    then, now = losses(first).align(losses(run.refresh()), join="inner")
    gaps = ((then - now).abs() / np.maximum(then.abs(), now.abs()).replace(0, 1)).stack().dropna()
    largest = float(gaps.max()) if len(gaps) else None
    matches = largest is not None and largest <= TOLERANCE and run.step >= first.step
    changes = changes_in_code(first, run) + _changes_in_setup(first, run)
    if largest is None or run.step < first.step:
        verdict = (
            f"The two cannot be compared: it reached step {run.step} and {first.run_id} step "
            f"{first.step}, with {len(gaps)} losses in common."
        )
    elif matches:
        how = f"match to {largest:.1g}" if largest else "are identical to"
        verdict = f"All {len(gaps):,} losses {how} those of {first.run_id}."
    else:
        step, name = gaps[gaps > TOLERANCE].index[0]
        verdict = (
            f"THE LOSSES DIFFER from those of {first.run_id}, by up to {largest:.2g} of their "
            f"size. The first to differ is {name} at step {step}."
        )
    return Rerun(
        **vars(RunResult.of(run)),
        rerun_of=first.run_id,
        compared=len(gaps),
        largest_difference=largest,
        identical=matches and not largest,
        matches=matches,
        changes=changes,
        verdict=verdict,
    )


def _create_again(first: Run, texts: dict[str, str]) -> Run:
    """From the first run's own copies of a user's network and of a parent's weights."""
    from terratrain.launch.spec import run_spec
    from terratrain.models.network import split_reference

    settings, shards = settings_of(first, texts), shards_of(first, texts)
    as_given = {"init_from": settings.init_from, "model": {"network": settings.model.network}}
    if settings.model.network:
        settings.model.network = (
            f"{first.folder / NETWORK_FILE}:{split_reference(settings.model.network)[1]}"
        )
    settings.init_from = None
    settings.tags["rerun_of"] = first.run_id
    lineage = {key: first.spec[key] for key in first.spec.keys() & {"init_from"}}

    def fill(folder: Path) -> None:
        for name in OWN_FILES:
            if (first.folder / name).exists():
                shutil.copyfile(first.folder / name, folder / name)

    return Run.create(merge(run_spec(settings, shards), {"config": as_given}, lineage), fill=fill)


def _changes_in_setup(first: Run, run: Run) -> list[str]:
    setups = {one.run_id: _last_setup(one) for one in (first, run)}
    return [
        f"{key} {then} to {now}"
        for key, by_run in differing(setups).items()
        for then, now in [by_run.values()]
    ]


def _last_setup(run: Run) -> dict[str, Any]:
    starts = [event["setup"] for event, _ in journal.read(run.journal) if event["event"] == "start"]
    return {key: starts[-1][key] for key in _SETUP} if starts else {}
