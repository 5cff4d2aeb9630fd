"""SIGTERM, SIGUSR1 and Ctrl-C ask a run to save and stop. A second Ctrl-C does not wait."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from terratrain.console import say
from terratrain.tracking.run import Run

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


def stop_message(number: int) -> str:
    return f"It was stopped by {signal.Signals(number).name}."


@contextmanager
def stopping_on_signals(run: Run) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, frame: object) -> None:
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Thread(target=say, args=["Saving. Ctrl-C again stops at once."]).start()
        run.request_stop(stop_message(number))

    before = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def signals_held() -> Iterator[None]:
    """Put off the stop signals, and keep their handlers from being replaced.

    Processes started meanwhile stay deaf to them, so they outlive a signal to the whole job
    for long enough that its runs can save.
    """
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
