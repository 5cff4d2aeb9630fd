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
from terratrain.tracking import journal
from terratrain.tracking.run import FINISHED, Run
from terratrain_sweeps import plan
from terratrain_sweeps.plan import Trial
from terratrain_sweeps.runner import run_trials
from terratrain_sweeps.sweep import Sweep

_LENGTHS = (2, 40)  # steps. The first run pays for the imports, and the second is measured.
_MOST_PROBED = 4
_CPU_STEP_FLOPS = 1e10  # a larger model would take minutes, so its time is extrapolated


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
    limit = np.inf if torch.cuda.is_available() else max(_CPU_STEP_FLOPS, levels[0])
    examples = examples[levels <= limit]
    chosen = np.unique(examples[np.linspace(0, len(examples) - 1, _MOST_PROBED).astype(int)])
    say(f"Timing {len(chosen)} of the sizes for {_LENGTHS[-1]} steps")
    rehearsal = copy.copy(sweep)
    short = [
        {"trainer.steps": n, "trainer.validate_every": n, "trainer.warmup": 0} for n in _LENGTHS
    ]
    rehearsal.grid = lambda: [trials[i].overrides | length for i in chosen for length in short]  # type: ignore[method-assign]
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
        timed = [_timing(run) for run in runs[len(short) - 1 :: len(short)]]
    sizes, step, rest = np.array(sorted(timed)).T
    in_runs = _makespan(sorted(sum(_LENGTHS) * step + len(short) * rest)[::-1], slots)
    return _estimate(sizes, step), _estimate(sizes, rest), max(whole - in_runs, 0), slots


def _timing(run: Run) -> tuple[float, float, float]:
    times = [event["time"] for event, _ in journal.read(run.journal)]
    step, steps = run.metrics["step_seconds"], run.step - run.resumed_from
    return run.metrics["flops_per_step"], step, times[-1] - run.spec["created"] - step * steps


def _estimate(sizes: np.ndarray, seconds: np.ndarray) -> Estimate:
    """Between the sizes measured, and on along the last two."""
    slope = np.diff(seconds, prepend=0)[-1] / np.diff(sizes, prepend=0)[-1]
    return lambda flops: (
        np.interp(flops, sizes, seconds) + max(slope, 0) * (flops - sizes[-1]).clip(min=0)
    )
