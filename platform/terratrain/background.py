"""Threads that work beside the main one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """The block's end sets the event, and waits for the work to return."""
    ended = threading.Event()
    thread = threading.Thread(target=work, args=[ended], daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def repeating(action: Callable[[], None], seconds: float) -> AbstractContextManager[None]:
    """After each pause of so many seconds, while the block runs."""

    def repeat(ended: threading.Event) -> None:
        while not ended.wait(seconds):
            action()

    return in_background(repeat)
