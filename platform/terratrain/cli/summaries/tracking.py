"""Summaries of runs on record and registered models."""

import shlex

from terratrain.cli.summaries import ROWS_SHOWN, Result, line, suggest, table
from terratrain.environment import home


def runs(result: Result) -> None:
    if not result["runs"]:
        line(f"There are no runs in {home()}")
        suggest("demo")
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
    table(rows[:ROWS_SHOWN], ["id", "name", "status", "started (UTC)", "steps", "val_loss"])
    if len(rows) > ROWS_SHOWN:
        line(f"and {len(rows) - ROWS_SHOWN} older ones, which --json lists.")
    line(f"They are in {home() / 'runs'}")
    suggest("ui", "register ID --name NAME")


def sync(result: Result) -> None:
    line(f"MLflow is up to date. Runs sent: {result['synced']}.")
    suggest("ui")


def register(result: Result) -> None:
    line(f"Version {result['version']} of {result['name']} is now {result['model_uri']}")
    suggest(f"predict {shlex.quote(result['model_uri'])} INPUT -o prediction.nc")
