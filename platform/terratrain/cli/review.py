"""The commands for runs that are done: compare, redraw, hand on and repeat."""

from pathlib import Path
from typing import Any

import click

import terratrain
from terratrain.cli.output import command_output

commands = click.Group()

_run_id = click.argument("run_id", metavar="RUN_OR_SWEEP_ID")
_data = click.argument("overrides", nargs=-1, metavar="[data.source=FILE]")
_folder = click.option("-o", "--output", type=Path, help="The folder to write in.")


@commands.command()
@click.argument("run_ids", nargs=-1, required=True, metavar="ID...")
@_folder
@command_output
def compare(run_ids: tuple[str, ...], output: Path | None) -> Any:
    """Show how runs differ in settings, curves and scores.

    Each is held against the first. Runs that differ only in their seed count as one setting. A
    sweep stands for its best trial or, alone, for all of them.

    Example: terratrain compare a1b2c3d4e5 f6e5d4c3b2
    """
    return terratrain.compare(run_ids, output=output)


@commands.command()
@_run_id
@_data
@_folder
@command_output
def report(run_id: str, overrides: list[str], output: Path | None) -> Any:
    """Redraw every figure as PNG and PDF, with its numbers as CSV.

    Example: terratrain report a1b2c3d4e5 -o figures
    """
    return terratrain.report(run_id, overrides, output)


@commands.command()
@_run_id
@click.option("-o", "--output", type=Path, help="The file to write; by default ID.zip.")
@command_output
def export(run_id: str, output: Path | None) -> Any:
    """Bundle a run or a sweep for a colleague, without its data.

    Example: terratrain export a1b2c3d4e5 -o run.zip
    """
    return terratrain.export(run_id, output)


@commands.command("import")
@click.argument("bundle", type=Path)
@command_output
def import_run(bundle: Path) -> Any:
    """Add an exported run to this home and to MLflow.

    Example: terratrain import run.zip
    """
    return terratrain.import_run(bundle)


@commands.command()
@_run_id
@_data
@command_output
def rerun(run_id: str, overrides: list[str]) -> Any:
    """Train a run again, and say whether the losses match.

    The exit code is 1 if they do not.

    Example: terratrain rerun a1b2c3d4e5 data.source=/data/cube.nc
    """
    again = terratrain.rerun(run_id, overrides)
    return vars(again) | {"ok": again.matches}
