"""Each command's result for people: what came of it, where it is, and what to type next."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.table import Table

from terratrain.environment import home

Result = Mapping[str, Any]

_ROWS_SHOWN = 40
_ABOUT_SPEED = (
    "_step",
    "_seconds",
    "_second",
    "_gb",
    "data_wait",
    "mfu",
    "parameters",
    "flops",
    "tokens",
)
_terminal = Console(markup=False, emoji=False, highlight=False)
_out = _terminal if _terminal.is_terminal else Console(markup=False, emoji=False, width=200)


def _line(text: str = "") -> None:
    _out.print(text, soft_wrap=True)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= value < 1e9 else f"{value:.6g}"
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(inner)}" for key, inner in value.items())
    return "" if value is None else str(value)


def _table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
    table = Table(*header, box=None, show_header=bool(header))
    for row in rows:
        table.add_row(*map(_text, row))
    for column in table.columns:
        column.overflow = "fold"
    _out.print(table)


def _next(*commands: str) -> None:
    _line("\nNext:")
    for command in commands:
        _line(f"  terratrain {command}")


def _source(config: Result) -> str:
    return shlex.quote(config["data"]["source"] or "INPUT")


def tasks(result: Result) -> None:
    _table(result["tasks"].items(), ["task", ""])
    _line()
    _table(result["sweeps"].items(), ["sweep", ""])
    _next("train TASK data.source=FILE", "sweep SWEEP data.source=FILE")


def inspect(result: Result) -> None:
    _table(result.items())
    _next(f"train TASK data.source=FILE data.target={shlex.quote(result['variable'])}")


def synth(result: Result) -> None:
    _line(f"Wrote synthetic data to {result['output']}")
    _next(f"train {result['task']} data.source={shlex.quote(result['output'])}")


def prepare(result: Result) -> None:
    _line(f"Records ({_text(result['records'])}) are in {result['shards']}")
    _next(f"train {result['task']} data.shards={shlex.quote(result['shards'])}")


def train(result: Result) -> None:
    run_id = result["run_id"]
    resumed = f", resumed from {result['resumed_from']}" if result["resumed_from"] else ""
    _line(
        f"Run {run_id}: {result['status']} at step {result['steps']}{resumed}. {result['message']}"
    )
    scores_first = sorted(
        result["metrics"].items(), key=lambda item: item[0].endswith(_ABOUT_SPEED)
    )
    _table(item for item in scores_first if not item[0].endswith("lr_share"))
    _line(f"The model, plots and checkpoints are in {result['folder']}")
    if result["failure"]:
        _line(f"THE MODEL FAILED ITS CHECK. {result['failure']}")
    elif result["status"] == "FINISHED":
        predict = f"predict {run_id} {_source(result['config'])} -o prediction.nc"
        _next(predict, f"register {run_id} --name NAME", "ui")
    else:
        _next(f"resume {run_id}")


def _dry_run(result: Result) -> None:
    counts = ("parameters", "steps", "epochs", "flops", "memory_gb", "device_hours")
    columns = ["name", *(name for name in counts if name in result["trials"][0])]
    _table(([trial[name] for name in columns] for trial in result["trials"]), columns)
    if "seconds" in result:
        _line(
            f"In all, {result['flops']:.3g} FLOPs ({result['flops_without_branching']:.3g} without "
            f"branching) and {result['device_hours']:.3g} device-hours: about "
            f"{timedelta(seconds=round(result['seconds']))} here."
        )
    _line(f"{result['trial_count']} trials would run. To run them, leave out --dry-run.")


def _next_run(analysis: Result) -> list[str]:
    command = (analysis.get("next_run") or {}).get("command")
    return [command.removeprefix("terratrain ")] if command else []


def fit_law(result: Result) -> None:
    rows = [(name, result[name], *ends) for name, ends in result["intervals"].items()]
    _table(rows, ["", "fit", f"{result['level']:.0%} from", "to"])
    _line(result["summary"])
    for doubt in result["doubts"][1:]:
        _line(doubt)
    if result["report"]:
        _line(f"The report is {result['report']}")
    _next(*_next_run(result) or ["fit-law CSV_OR_SWEEP_ID --flops BUDGET --report law.html"])


def sweep(result: Result) -> None:
    if "sweep_id" not in result:
        _dry_run(result)
        return
    sweep_id = result["sweep_id"]
    rows = [
        (
            trial["run_id"],
            trial["name"],
            trial["status"],
            trial["metrics"].get("parameters"),
            trial["metrics"].get(result["metric"]),
            "best" if trial == result["best"] else trial["message"],
        )
        for trial in result["trials"]
    ]
    _table(rows, ["run", "trial", "status", "parameters", result["metric"], ""])
    _line(f"Sweep {sweep_id} is {result['status']}. {result['message'] or result['summary']}")
    _line(f"Its plots, reports and journal are in {result['folder']}")
    if result["status"] == "FINISHED":
        _next(*_next_run(result["analysis"]), f"register {sweep_id} --name NAME", "ui")
    else:
        _next(f"resume {sweep_id}")


def resume(result: Result) -> None:
    (sweep if "sweep_id" in result else train)(result)


def runs(result: Result) -> None:
    if not result["runs"]:
        _line(f"There are no runs in {home()}")
        _next("demo")
        return
    rows = [
        (
            run["run_id"],
            "  " * bool(run["parent"]) + run["name"],
            run["status"],
            run["created"][:16].replace("T", " "),
            run["steps"] if run["kind"] == "run" else "",
            run["metrics"].get("val_loss", run["metrics"].get("best_val_loss")),
        )
        for run in result["runs"]
    ]
    _table(rows[:_ROWS_SHOWN], ["id", "name", "status", "started (UTC)", "steps", "val_loss"])
    if len(rows) > _ROWS_SHOWN:
        _line(f"and {len(rows) - _ROWS_SHOWN} older ones, which --json lists.")
    _line(f"They are in {home() / 'runs'}")
    _next("ui", "register ID --name NAME")


def sync(result: Result) -> None:
    _line(f"MLflow is up to date. Runs sent: {result['synced']}.")
    _next("ui")


def doctor(result: Result) -> None:
    _table((check["status"], check["name"], check["detail"]) for check in result["checks"])
    if result["ok"]:
        _next("demo")


def register(result: Result) -> None:
    _line(f"Version {result['version']} of {result['name']} is now {result['model_uri']}")
    _next(f"predict {shlex.quote(result['model_uri'])} INPUT -o prediction.nc")


def predict(result: Result) -> None:
    _line(f"Wrote {_text(result['variables'])} ({_text(result['sizes'])}) to {result['output']}")
    for table in result["tables"].values():
        if rows := table["rows"]:
            _table((row.values() for row in rows[:_ROWS_SHOWN]), list(rows[0]))
        _line(f"All {len(rows)} rows are in {table['path']}")
    if result["plot"]:
        _line(f"Its picture is {result['plot']}")
    _next("evaluate MODEL INPUT")


def evaluate(result: Result) -> None:
    _table(result["metrics"].items())
    for rows in result["tables"].values():
        _line()
        _table((row.values() for row in rows), list(rows[0]))
    _next("predict MODEL INPUT -o prediction.nc")


def demo(result: Result) -> None:
    _line(result["summary"] or "The data is synthetic.")
    for name in ("data", "model_uri", "prediction", "pictures"):
        for place in result[name] if isinstance(result[name], list) else [result[name]]:
            _line(f"  {name:<11} {place}")
    _next("ui", result["on_your_data"])
