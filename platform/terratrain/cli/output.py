"""Standard output holds a command's result and nothing else: JSON, or a summary for people."""

import functools
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click


def command_output(function: Callable[..., Any]) -> Callable[..., None]:
    @click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    @functools.wraps(function)
    def command(as_json: bool, **arguments: Any) -> None:
        with _stdout_to_stderr():
            result = json.loads(json.dumps(function(**arguments), default=vars))
        if as_json:
            click.echo(json.dumps(result))
        elif "scheduler" in result:  # whatever the command, it was queued
            import_module("terratrain.cli.summaries.cluster").submit(result)
        else:
            summaries = import_module(function.__module__.replace(".cli.", ".cli.summaries."))
            getattr(summaries, function.__name__)(result)
        sys.exit(_exit_code(result))

    return command


def _exit_code(result: dict[str, Any]) -> int:
    """A job that a signal stopped has not succeeded, and scripts must be able to tell."""
    from terratrain.launch.signals import STOP_SIGNALS, stop_message

    if "queue" in result:
        return 0  # it only tells of a job
    by_message = {
        stop_message(number): 128 + number for number in map(signal.Signals, STOP_SIGNALS)
    }
    return by_message.get(result.get("message", ""), 0 if result.get("ok", True) else 1)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """At the level of file descriptors, since C libraries and child processes print too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
