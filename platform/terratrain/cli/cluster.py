"""The commands for clusters and their jobs."""

from typing import Any

import click

from terratrain.cli.output import command_output

commands = click.Group()


@commands.command()
@command_output
def doctor() -> Any:
    """Check that this machine can train and track."""
    from terratrain.cli.doctor import examine

    return examine()
