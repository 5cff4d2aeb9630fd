"""The commands for runs on record and registered models."""

from typing import Any

import click

import terratrain
from terratrain.cli.output import command_output

commands = click.Group()


@commands.command()
@command_output
def runs() -> Any:
    """List runs and sweeps, newest first.

    Example: terratrain runs
    """
    return {"runs": terratrain.runs()}


@commands.command()
@click.option("--port", type=click.IntRange(1, 65535), help="By default 5000, or a free one.")
def ui(port: int | None) -> None:
    """Browse runs and models in MLflow.

    While it is up, it also shows the runs of cluster jobs as they train.

    Example: terratrain ui --port 8080
    """
    from terratrain.cli.ui import serve

    serve(port)


@commands.command()
@click.option(
    "--all", "afresh", is_flag=True, help="Send everything, as to a store that was reset."
)
@command_output
def sync(afresh: bool) -> Any:
    """Send MLflow whatever it missed.

    Example: terratrain sync --all
    """
    return {"synced": terratrain.sync(afresh)}


@commands.command()
@click.argument("run_id", metavar="RUN_OR_SWEEP_ID")
@click.option("--name", required=True)
@click.option("--alias", default="champion", show_default=True)
@click.option("--force", is_flag=True, help="Even if it is no better, or failed its check.")
@command_output
def register(run_id: str, name: str, alias: str, force: bool) -> Any:
    """Put a run's model, or a sweep's best, in the registry.

    The alias champion moves only to a model that is at least as good on the same validation data.

    Example: terratrain register a1b2c3d4e5 --name best
    """
    return terratrain.register(run_id, name, alias, force)


@commands.command()
@click.argument("name")
@click.option("--alias", default="champion", show_default=True)
@command_output
def rollback(name: str, alias: str) -> Any:
    """Give a model's alias back to the version that had it before.

    Example: terratrain rollback best
    """
    return terratrain.rollback(name, alias)
