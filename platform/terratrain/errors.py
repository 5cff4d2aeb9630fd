"""The two errors that reach a user as one message, without a traceback."""

import difflib
import errno
import traceback
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input. The message names the cause and the fix. Exit code 2."""


class RunError(Exception):
    """A run that started and failed. Exit code 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among the known ones, with the nearest as a hint."""
    by_lower_case = {option.lower(): option for option in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return UserError(f"Unknown {kind} {name!r}. Did you mean {by_lower_case[nearest[0]]!r}?")
    options = ", ".join(by_lower_case.values())
    hint = f"Choose from: {options}." if options else "There are none to choose from."
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _redacted(text: str) -> str:
    from terratrain.redact import redacted  # which imports this module

    return redacted(text)


def traceback_text() -> str:
    """Of the exception being handled, fit for a log."""
    return _redacted(traceback.format_exc())


def explain(error: BaseException) -> str:
    """The cause of a failure in a line, with the fix where one is known."""
    text = _redacted(str(error).strip())
    if isinstance(error, UserError | RunError):
        return text
    if is_disk_full(error):
        return "The disk is full. Free some space, or move TERRATRAIN_HOME to a larger disk."
    if isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text:
        return (
            "Out of memory. Raise trainer.accumulation, set trainer.recompute=true, "
            "or use more workers with trainer.zero=3."
        )
    return f"{type(error).__name__}: {text}"
