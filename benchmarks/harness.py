"""Times entrants in turn, and compares ours with the fastest peer. A module in rows/ has
`contests(folder, smoke)`, which makes its inputs in `folder` and yields `Contest`s."""

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from tempfile import TemporaryFile

import psutil

CLOCKS = ("wall", "cpu")


@dataclass
class Cost:
    wall: float = 0.0
    cpu: float = 0.0

    def __add__(self, other):
        return Cost(self.wall + other.wall, self.cpu + other.cpu)

    def __sub__(self, other):
        return Cost(self.wall - other.wall, self.cpu - other.cpu)


@dataclass
class Result:
    steady: Cost
    start_up: Cost = field(default_factory=Cost)  # paid once, however long the job
    work: float = 1  # how many of the contest's units `steady` did
    quality: dict[str, float] = field(default_factory=dict)


@dataclass
class Contest:
    name: str
    ours: dict[str, Callable[[], Result]]
    peers: dict[str, Callable[[], Result]] = field(default_factory=dict)
    unit: str = "jobs"
    goal: str = ""
    repeats: int = 5
    loss: str | None = None  # ours must match every quality that starts so; lower is better
    tolerance: float = 0.0  # the share by which our loss may pass the peer's
    beside: dict[str, Callable[[], Result]] = field(default_factory=dict)  # do an easier job


def _now():
    both = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return Cost(time.perf_counter(), sum(sum(resource.getrusage(who)[:2]) for who in both))


@contextmanager
def timed():
    """A `Cost` that is filled in at the end. It counts child processes that were waited for."""
    cost, started = Cost(), _now()
    yield cost
    vars(cost).update(vars(_now() - started))


@dataclass
class Finished:
    cost: Cost
    output: str
    peak_gb: float  # of all its processes together, sampled

    @property
    def json(self):
        return json.loads(self.output.splitlines()[-1])

    def result(self, **quality):
        return Result(self.cost, quality=quality | {"peak_gb": self.peak_gb})


def python(*arguments, code=0, **environment):
    """Run Python to its end. Nobody waits for Ray's processes, so their CPU time is sampled."""
    command, sampled, peak = [sys.executable, *map(str, arguments)], {}, 0
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        started = looked = time.perf_counter()
        child = psutil.Popen(command, stdout=output, stderr=errors, env=environment)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            time.sleep(0.005)
            if time.perf_counter() - looked > 0.2:
                looked = time.perf_counter()
                with suppress(psutil.Error):
                    family = [child, *child.children(recursive=True)]
                    sampled |= {process.pid: sum(process.cpu_times()[:2]) for process in family}
                    peak = max(peak, sum(process.memory_info().rss for process in family))
        wall, (_, status, usage) = time.perf_counter() - started, ended
        output.seek(0), errors.seek(0)
        if os.waitstatus_to_exitcode(status) != code:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()[-4000:]}")
        cost = Cost(wall, max(sum(usage[:2]), sum(sampled.values())))
        return Finished(cost, output.read(), peak / 1e9)


def command(*arguments, **options):
    return python("-m", "terratrain", *arguments, **options)


def play(contest, repeats):
    """Each round starts with another entrant, so that none always follows the same one."""
    entrants = list((contest.ours | contest.peers | contest.beside).items())
    results = {name: [] for name, _ in entrants}
    for turn in range(repeats):
        first = turn % len(entrants)
        for name, run in entrants[first:] + entrants[:first]:
            results[name].append(run())
    figures = {name: _figures(own) for name, own in results.items()}
    about = {"contest": contest.name, "unit": contest.unit, "goal": contest.goal}
    ratios = {name: _ratios(contest, figures, name) for name in contest.ours if contest.peers}
    return about | {"repeats": repeats, "entrants": figures, "ratios": ratios}


def _spread(values):
    values = list(values)
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def _figures(results):
    def on_each_clock(value):
        return {clock: _spread(value(one, clock) for one in results) for clock in CLOCKS}

    return {
        "start_up_seconds": on_each_clock(lambda r, clock: getattr(r.start_up, clock)),
        "steady_seconds": on_each_clock(lambda r, clock: getattr(r.steady, clock)),
        "steady_seconds_a_unit": on_each_clock(lambda r, clock: getattr(r.steady, clock) / r.work),
        "whole_seconds_a_unit": on_each_clock(
            lambda r, clock: getattr(r.start_up + r.steady, clock) / r.work
        ),
        "quality": {key: _spread(r.quality[key] for r in results) for key in results[0].quality},
    }


def _matches(contest, own, other):
    losses = {key: one["median"] for key, one in other.items() if key.startswith(contest.loss)}
    return all(
        own[k]["median"] <= loss + abs(loss) * contest.tolerance for k, loss in losses.items()
    )


def _ratios(contest, figures, name):
    """How many times faster than whichever peer is fastest by the same measure."""
    ratios = {}
    for phase in ("steady", "whole"):
        for clock in CLOCKS:
            seconds = {n: f[f"{phase}_seconds_a_unit"][clock]["median"] for n, f in figures.items()}
            peer = min(contest.peers, key=seconds.get)
            ratio = {"peer": peer, "times_faster": seconds[peer] / seconds[name], "counts": True}
            if contest.loss:
                ratio["counts"] = _matches(contest, *(figures[n]["quality"] for n in (name, peer)))
            ratios[f"{phase}_{clock}"] = ratio
    return ratios
