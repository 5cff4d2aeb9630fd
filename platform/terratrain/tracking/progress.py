"""Show a run or a sweep as its journals grow, wherever its workers are."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table

from terratrain.console import LOG_LINE_SECONDS, is_live, live_display, say
from terratrain.metrics import is_loss
from terratrain.tracking.run import FINISHED, RUNNING, Run

_ROWS = 15


@contextmanager
def showing_progress(run: Run) -> Iterator[None]:
    view = _View(Run(run.folder))
    ended = threading.Event()
    with live_display() if is_live() else nullcontext() as show:

        def follow() -> None:
            while not ended.wait(0.5):
                view.update(announce=show is None)
                if show:
                    show(view.render())

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            view.update(announce=show is None)


class _View:
    def __init__(self, run: Run) -> None:
        self.top = run.refresh()
        self.runs = {} if run.is_sweep else {run.run_id: run}
        self.notes_shown = {run.run_id: len(run.notes)}
        self.ended: set[str] = set()
        self.said_at = time.monotonic()
        self.time_left = ""
        self.first_progress: tuple[float, float] | None = None

    def update(self, announce: bool) -> None:
        for trial in self.top.refresh().trials:
            if (
                trial["run_id"] not in self.runs
                and (run := self.top.sibling(trial["run_id"])).exists
            ):
                self.runs[run.run_id] = run
        for run in self.runs.values():
            for note in run.refresh().notes[self.notes_shown.get(run.run_id, 0) :]:
                say(note)
            self.notes_shown[run.run_id] = len(run.notes)
            if run.status == RUNNING:
                self.ended.discard(run.run_id)
            elif announce and self.top.is_sweep and run.run_id not in self.ended:
                self.ended.add(run.run_id)
                say(f"{run.name}: {run.status} {run.message or _scores(run)}")
            if run.status != RUNNING:
                vars(run).pop("spec", None)  # a sweep has thousands, and it can be read again
        self.time_left = self._time_left()
        if announce and time.monotonic() - self.said_at > LOG_LINE_SECONDS:
            self.said_at = time.monotonic()
            for run in self.runs.values():
                if run.status == RUNNING:
                    say(f"{run.name}: step {_steps(run)}  {_scores(run)}  ({self.time_left})")

    def _time_left(self) -> str:
        """From the pace so far, with a trial's work taken as its `cost`."""
        costs = {trial["run_id"]: trial["cost"] for trial in self.top.trials}
        costs = costs or {self.top.run_id: 1}
        whole = sum(costs.values()) * self.top.spec.get("trial_count", 1) / len(costs)
        done = sum(
            costs[run_id] * (run.step / run.spec["steps"] if run.status == RUNNING else 1)
            for run_id, run in self.runs.items()
        )
        if self.first_progress is None and any(map(_is_stepping, self.runs.values())):
            self.first_progress = time.monotonic(), done
        if self.first_progress is None or done <= self.first_progress[1]:
            return "starting"
        since, done_then = self.first_progress
        seconds = (time.monotonic() - since) * (whole - done) / (done - done_then)
        return f"{timedelta(seconds=round(seconds))} left" if seconds >= 1 else "finishing"

    def render(self) -> RenderableType:
        table = Table("run", "", "step", "", box=None, show_header=False)
        running_last = sorted(self.runs.values(), key=lambda run: run.status == RUNNING)
        shown = running_last[-_ROWS:]
        for run in (run for run in self.runs.values() if run in shown):
            bar = ProgressBar(run.spec["steps"], run.step, width=20)
            state = _scores(run) if run.status in (RUNNING, FINISHED) else run.status
            table.add_row(run.name, bar, _steps(run), state)
        footer = self.time_left
        if self.top.is_sweep:
            ended = sum(run.status != RUNNING for run in self.runs.values())
            footer = f"{ended} of {self.top.spec['trial_count']} trials done, {footer}"
        return Group(table, f" {footer}")


def _is_stepping(run: Run) -> bool:
    return run.status == RUNNING and run.step > run.resumed_from


def _steps(run: Run) -> str:
    return f"{run.step}/{run.spec['steps']}"


def _scores(run: Run) -> str:
    names = [name for name in run.metrics if is_loss(name)][-2:]
    return "  ".join(f"{name} {run.metrics[name]:.4g}" for name in names)
