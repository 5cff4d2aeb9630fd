"""What a sweep will cost: FLOPs and memory by counting, and time from a small rehearsal.

The rehearsal runs through Ray as the sweep would, so it meets the same start-up, the same sharing
of the machine and the same scoring at the end of each run.
"""

import copy
import heapq
import os
import time
from collections.abc import Callable, Sequence
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from terratrain.console import say
from terratrain.environment import folder_in_home
from terratrain.errors import RunError
from terratrain.files import digest
from terratrain.launch.ray import set_ray_defaults
from terratrain.tracking import journal
from terratrain.tracking.run import FINISHED, Run
from terratrain_sweeps import plan
from terratrain_sweeps.plan import Trial
from terratrain_sweeps.runner import run_trials
from terratrain_sweeps.sweep import Sweep

_STEP_LIMITS = (20, 300)
_CPU_RUN_FLOPS = 3e11  # about ten seconds. Models too large for that are extrapolated.
_MOST_PROBED = 4


def with_costs(sweep: Sweep, listing: dict[str, Any]) -> dict[str, Any]:
    trials = sweep.check()
    chains = plan.chains(trials, sweep.trunk)
    costs = {cell: trials[chain.cells[0]].cost for chain in chains for cell in chain.cells}
    flops = np.array([costs[cell].flops for cell in range(len(trials))], dtype=float)
    step_seconds, run_seconds, start_seconds, slots = _rehearse(sweep, trials, flops)
    steps = np.array([trial.spec["steps"] for trial in trials])
    own = steps.copy()
    for chain in chains:
        own[chain.cells[1:]] -= np.array(chain.forks[:-1], dtype=int)
    seconds = own * step_seconds(flops) + run_seconds(flops)
    for index, (trial, row) in enumerate(zip(trials, listing["trials"], strict=True)):
        row["tokens"] = trial.spec["tokens"]
        row["epochs"] = trial.spec["tokens"] / trial.spec["unique_tokens"]
        row["flops"] = flops[index] * steps[index]
        row["memory_gb"] = costs[index].bytes / 2**30
        row["device_hours"] = seconds[index] * trial.spec["config"]["trainer"]["workers"] / 3600
    busy = _makespan([seconds[chain.cells].sum() for chain in chains], slots)
    return listing | {
        "flops": float(flops @ own),
        "flops_without_branching": float(flops @ steps),
        "device_hours": sum(row["device_hours"] for row in listing["trials"]),
        "seconds": start_seconds + busy,
    }


def _makespan(durations: Sequence[float], slots: int) -> float:
    """Each goes to the first slot that is free."""
    free = [0.0] * slots
    for duration in durations:
        heapq.heapreplace(free, free[0] + duration)
    return max(free)


Estimate = Callable[[np.ndarray], np.ndarray]  # seconds, from the FLOPs of a step


def _rehearse(
    sweep: Sweep, trials: Sequence[Trial], flops: np.ndarray
) -> tuple[Estimate, Estimate, float, int]:
    """The time of a step, of the rest of a run, and of a sweep's start; and the runs at once."""
    levels, examples = np.unique(flops, return_index=True)
    most = np.inf if torch.cuda.is_available() else _CPU_RUN_FLOPS
    limit = max(most / _STEP_LIMITS[0] / 2, levels[0])
    examples = examples[levels <= limit]
    chosen = np.unique(examples[np.linspace(0, len(examples) - 1, _MOST_PROBED).astype(int)])
    say(f"Timing {len(chosen)} of the sizes")
    rehearsal = copy.copy(sweep)
    lengths = np.clip(most / flops, *_STEP_LIMITS)
    # A size's first run pays for the imports, and its second is measured.
    grid = [_shortened(trials[i], steps) for i in chosen for steps in (2, int(lengths[i]))]
    trunks = {digest(cell): (str(n // 2), 1 + n % 2) for n, cell in enumerate(grid)}
    vars(rehearsal).update(cells=grid, trunk=lambda trial: trunks[digest(trial.overrides)])
    set_ray_defaults()  # first, since Ray keeps its token for the life of the process
    with (
        TemporaryDirectory(dir=folder_in_home("scratch")) as home,
        patch.dict(os.environ, TERRATRAIN_HOME=home),
    ):
        started = time.monotonic()
        top = Run.create(rehearsal.spec())
        slots = run_trials(rehearsal, top)
        whole = time.monotonic() - started
        runs = [top.sibling(trial["run_id"]).refresh() for trial in top.refresh().trials]
        for run in runs:
            if run.status != FINISHED:
                raise RunError(f"{run.name} failed in the dry run. {run.message}")
        timed = [_timing(run) for run in runs[1::2]]
    sizes, step, rest, took = np.array(sorted(timed)).T
    in_runs = _makespan(sorted(took + rest, reverse=True), slots)
    return _estimate(sizes, step), _estimate(sizes, rest), max(whole - in_runs, 0), slots


def _shortened(trial: Trial, steps: int) -> plan.Overrides:
    short = {"trainer.steps": steps, "trainer.validate_every": steps, "trainer.warmup": 0}
    return trial.overrides | short


def _timing(run: Run) -> tuple[float, float, float, float]:
    """A step's FLOPs and seconds, the run's other seconds, and all of them.

    The first third of the steps fills the stream's cache, so the pace is that of the others.
    """
    events = [event for event, _ in journal.read(run.journal)]
    steps, times = np.transpose(
        [(e["step"], e["time"]) for e in events if "loss" in e.get("points", ())]
    )
    first = min(np.searchsorted(steps, run.step / 3), len(steps) - 2)
    step, took = (
        (times[-1] - times[first]) / (steps[-1] - steps[first]),
        events[-1]["time"] - run.spec["created"],
    )
    return run.metrics["flops_per_step"], step, max(took - step * run.step, 0), took


def _estimate(sizes: np.ndarray, seconds: np.ndarray) -> Estimate:
    """Between the sizes measured, and on along the last two."""
    slope = np.diff(seconds, prepend=0)[-1] / np.diff(sizes, prepend=0)[-1]
    return lambda flops: (
        np.interp(flops, sizes, seconds) + max(slope, 0) * (flops - sizes[-1]).clip(min=0)
    )
