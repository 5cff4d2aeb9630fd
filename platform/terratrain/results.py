"""What commands return. With `--json`, these are printed as they are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from terratrain.config.overrides import Config, flatten
from terratrain.metrics import is_score
from terratrain.tracking.run import Run

if TYPE_CHECKING:
    import pandas as pd


def differing(configs: Mapping[str, Config]) -> dict[str, dict[str, Any]]:
    """The values that are not the same in all configs, by key and then by config. Not names."""
    flat = {name: flatten(config) for name, config in configs.items()}
    keys = dict.fromkeys(key for config in flat.values() for key in config if key != "name")
    values = {key: [config.get(key) for config in flat.values()] for key in keys}
    return {
        key: dict(zip(flat, found, strict=True))
        for key, found in values.items()
        if found.count(found[0]) < len(found)
    }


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
    def of(cls, run: Run) -> RunResult:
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

    def history(self) -> pd.DataFrame:
        """Every logged value: a row a step, and a column a metric."""
        from terratrain.review.curves import history

        return history(Run(Path(self.folder)))

    def _headline(self) -> str:
        return (
            f"Run {self.run_id}: {self.status} at step {self.steps}. {self.message} {self.failure}"
        )

    def _repr_html_(self) -> str:
        import pandas as pd

        from terratrain.review import page
        from terratrain.review.curves import plot_curves

        scores = [item for item in self.metrics.items() if is_score(item[0])]
        return page.html(
            self._headline(),
            page.drawing(plot_curves([Run(Path(self.folder))])),
            *page.pictures(sorted(Path(self.folder).glob("plots/*"))),
            page.table(pd.DataFrame(scores, columns=["score", "value"])),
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
    def of(cls, sweep: Run) -> SweepResult:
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

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each trial: its status, the settings that vary, and its metrics."""
        import pandas as pd

        settings = differing({trial.run_id: trial.config for trial in self.trials})
        return pd.DataFrame(
            {"run_id": trial.run_id, "name": trial.name, "status": trial.status}
            | {key: by_run[trial.run_id] for key, by_run in settings.items()}
            | trial.metrics
            for trial in self.trials
        )

    def _repr_html_(self) -> str:
        from terratrain.review import page

        return page.html(
            f"Sweep {self.sweep_id} is {self.status}. {self.message or self.summary}",
            *page.pictures(sorted(Path(self.folder).glob("plots/*"))),
            page.table(self.to_dataframe().filter(["run_id", "name", "status", self.metric])),
        )
