"""Which `terratrain ui`, on which host, has the embedded store open."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from terratrain.background import repeating
from terratrain.environment import home
from terratrain.files import check_format, read_json, write_json
from terratrain.hosts import host_name, is_listening

FORMAT = 1
LOOPBACK = "127.0.0.1"
# A heartbeat and not a lock, since on some shared file systems a lock holds for one host only.
_BEAT_SECONDS, _SILENT_SECONDS = 10, 60


def _record() -> Path:
    return home() / "ui.json"


@dataclass
class Owner:
    host: str
    port: int

    @classmethod
    def find(cls) -> Owner | None:
        try:
            record = read_json(_record())
        except FileNotFoundError:
            return None
        check_format(record, FORMAT, _record())
        owner = cls(record["host"], record["port"])
        is_recent = time.time() - record["time"] < _SILENT_SECONDS
        return owner if is_recent and (not owner.is_here or owner.is_listening()) else None

    @property
    def is_here(self) -> bool:
        return self.host == host_name()

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def is_listening(self) -> bool:
        return is_listening(LOOPBACK, self.port)

    @contextmanager
    def announced(self) -> Iterator[None]:
        def beat() -> None:
            write_json(_record(), {"format": FORMAT, "time": time.time(), **asdict(self)})

        def try_to_beat() -> None:
            with suppress(OSError):
                beat()

        beat()
        try:
            with repeating(try_to_beat, _BEAT_SECONDS):
                yield
        finally:
            _record().unlink(missing_ok=True)
