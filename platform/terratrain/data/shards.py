"""The shard format: plain WebDataset tars of `.npy` members, and a manifest that indexes them."""

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from terratrain.data import tar
from terratrain.data.records import Arrays, Record
from terratrain.environment import folder_in_home, home
from terratrain.errors import RunError, UserError
from terratrain.files import atomic, check_format, digest, without_credentials

FORMAT = 1
MANIFEST = "manifest.json"
SHARD_BYTES = 64 * 2**20
SPARE_DISK_BYTES = 8 * 2**30  # copies of remote records leave this much for checkpoints
_RETRY_SECONDS = (0.1, 0.5, 2, 8)


def write_shards(records: Iterable[Record], folder: Path, stem: str) -> list[dict[str, Any]]:
    """Write the records to as many tars as they need, and return an index entry for each."""
    entries: list[dict[str, Any]] = []
    records = iter(records)
    for number, first in enumerate(records):
        name = f"{stem}-{number:04d}.tar"
        with atomic(folder / name) as draft, draft.open("wb") as file:
            # Shares the outer loop's iterator, which goes on where this shard ends.
            for record in itertools.chain([first], records):
                key, offset = f"{stem}-{len(entries):06d}", file.tell()
                checksum = tar.write_record(file, key, record.arrays)
                entries.append(
                    {
                        "key": key,
                        "shard": name,
                        "offset": offset,
                        "bytes": file.tell() - offset,
                        "crc32": checksum,
                        "rows": len(next(iter(record.arrays.values()))),
                        "group": record.group,
                        "sums": {k: np.asarray(v).tolist() for k, v in record.sums.items()},
                    }
                )
                if file.tell() >= SHARD_BYTES:
                    break
            file.write(tar.END)
    return entries


def _read(path: Path, start: int, end: int) -> bytes:
    with path.open("rb") as file:
        return os.pread(file.fileno(), end - start, start)


def _keep(content: bytes, path: Path, start: int) -> None:
    if shutil.disk_usage(path.parent).free > SPARE_DISK_BYTES:
        path.touch()
        with path.open("r+b") as file:
            file.seek(start)
            file.write(content)


class Shards:
    """Random access to the records of a prepared folder, local or at any fsspec URL."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        try:
            self._files, self._root = fsspec.url_to_fs(self.location)
            manifest = json.loads(self._fetch(MANIFEST))
        except (OSError, ValueError, ImportError, RunError) as error:
            raise UserError(
                without_credentials(f"No shards can be read at {location} ({error}). ")
                + "Name a folder that `terratrain prepare` wrote."
            ) from None
        check_format(manifest, FORMAT, self.location)
        self.task: str = manifest["task"]
        self.facts: dict[str, Any] = manifest["facts"]
        self.fingerprint: str = manifest["fingerprint"]
        self.splits = {name: np.array(numbers) for name, numbers in manifest["splits"].items()}
        self._index = manifest["records"]
        self.rows = np.array(self._index["rows"])
        self.groups: list[str] = self._index["group"]
        self._is_local = isinstance(self._files, LocalFileSystem)

    def read(self, number: int) -> Arrays:
        index = self._index
        shard, first = index["shard"][number], index["offset"][number]
        place, checksum = (first, first + index["bytes"][number]), index["crc32"][number]
        copy = None if self._is_local else self._copy_of(shard)
        if copy and copy.exists() and (arrays := tar.read_record(_read(copy, *place), checksum)):
            return arrays
        try:
            content = self._fetch(shard, *place)
        except FileNotFoundError:
            raise self._damaged(shard) from None
        if not (arrays := tar.read_record(content, checksum)):
            raise self._damaged(shard)
        if copy:
            _keep(content, copy, first)
        return arrays

    def _copy_of(self, shard: str) -> Path:
        """A sparse file with the records that any process has fetched. It needs no lock, since all
        write the same bytes, and a record that is absent or half written fails its checksum."""
        return folder_in_home("downloads") / f"{digest([self.fingerprint, shard])}.tar"

    def records(self, split: str) -> Iterator[Arrays]:
        return (self.read(number) for number in self.splits.get(split, ()))

    def _fetch(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        for pause in (*_RETRY_SECONDS, None):
            try:
                return self._files.cat_file(f"{self._root}/{name}", start=start, end=end)
            except (FileNotFoundError, NotADirectoryError):
                raise
            except Exception as error:  # each file system has error types of its own
                failure = error
                time.sleep(pause or 0)
        raise RunError(without_credentials(f"Cannot read {self.location}/{name}: {failure}."))

    def _damaged(self, shard: str) -> RunError:
        if Path(self.location).parent == home() / "shards":
            # Our own cache: without the file, the next `prepare` writes it again.
            Path(self.location, shard).unlink(missing_ok=True)
            fix = "The next command rebuilds it from the source."
        else:
            fix = "Copy it there again."
        where = without_credentials(self.location)
        return RunError(f"The shard {where}/{shard} is missing or damaged. {fix}")
