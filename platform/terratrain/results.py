"""What commands return. With `--json`, these are printed as they are."""

from dataclasses import dataclass
from typing import Any

from terratrain.tracking.run import Run


class Result:
    """Fields read as attributes or, as in the JSON, by key."""

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]


@dataclass
class RunResult(Result):
    run_id: str
    name: str
    status: str
    message: str
    failure: str  # why the task's own check rejects the model, if it does
    model_uri: str | None
    steps: int
    resumed_from: int
    metrics: dict[str, float]
    config: dict[str, Any]
    folder: str

    @classmethod
    def of(cls, run: Run) -> "RunResult":
        run.refresh()
        return cls(
            run.run_id,
            run.name,
            run.status,
            run.message,
            run.failure,
            run.model_uri,
            run.step,
            run.resumed_from,
            run.metrics,
            run.config,
            str(run.folder),
        )


@dataclass
class SweepResult(Result):
    sweep_id: str
    status: str
    message: str
    trials: list[RunResult]
    best: RunResult | None
    analysis: dict[str, Any]
    summary: str
    folder: str
    metric: str

    @classmethod
    def of(cls, sweep: Run) -> "SweepResult":
        runs = (sweep.sibling(trial["run_id"]) for trial in sweep.refresh().trials)
        trials = {run.run_id: RunResult.of(run) for run in runs if run.exists}
        return cls(
            sweep.run_id,
            sweep.status,
            sweep.message,
            list(trials.values()),
            trials.get(sweep.result.get("best", "")),
            sweep.result.get("analysis", {}),
            sweep.result.get("summary", ""),
            str(sweep.folder),
            sweep.config["sweep"]["metric"],
        )
