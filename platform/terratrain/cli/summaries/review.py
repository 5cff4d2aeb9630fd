"""Summaries of comparisons, reports, bundles and reruns."""

import shlex
from itertools import groupby
from pathlib import Path

from terratrain.cli.summaries import ROWS_SHOWN, Result, line, suggest, table

_SCORES_SHOWN = 12  # for each setting, or fewer where there are many


def compare(result: Result) -> None:
    settings = result["settings"]
    rows = [
        (run["run_id"], run["name"], *(str(by_run[run["run_id"]]) for by_run in settings.values()))
        for run in result["runs"]
    ]
    header = ["run", "name", *settings]
    if len(settings) > len(rows):  # turned, so that it fits the screen
        header, *rows = zip(header, *rows, strict=True)  # type: ignore[assignment]
    table(rows, header)
    if not settings:
        line("Their settings are the same.")
    groups = [list(rows) for _, rows in groupby(result["differences"], lambda row: row["runs"])]
    most = min(max(ROWS_SHOWN // max(len(groups), 1), 1), _SCORES_SHOWN)
    shown = [_difference(row) for group in groups for row in group[:most]]
    if shown:
        line(f"\nAgainst {_ids(groups[0][0]['against'])}:")
        table(
            shown,
            ["run", "score", "value", "against", "difference", f"{result['level']:.0%} interval"],
        )
    for over in dict.fromkeys(filter(None, (row["over"] for row in result["differences"]))):
        line(f"Intervals are over {over}.")
    for text in (*result["notes"], *(f"WARNING: {warning}" for warning in result["warnings"])):
        line(text)
    line(f"The curves and all {len(result['differences'])} differences are in {result['folder']}")
    suggest("report ID", "register ID --name NAME")


def _ids(ids: list[str]) -> str:
    return ids[0] + f" ({len(ids)} seeds)" * (len(ids) > 1)


def _difference(row: Result) -> tuple[str, ...]:
    numbers = f"{row['value']:.4g}", f"{row['reference']:.4g}", f"{row['difference']:+.2g}"
    interval = f"{row['low']:+.2g} to {row['high']:+.2g}" if row["over"] else ""
    return _ids(row["runs"]), row["metric"], *numbers, interval


def report(result: Result) -> None:
    names = sorted(Path(file).relative_to(result["folder"]) for file in result["files"])
    by_stem = groupby(names, lambda name: name.with_suffix(""))
    table((str(stem), " ".join(name.suffix[1:] for name in kinds)) for stem, kinds in by_stem)
    for note in result["notes"]:
        line(note)
    line(f"They are in {result['folder']}")
    suggest(f"export {result['run_id']}")


def _rerun_command(result: Result) -> str:
    return f"rerun {result['run_id']}" + " data.source=FILE" * bool(result["source"])


def _code(result: Result) -> None:
    if result["uncommitted"]:
        line(f"It ran at commit {result['git_commit']}, with the changes in its uncommitted.diff.")
    if result["left_out"]:
        line(f"Changes too large for the diff, or binary: {', '.join(result['left_out'])}")


def export(result: Result) -> None:
    line(f"Wrote {result['bundle']} ({result['bytes'] / 1e6:.2f} MB).")
    _code(result)
    if result["source"]:
        line(f"It does not hold the data, {result['source']}")
    suggest(f"import {shlex.quote(result['bundle'])}", _rerun_command(result))


def import_run(result: Result) -> None:
    trials = f" and its {len(result['trials'])} trials" * bool(result["trials"])
    line(f"Imported {result['run_id']}{trials} to {result['folder']}")
    _code(result)
    for path in result["code"][:1]:
        line(f"Its network is Python code, which runs when you use the model. Read {path} first.")
    suggest("ui", _rerun_command(result))


def rerun(result: Result) -> None:
    line(
        f"Run {result['run_id']}: {result['status']} at step {result['steps']}. {result['message']}"
    )
    line(result["verdict"])
    if result["changes"]:
        line(f"Changed since then: {'; '.join(result['changes'])}.")
    suggest(f"compare {result['rerun_of']} {result['run_id']}")
