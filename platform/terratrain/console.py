"""Messages and progress go to standard error: bars in a terminal or notebook, lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress import Progress

LOG_LINE_SECONDS = 10
_BAR_SECONDS = 0.1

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
def live_display() -> Iterator[Callable[[RenderableType], None]]:
    """Yield a function that replaces what is shown. It is gone once the block ends."""
    if not console.is_jupyter:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda shown: live.update(shown, refresh=True)
        return
    # Rich's own display needs ipywidgets, which many notebooks lack.
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda shown: handle.update(Padding(shown, 0))
    finally:
        handle.update({"text/plain": ""}, raw=True)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call each time one of `total` things is done."""
    bar = Progress(console=console)
    job = bar.add_task(title, total=total)
    with live_display() if is_live() else nullcontext() as show:
        pause, shown_at = _BAR_SECONDS if show else LOG_LINE_SECONDS, time.monotonic()

        def advance() -> None:
            nonlocal shown_at
            bar.advance(job)
            if time.monotonic() - shown_at > pause:
                shown_at = time.monotonic()
                if show:
                    show(bar.get_renderable())
                else:
                    say(f"{title}: {bar.tasks[0].completed:.0f} of {total}")

        if show:
            show(bar.get_renderable())
        else:
            say(title)
        yield advance
