"""What helps a user find the right command, and write it in the right way."""

import shlex
from pathlib import Path
from typing import Any

import click

from terratrain.errors import UserError

SECTIONS = {
    "Start": "demo tasks inspect synth doctor completion",
    "Train": "train sweep resume prepare fit-law",
    "Look at results": "runs ui compare report",
    "Use a model": "predict evaluate register rollback",
    "Share": "export import rerun sync",
    "On a cluster": "submit status logs cancel node",
}


class HelpfulGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if error.ctx and any(one.name == "overrides" for one in error.ctx.command.params):
                hint = "Settings take no dashes: write KEY=VALUE, as in seed=1."
                raise click.UsageError(f"{error.format_message()} {hint}", error.ctx) from None
            raise

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(limit=200))
                        for name in names.split()
                    ]
                )


def no_bare_files(ctx: click.Context, param: click.Parameter, texts: Any) -> Any:
    for text in texts:
        if "=" not in text and Path(text).suffix and Path(text).exists():
            key = "config" if Path(text).suffix in (".yaml", ".yml") else "data.source"
            raise UserError(f"{text!r} is not a setting. Write {key}={shlex.quote(text)}")
    return texts


def keep_examples_whole(group: click.Group) -> None:
    """Click would wrap them, and a command on two lines cannot be pasted."""
    for command in group.commands.values():
        command.help = (command.help or "").replace("Example:", "\b\n    Example:")
