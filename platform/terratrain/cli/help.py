"""`terratrain --help`: the commands in the order in which a user comes to need them."""

import click

SECTIONS = {
    "Start": "demo tasks inspect synth doctor completion",
    "Train": "train sweep resume prepare fit-law",
    "Look at results": "runs ui compare report",
    "Use a model": "predict evaluate register rollback",
    "Share": "export import rerun sync",
    "On a cluster": "submit status logs cancel node",
}


class SectionedGroup(click.Group):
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


def keep_examples_whole(group: click.Group) -> None:
    """Click would wrap them, and a command on two lines cannot be pasted."""
    for command in group.commands.values():
        command.help = (command.help or "").replace("Example:", "\b\n    Example:")
