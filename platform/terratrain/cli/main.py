"""The commands. Each calls the Python interface, and imports only what it needs."""

import atexit
import gc
import json
import sys
from pathlib import Path
from typing import Any

import click

import terratrain
from terratrain.cli import cluster, review, tracking
from terratrain.cli.completion import complete_arguments, script
from terratrain.cli.help import HelpfulGroup, keep_examples_whole, no_bare_files
from terratrain.cli.output import command_output
from terratrain.errors import RunError, UserError, explain

_settings = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...", callback=no_bare_files)
_output = click.option("-o", "--output", required=True, type=Path, help="The file to write.")


@click.group(
    cls=HelpfulGroup,
    commands={
        **tracking.commands.commands,
        **cluster.commands.commands,
        **review.commands.commands,
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="terratrain")
def cli() -> None:
    """Train, sweep, track and register models on Earth science data.

    Start with: terratrain demo
    """


@cli.command()
@click.argument("task", required=False)
@command_output
def demo(task: str | None) -> Any:
    """Run the whole job on synthetic data: sweep, register, forecast.

    Example: terratrain demo
    """
    from terratrain.cli.demo import run_demo

    return run_demo(task)


@cli.command()
@click.argument("task_or_sweep", required=False)
@command_output
def tasks(task_or_sweep: str | None) -> Any:
    """List the tasks and sweeps, or the settings of one.

    Example: terratrain tasks TASK
    """
    return terratrain.tasks(task_or_sweep)


@cli.command()
@click.argument("file")
@click.option("--variable", help="By default the first that runs along time.")
@command_output
def inspect(file: str, variable: str | None) -> Any:
    """Show how a file is understood.

    Example: terratrain inspect cube.nc --variable temperature
    """
    return terratrain.inspect(file, variable)


@cli.command()
@click.argument("task")
@_output
@click.argument("options", nargs=-1, metavar="[KEY=VALUE]...")
@command_output
def synth(task: str, output: Path, options: list[str]) -> Any:
    """Write synthetic data in the layout of a task's real data.

    Example: terratrain synth TASK -o cube.nc seed=1
    """
    from terratrain.plugins import task_class

    task_class(task).synthesize(output, options)
    return {"task": task, "output": str(output), "synthetic": True}


@cli.command()
@click.argument("task")
@_settings
@command_output
def prepare(task: str, overrides: list[str]) -> Any:
    """Write a task's shards ahead of time. Training does it when needed.

    Example: terratrain prepare TASK data.source=cube.zarr
    """
    shards = terratrain.prepare(task, overrides)
    return {
        "task": task,
        "shards": shards.location,
        "fingerprint": shards.fingerprint,
        "records": {split: len(records) for split, records in shards.splits.items()},
    }


@cli.command()
@click.argument("task")
@_settings
@command_output
def train(task: str, overrides: list[str]) -> Any:
    """Train one model. `terratrain tasks` lists the tasks.

    Example: terratrain train TASK data.source=cube.nc trainer.workers=2
    """
    return terratrain.train(task, overrides)


@cli.command()
@click.argument("run_id", metavar="RUN_OR_SWEEP_ID")
@_settings
@command_output
def resume(run_id: str, overrides: list[str]) -> Any:
    """Carry on a run or a sweep that stopped.

    Example: terratrain resume a1b2c3d4e5 trainer.workers=4
    """
    return terratrain.resume(run_id, overrides)


@cli.command()
@click.argument("sweep", metavar="NAME")
@_settings
@click.option("--dry-run", is_flag=True, help="Check and list the trials, and keep nothing.")
@command_output
def sweep(sweep: str, overrides: list[str], dry_run: bool) -> Any:
    """Train many models with Ray Tune, and say which is best.

    Example: terratrain sweep search task=TASK data.source=cube.nc sweep.grid.seed=[1,2,3]
    """
    return terratrain.sweep(sweep, overrides, dry_run)


@cli.command()
@click.argument("table_or_id", metavar="CSV_OR_SWEEP_ID")
@click.option("--flops", type=float, help="The budget to plan for, such as 1e18.")
@click.option("--hours", type=float, help="The budget in device-hours.")
@click.option("--drop-highest", default=0, metavar="K", help="Leave out the K highest losses.")
@click.option("--report", type=Path, help="An .html page to write.")
@command_output
def fit_law(table_or_id: str, **options: Any) -> Any:
    """Fit a scaling law, and say which model a budget should train.

    Example: terratrain fit-law a1b2c3d4e5 --hours 500 --report law.html
    """
    return terratrain.fit_law(table_or_id, **options)


@cli.command()
@click.argument("model")
@click.argument("source", metavar="[INPUT]", required=False)
@_output
@click.option("--horizon", metavar="STEPS_OR_DURATION", help="Such as 12 or 90D.")
@click.option("--plot", type=Path, help="A .png or .pdf to draw the result in.")
@click.argument("options", nargs=-1, metavar="[OPTION=VALUE]...")
@command_output
def predict(
    model: str,
    source: str | None,
    output: Path,
    horizon: str | None,
    plot: Path | None,
    options: list[str],
) -> Any:
    """Apply a model: a folder, a run's id, or models:/NAME@ALIAS.

    The output's name ends in .nc, .zarr, .tif or .csv. A model that solves equations needs no
    INPUT, and then uses its own grid.

    Example: terratrain predict models:/best@champion cube.nc -o forecast.nc --horizon 12
    """
    from terratrain.cli.predict import predict_to_file

    return predict_to_file(model, source, output, horizon, plot, options)


@cli.command()
@click.argument("model")
@click.argument("source", metavar="INPUT")
@click.argument("options", nargs=-1, metavar="[KEY=VALUE]...")
@command_output
def evaluate(model: str, source: str, options: tuple[str, ...]) -> Any:
    """Score a model on data, beside the task's baselines.

    Example: terratrain evaluate models:/best@champion cube.nc
    """
    report = terratrain.load(model).evaluate(source, options)
    tables = {name: json.loads(t.to_json(orient="records")) for name, t in report.tables.items()}
    return {"metrics": report.metrics, "tables": tables}


@cli.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), default="bash")
def completion(shell: str) -> None:
    """Print the script that makes Tab complete names and keys.

    Load it in ~/.bashrc or ~/.zshrc with: eval "$(terratrain completion SHELL)"

    Example: terratrain completion fish > ~/.config/fish/completions/terratrain.fish
    """
    click.echo(script(cli, shell))


complete_arguments(cli)
keep_examples_whole(cli)


def main() -> None:
    atexit.register(gc.freeze)  # the last collections would take most of a second
    try:
        cli(prog_name="terratrain")
    except (UserError, RunError, OSError) as error:
        click.echo(f"Error: {explain(error)}", err=True)
        sys.exit(2 if isinstance(error, UserError) else 1)
