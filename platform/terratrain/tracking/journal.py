"""An append-only file of events, one JSON object a line. It is the truth about a run."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Event = dict[str, Any]

_TAIL_BYTES = (2**9, 2**16)


def append(path: Path, kind: str, /, **fields: Any) -> None:
    line = json.dumps({"event": kind, "time": time.time(), **fields}, allow_nan=False) + "\n"
    with path.open("a+b") as file:
        # A full disk or a kill can cut a line short. End it, so that it spoils no other.
        if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            line = "\n" + line
        file.write(line.encode())
        if kind not in ("metrics", "system"):
            file.flush()
            os.fsync(file.fileno())


def read(path: Path, offset: int = 0) -> Iterator[tuple[Event, int]]:
    """The whole events from a byte offset on, each with the offset of its end."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):
                return
            offset += len(line)
            event = None
            with suppress(ValueError):
                event = json.loads(line)
            if isinstance(event, dict) and "event" in event:
                yield event, offset


def last(path: Path) -> Event:
    """The newest event, or an empty one, without reading the whole file."""
    size = path.stat().st_size if path.exists() else 0
    for tail in _TAIL_BYTES:
        if events := [event for event, _ in read(path, max(0, size - tail))]:
            return events[-1]
    return {}
