"""What tracking costs the fastest steps, which log the most, and how many cores a run keeps busy.

Two runs' times differ by more than tracking costs, so it is also counted directly: `share` is the
CPU time of the journal and of the process that forwards it, over that of the steps.
"""

import time
from unittest.mock import patch

import psutil

from common import synthetic_cube
from harness import Contest, Cost, Result, command

_FORWARDER = "terratrain.tracking.forwarder"


def _forwarders_seconds():
    children = psutil.Process().children()
    return sum(sum(one.cpu_times()[:2]) for one in children if _FORWARDER in one.cmdline())


def _steady(overrides, tracked):
    """From the first validation to the last, by when MLflow has loaded."""
    import terratrain
    from terratrain.training.loop import StageLoop

    marks, logging, log, validate = [], [0.0], StageLoop._log, StageLoop._validate

    def timed_log(self, metrics):
        started = time.thread_time()
        log(self, metrics)
        logging[0] += time.thread_time() - started

    def marked_validate(self, may_keep):
        clocks = time.perf_counter(), time.process_time(), _forwarders_seconds(), logging[0]
        marks.append((self.step, *clocks))
        validate(self, may_keep)

    with (
        patch.object(StageLoop, "_log", timed_log if tracked else lambda *_: None),
        patch.object(StageLoop, "_validate", marked_validate),
        patch(f"{_FORWARDER}.has_mlflow", return_value=tracked),
    ):
        terratrain.train("vegetation", overrides)
    steps, wall, own, forwarder, journal = (b - a for a, b in zip(marks[0], marks[-1], strict=True))
    share = (forwarder + journal) / (own - journal)
    return Result(Cost(wall, own + forwarder), work=steps, quality={"share": share})


def _cores_busy(overrides):
    """With no limit on threads in the environment, as a user has it."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "")
    done = command("train", "vegetation", *overrides, "--json", **limits)
    metrics = done.json["metrics"]
    busy = metrics["step_cpu_seconds"] / metrics["step_seconds"]
    step = Cost(metrics["step_seconds"], metrics["step_cpu_seconds"])
    return Result(step, quality={"cores busy a worker": busy})


def contests(folder, smoke):
    data, steps = (
        f"data.source={synthetic_cube(folder, 'rows=12', 'columns=12')}",
        8 if smoke else 3000,
    )
    job = [data, f"trainer.steps={steps}", f"trainer.validate_every={steps // 4}"]
    yield Contest(
        "cost of tracking",
        {"tracked": lambda: _steady(job, True)},
        {"untracked": lambda: _steady(job, False)},
        unit="steps",
        goal="a share under 0.01",
        repeats=1,
    )
    job = [data, "model=527k", f"trainer.steps={3 if smoke else 12}"]
    layouts = ("cluster.cpus=1", "cluster.cpus=2", "cluster.cpus=2 trainer.workers=2")
    entrants = {text: lambda text=text: _cores_busy([*job, *text.split()]) for text in layouts}
    yield Contest("threads", entrants, unit="steps", goal="no more than its cores", repeats=1)
