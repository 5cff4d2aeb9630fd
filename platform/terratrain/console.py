"""Messages and progress go to standard error: bars on a terminal, plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console
from rich.progress import Progress

LOG_LINE_SECONDS = 10

# Without markup, so that a user's brackets and colons stay text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


@cache
def warn(text: str) -> None:
    """Once a process, however often a file is opened."""
    say(f"WARNING: {text}")


def is_live() -> bool:
    return console.is_terminal or console.is_jupyter


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call each time one of `total` things is done."""
    bar = Progress(console=console, transient=True)
    job = bar.add_task(title, total=total)
    if is_live():
        with bar:
            yield lambda: bar.advance(job)
        return
    say(title)
    said_at = time.monotonic()

    def advance() -> None:
        nonlocal said_at
        bar.advance(job)
        if time.monotonic() - said_at > LOG_LINE_SECONDS:
            said_at = time.monotonic()
            say(f"{title}: {bar.tasks[0].completed:.0f} of {total}")

    yield advance
