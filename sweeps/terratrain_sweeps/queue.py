"""Which trial runs next. The sweep's journal is the only state, so a resumed sweep repeats none."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from terratrain.config.overrides import dump
from terratrain.launch.chain import Link, is_settled
from terratrain.launch.spec import check_same_data
from terratrain.tracking.run import Run, new_id
from terratrain_sweeps.plan import Chain, Overrides, chains

if TYPE_CHECKING:
    from terratrain_sweeps.sweep import Sweep


class TrialQueue:
    """A sweep is one or more points, each crossed with the grid. Optuna picks the points."""

    def __init__(self, sweep: Sweep, run: Run) -> None:
        self.sweep, self.run, self.grid = sweep, run, sweep.grid()
        self.points: list[Overrides] = []
        self.run_ids: dict[tuple[int, int], str] = {}  # by point and cell of the grid
        self.waiting: deque[tuple[int, Chain]] = deque()
        self.unsettled: dict[int, int] = {}  # chains to go, by point
        for event in run.refresh().trials:
            self.run_ids[event["point"], event["cell"]] = event["run_id"]
            self.points += [event["sampled"]] * (event["point"] == len(self.points))
        self.study = self._new_study() if sweep.space() else None
        for point in range(len(self.points)):
            self._enqueue(point)
        if not self.points:
            self._add_point()

    def _new_study(self) -> Any:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # A resumed sweep must not draw its first points again.
        seed = (self.sweep.base.seed + 1_000_003 * len(self.points)) % 2**32
        if self.sweep.settings.sampler == "random":
            sampler: Any = optuna.samplers.RandomSampler(seed)
        else:
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
        direction: Any = "minimize" if self.sweep.settings.mode == "min" else "maximize"
        return optuna.create_study(sampler=sampler, direction=direction)

    @property
    def has_work(self) -> bool:
        return bool(self.waiting) or len(self.points) < self.sweep.points

    def _add_point(self) -> None:
        self.points.append(self.study.ask(self.sweep.space()).params if self.study else {})
        self._enqueue(len(self.points) - 1)

    def _enqueue(self, point: int) -> None:
        sampled = self.points[point]
        trials = [self.sweep.trial(sampled | cell) for cell in self.grid]
        for cell, trial in enumerate(trials):
            if (point, cell) not in self.run_ids:
                self.run_ids[point, cell] = run_id = new_id()
                self.run.log(
                    "trial", run_id=run_id, point=point, cell=cell, sampled=sampled, cost=trial.work
                )
        runs = [self._run_of(point, cell) for cell in range(len(trials))]
        for run, trial in zip(runs, trials, strict=True):
            if run.exists:
                check_same_data(run, trial.shards)
        to_run = [
            (point, chain)
            for chain in self.sweep.in_order(chains(trials, self.sweep.trunk))
            if not all(is_settled(runs[cell]) for cell in chain.cells)
        ]
        self.waiting += to_run
        self.unsettled[point] = len(to_run)
        self._learn_from(point)

    def _run_of(self, point: int, cell: int) -> Run:
        return self.run.sibling(self.run_ids[point, cell]).refresh()

    def _learn_from(self, point: int) -> None:
        """Once a point's trials have ended, Optuna gets its best setting's mean over seeds."""
        if self.study is None or self.unsettled[point]:
            return
        from optuna.trial import TrialState, create_trial

        ranking = self.sweep.rank([self._run_of(point, cell) for cell in range(len(self.grid))])
        whole = bool(ranking) and not ranking[0]["unfinished"]
        self.study.add_trial(
            create_trial(
                state=TrialState.COMPLETE if whole else TrialState.PRUNED,
                value=ranking[0]["mean"] if whole else None,
                params=self.points[point],
                distributions=self.sweep.space(),
            )
        )

    def take(self) -> tuple[int, list[Link]]:
        """The next chain, and its point."""
        if not self.waiting:
            self._add_point()
        point, chain = self.waiting.popleft()
        links = []
        for cell, fork_at in zip(chain.cells, chain.forks, strict=True):
            trial = self.sweep.trial(self.points[point] | self.grid[cell])
            spec = trial.spec | {"parent": self.run.run_id, "overrides": dump(trial.overrides)}
            spec["shares_stages"] = self.sweep.settings.share_stages
            if len(chain.cells) > 1:
                spec |= {"trunk": chain.trunk, "fork_at": fork_at if cell != chain.cells[-1] else 0}
            folder = self.run.sibling(self.run_ids[point, cell]).folder
            links.append(Link(folder, spec, trial.shards.location))
        return point, links

    def ended(self, point: int, links: list[Link]) -> None:
        if any(self.sweep.lacks_metric(Run(link.folder).refresh()) for link in links):
            self.run.request_stop("The sweep's metric is unknown.")
        self.unsettled[point] -= 1
        self._learn_from(point)
