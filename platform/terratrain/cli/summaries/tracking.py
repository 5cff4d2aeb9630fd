"""Summaries of runs on record and registered models."""

import shlex

from terratrain.cli.summaries import ROWS_SHOWN, Result, line, suggest, table
from terratrain.environment import home
from terratrain.models.champion import CHAMPION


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
    name, alias, previous = result["name"], result["alias"], result["previous"]
    if result["promoted"]:
        line(f"{_is_now(result)} {result['reason']}".strip())
        undo = [f"rollback {_naming(result)}"] if previous not in (None, result["version"]) else []
    else:
        line(f"Registered as version {result['version']} of {name}. {result['reason']}")
        line(f"So version {previous} is still the {alias}.")
        undo = [f"register {result['run_id']} --name {_naming(result)} --force"]
    suggest(f"predict {shlex.quote(result['model_uri'])} INPUT -o prediction.nc", *undo)


def rollback(result: Result) -> None:
    line(_is_now(result))


def _is_now(result: Result) -> str:
    is_new = result["previous"] not in (None, result["version"])
    before = f", in place of version {result['previous']}" * is_new
    return f"Version {result['version']} of {result['name']} is now {result['model_uri']}{before}."


def _naming(result: Result) -> str:
    alias = f" --alias {result['alias']}" * (result["alias"] != CHAMPION)
    return shlex.quote(result["name"]) + alias
