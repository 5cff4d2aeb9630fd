"""The commands for clusters and their jobs."""

import signal
from typing import Any

import click

import terratrain
from terratrain.cli.output import command_output

commands = click.Group()

_id = click.argument("run_id", metavar="RUN_OR_SWEEP_ID")


@commands.command()
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@command_output
def doctor(overrides: list[str]) -> Any:
    """Check that this machine, or a cluster, can train and track.

    Example: terratrain doctor cluster=ray cluster.storage=s3://bucket/runs
    """
    from terratrain.cli.doctor import examine
    from terratrain.config.compose import compose_cluster
    from terratrain.config.yaml_file import read_overrides

    return examine(compose_cluster(read_overrides(overrides)))


@commands.command()
@click.argument("scheduler", type=click.Choice(["slurm", "kubernetes"]))
@click.option("--dry-run", is_flag=True, help="Print the script or manifest, and keep nothing.")
@click.argument("command", nargs=-1, metavar="-- train|sweep|resume|doctor ...")
@command_output
def submit(scheduler: str, dry_run: bool, command: tuple[str, ...]) -> Any:
    """Put a command in a cluster's queue, with its settings and code as they are now.

    Example: terratrain submit slurm -- train TASK data.source=cube.nc cluster.nodes=2
    """
    return terratrain.submit(scheduler, command, dry_run)


@commands.command()
@_id
@command_output
def status(run_id: str) -> Any:
    """Show where a run or a sweep stands, and which worker failed and why.

    Example: terratrain status a1b2c3d4e5
    """
    return terratrain.status(run_id)


@commands.command()
@_id
@click.option("--lines", default=40, type=click.IntRange(1), help="From the end of each log.")
@command_output
def logs(run_id: str, lines: int) -> Any:
    """Show the logs of a job and its workers.

    Example: terratrain logs a1b2c3d4e5 --lines 200
    """
    return {"logs": terratrain.logs(run_id, lines)}


@commands.command()
@_id
@command_output
def cancel(run_id: str) -> Any:
    """Save and stop a run or a sweep, and take its job out of the queue.

    Example: terratrain cancel a1b2c3d4e5
    """
    return terratrain.cancel(run_id)


@commands.command()
@click.option("--join", metavar="HOST:PORT", help="The head. Without it, this node is the head.")
@click.option("--port", default=6379, show_default=True, help="The head's own.")
@click.option("--interface", help="To listen on. By default that of the host's name.")
@click.option("--cpus", type=click.IntRange(0), help="By default all.")
@click.option("--gpus", type=click.IntRange(0), help="By default all.")
def node(
    join: str | None, port: int, interface: str | None, cpus: int | None, gpus: int | None
) -> None:
    """Make this machine a node of a Ray cluster, until Ctrl-C. It needs RAY_AUTH_TOKEN.

    Example: terratrain node --join 10.0.0.1:6379
    """
    from terratrain.errors import RunError
    from terratrain.hosts import own_address
    from terratrain.launch.ray_node import ray_node

    address = None if join and not interface else own_address(interface)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with ray_node(address, join, cpus, gpus, port) as started:
            click.echo(f"This node is up. To train on it: export RAY_ADDRESS={started.head}")
            started.process.wait()
            raise RunError("Ray stopped on this node, perhaps because its head did.")
    except KeyboardInterrupt:
        pass
