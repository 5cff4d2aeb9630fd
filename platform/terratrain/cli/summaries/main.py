"""Summaries of the commands that train and predict."""

import shlex
from datetime import timedelta

import click

from terratrain.cli.summaries import ROWS_SHOWN, Result, as_text, line, suggest, table
from terratrain.files import without_credentials
from terratrain.metrics import is_score


def _input(config: Result) -> list[str]:
    data = config["data"]
    return [data["source"] or "INPUT"] if data["source"] or data["shards"] else []


def _settings(result: Result) -> None:
    line(f"{result['name']}: {result['about']}")
    for part, title in (("shared", f"for every {result['kind']}"), ("settings", "its own")):
        rows = [
            (
                one["key"],
                one["default"],
                one["meaning"] + f" ({as_text(one['choices'])})" * bool(one["choices"]),
            )
            for one in result[part]
        ]
        if rows:
            line()
            table(rows, [title, "default", ""])
    for key, names in result["presets"].items():
        line(f" Presets: {key}={'|'.join(names)}")
    suggest(f"{'train' if result['kind'] == 'task' else 'sweep'} {result['name']} KEY=VALUE")


def tasks(result: Result) -> None:
    if "settings" in result:
        _settings(result)
        return
    table(result["tasks"].items(), ["task", ""])
    line()
    table(result["sweeps"].items(), ["sweep", ""])
    suggest("tasks NAME", "train TASK data.source=FILE", "sweep SWEEP data.source=FILE")


def inspect(result: Result) -> None:
    table(result.items())
    file = without_credentials(click.get_current_context().params["file"])
    settings = shlex.join([f"data.source={file}", f"data.target={result['variable']}"])
    suggest("tasks", f"train TASK {settings}")


def synth(result: Result) -> None:
    line(f"Wrote synthetic data to {result['output']}")
    suggest(f"train {result['task']} data.source={shlex.quote(result['output'])}")


def prepare(result: Result) -> None:
    line(f"Records ({as_text(result['records'])}) are in {result['shards']}")
    suggest(f"train {result['task']} data.shards={shlex.quote(result['shards'])}")


def train(result: Result) -> None:
    run_id = result["run_id"]
    resumed = f", resumed from {result['resumed_from']}" if result["resumed_from"] else ""
    line(
        f"Run {run_id}: {result['status']} at step {result['steps']}{resumed}. {result['message']}"
    )
    scores_first = sorted(result["metrics"].items(), key=lambda item: not is_score(item[0]))
    table(item for item in scores_first if not item[0].endswith("lr_share"))
    line(f"The model, plots and checkpoints are in {result['folder']}")
    if result["failure"]:
        line(f"THE MODEL FAILED ITS CHECK. {result['failure']}")
    elif result["status"] == "FINISHED":
        predict = shlex.join(["predict", run_id, *_input(result["config"]), "-o", "prediction.nc"])
        suggest(predict, f"register {run_id} --name NAME", "ui")
    else:
        suggest(f"resume {run_id}")


def _dry_run(result: Result) -> None:
    counts = ("parameters", "steps", "epochs", "flops", "memory_gb", "device_hours")
    columns = ["name", *(name for name in counts if name in result["trials"][0])]
    table(([trial[name] for name in columns] for trial in result["trials"]), columns)
    if "seconds" in result:
        line(
            f"In all, {result['flops']:.3g} FLOPs ({result['flops_without_branching']:.3g} without "
            f"branching) and {result['device_hours']:.3g} device-hours: about "
            f"{timedelta(seconds=round(result['seconds']))} here."
        )
    line(f"{result['trial_count']} trials would run. To run them, leave out --dry-run.")


def _next_run(analysis: Result) -> list[str]:
    command = (analysis.get("next_run") or {}).get("command")
    return [command.removeprefix("terratrain ")] if command else []


def fit_law(result: Result) -> None:
    rows = [(name, result[name], *ends) for name, ends in result["intervals"].items()]
    table(rows, ["", "fit", f"{result['level']:.0%} from", "to"])
    line(result["summary"])
    for doubt in result["doubts"][1:]:
        line(doubt)
    if result["report"]:
        line(f"The report is {result['report']}")
    suggest(*_next_run(result) or ["fit-law CSV_OR_SWEEP_ID --flops BUDGET --report law.html"])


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
    table(rows, ["run", "trial", "status", "parameters", result["metric"], ""])
    line(f"Sweep {sweep_id} is {result['status']}. {result['message'] or result['summary']}")
    line(f"Its plots, reports and journal are in {result['folder']}")
    if result["status"] == "FINISHED":
        suggest(*_next_run(result["analysis"]), f"register {sweep_id} --name NAME", "ui")
    else:
        suggest(f"resume {sweep_id}")


def resume(result: Result) -> None:
    (sweep if "sweep_id" in result else train)(result)


def predict(result: Result) -> None:
    line(f"Wrote {as_text(result['variables'])} ({as_text(result['sizes'])}) to {result['output']}")
    for written in result["tables"].values():
        if rows := written["rows"]:
            table((row.values() for row in rows[:ROWS_SHOWN]), list(rows[0]))
        line(f"All {len(rows)} rows are in {written['path']}")
    if result["plot"]:
        line(f"Its picture is {result['plot']}")
    suggest("evaluate MODEL INPUT")


def evaluate(result: Result) -> None:
    table(result["metrics"].items())
    for rows in result["tables"].values():
        line()
        table((row.values() for row in rows), list(rows[0]))
    suggest("predict MODEL INPUT -o prediction.nc")


def demo(result: Result) -> None:
    line(result["summary"] or "The data is synthetic.")
    for name in ("data", "model_uri", "prediction", "pictures"):
        for place in result[name] if isinstance(result[name], list) else [result[name]]:
            line(f"  {name:<11} {place}")
    suggest("ui", result["on_your_data"])
