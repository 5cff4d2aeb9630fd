"""A scaling law's answer, for a sweep or a table: what to train, and the command that does it."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from terratrain.config.overrides import dump, flatten, merge, text_of
from terratrain.errors import UserError
from terratrain.files import atomic
from terratrain.tracking.run import FINISHED, Run
from terratrain_sweeps.ranking import rank
from terratrain_sweeps.scaling.budget import flops_per_token, seconds_per_token
from terratrain_sweeps.scaling.findings import Findings, analyse
from terratrain_sweeps.scaling.points import Points, read_points, too_few

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_NOT_INHERITED = (
    *("name", "model.layers", "model.width", "trainer.deepspeed"),
    *("trainer.validate_every", "trainer.keep_best", "trainer.max_minutes"),
)


@dataclass
class Advice:
    findings: Findings
    runs: Sequence[Run] = ()
    next_run: dict[str, Any] = field(default_factory=dict)

    @property
    def summary(self) -> str:
        return self.findings.summary

    @property
    def values(self) -> dict[str, Any]:
        return self.findings.values | {"next_run": self.next_run or None}

    @cached_property
    def figures(self) -> dict[str, Figure]:
        from terratrain_sweeps.scaling.plots import figures
        from terratrain_sweeps.splits_plot import splits_plot

        has_both_splits = len(strictest(self.runs)) < len(self.runs)
        return figures(self.findings) | (
            {"splits": splits_plot(self.runs)} if has_both_splits else {}
        )

    def page(self) -> str:
        from terratrain_sweeps.scaling.report import html_report

        return html_report(self.findings, self.figures, self.next_run.get("command"))


def fit_law(
    source: str | Path | pd.DataFrame,
    flops: float | None = None,
    hours: float | None = None,
    drop_highest: int = 0,
    report: str | Path | None = None,
) -> dict[str, Any]:
    """The law of a table of runs or of a sweep's id, and the best use of a budget."""
    if report and Path(report).suffix not in (".html", ".htm"):
        raise UserError(f"The report is a web page. End the name {report} in .html.")
    if isinstance(source, str) and source.isalnum() and not Path(source).exists():
        sweep = Run.find(source)
        if not sweep.is_sweep or "size" not in sweep.config["model"]:
            raise UserError(f"{source} is no sweep of model sizes. Give one's id, or a CSV.")
        if drop_highest:
            raise UserError("A sweep's law uses all of its runs. Leave out --drop-highest.")
        advice = advise(sweep, flops, hours)
    else:
        advice = Advice(analyse(read_points(source, drop_highest), flops, hours))
    if problem := too_few(advice.findings.points):
        raise UserError(problem)
    if report:
        Path(report).parent.mkdir(parents=True, exist_ok=True)
        with atomic(Path(report)) as draft:
            draft.write_text(advice.page(), encoding="utf-8")
    return advice.values | {"summary": advice.summary, "report": report and str(report)}


def strictest(runs: Sequence[Run]) -> list[Run]:
    """Less those under a random split, if there are others."""
    return [run for run in runs if run.config["data"].get("split") != "random"] or list(runs)


def advise(sweep: Run, flops: float | None = None, hours: float | None = None) -> Advice:
    runs = [sweep.sibling(trial["run_id"]).refresh() for trial in sweep.refresh().trials]
    runs = [run for run in runs if run.exists]
    done = [r for r in runs if r.status == FINISHED and {"val_loss", "flops"} <= r.metrics.keys()]
    if not done:
        raise UserError(f"No run of {sweep.run_id} has finished with a val_loss. Resume it first.")
    chosen = _best_settings(strictest(done))
    dropped = [
        f"{run.name} is left out, since it is {run.status}. {run.message}".strip()
        for run in runs
        if run not in done
    ]
    findings = analyse(_points(chosen, dropped, sweep), flops, hours, coupled=True)
    advice = Advice(findings, done)
    if findings.recommendation:
        with suppress(UserError):  # no model is that large
            advice.next_run = _next_run(chosen, findings)
    return advice


def _best_settings(runs: Sequence[Run]) -> list[Run]:
    """Where a grid tunes each size and length, the seeds of its best setting."""
    by_point: dict[tuple[int, int], list[Run]] = defaultdict(list)
    for run in runs:
        by_point[run.spec["parameters"], run.spec["tokens"]].append(run)
    chosen = []
    for rivals in by_point.values():
        best = rank(rivals, "val_loss", "min")[0]
        chosen += [run for run in rivals if run.run_id in best["run_ids"]]
    return chosen


def _points(runs: Sequence[Run], dropped: list[str], sweep: Run) -> Points:
    return Points(
        parameters=np.array([run.spec["parameters"] for run in runs]),
        tokens=np.array([run.spec["tokens"] for run in runs]),
        flops=np.array([run.metrics["flops"] for run in runs]),
        loss=np.array([run.metrics["val_loss"] for run in runs]),
        trunks=np.array([run.spec.get("trunk", run.run_id) for run in runs]),
        unique_tokens=runs[0].spec["unique_tokens"],
        seconds=np.array([_device_seconds(run) for run in runs]),
        labels=["{layers}x{width}".format(**run.config["model"]) for run in runs],
        dropped=dropped,
        synthetic=sweep.spec["synthetic"],
        title=sweep.name,
    )


def _device_seconds(run: Run) -> float:
    return run.metrics["step_seconds"] * run.spec["steps"] * run.config["trainer"]["workers"]


def _next_run(runs: Sequence[Run], findings: Findings) -> dict[str, Any]:
    """The nearest model that exists, with the steps that spend the same budget."""
    from terratrain.config.compose import compose, restore
    from terratrain.models.build import outline_task
    from terratrain.models.folder import read_description

    plan, points = findings.recommendation, findings.points
    assert plan
    like = min(runs, key=lambda run: run.metrics["val_loss"])
    size = round(plan.parameters)
    settings = restore(merge(like.config, {"model": {"size": size, "width": None, "layers": None}}))
    task = outline_task(settings, read_description(like.model_folder)["facts"], like.folder)
    parameters = sum(parameter.numel() for parameter in task.parameters())
    cost = (seconds_per_token if plan.budget == "hours" else flops_per_token)(points)
    tokens_a_step = like.spec["tokens"] // like.spec["steps"]
    tokens = plan.tokens * float(cost(plan.parameters) / cost(parameters))
    steps = max(round(tokens / tokens_a_step), 1)

    config, defaults = flatten(like.config), flatten(dump(compose(like.config["task"], {})))
    overrides = {
        key: value
        for key, value in config.items()
        if value != defaults.get(key) and not key.startswith(_NOT_INHERITED)
    }
    warmup = min(round(config["trainer.warmup"] * like.spec["steps"]) / steps, 0.2)
    overrides |= {
        "model.size": size,
        "trainer.steps": steps,
        "trainer.warmup": float(f"{warmup:.3g}"),
    }
    texts = [f"{key}={text_of(value)}" for key, value in overrides.items()]
    loss, low, high = findings.predict(parameters, steps * tokens_a_step, one_run=True)
    return {
        "parameters": parameters,
        "tokens": steps * tokens_a_step,
        "loss": loss,
        "loss_interval": [low, high],
        "overrides": texts,
        "command": shlex.join(["terratrain", "train", like.config["task"], *texts]),
    }
