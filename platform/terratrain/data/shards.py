"""The shard format: plain WebDataset tars of `.npy` members, and a manifest that indexes them."""

import io
import itertools
import json
import tarfile
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from terratrain.data.records import Arrays, Record
from terratrain.environment import home
from terratrain.errors import RunError, UserError
from terratrain.files import atomic, check_format, without_credentials

FORMAT = 1
MANIFEST = "manifest.json"
SHARD_BYTES = 64 * 2**20
_RETRY_SECONDS = (0.1, 0.5, 2, 8)


def write_shards(records: Iterable[Record], folder: Path, stem: str) -> list[dict[str, Any]]:
    """Write the records to as many tars as they need, and return an index entry for each."""
    from webdataset import TarWriter

    entries: list[dict[str, Any]] = []
    records = iter(records)
    for number, first in enumerate(records):
        name = f"{stem}-{number:04d}.tar"
        with (
            atomic(folder / name) as draft,
            draft.open("wb") as file,
            TarWriter(file, mtime=0) as writer,
        ):
            # Shares the outer loop's iterator, which goes on where this shard ends.
            for record in itertools.chain([first], records):
                key = f"{stem}-{len(entries):06d}"
                members = {f"{field}.npy": _npy(array) for field, array in record.arrays.items()}
                offset = writer.tarstream.offset
                writer.write({"__key__": key, **members})
                entries.append(
                    {
                        "key": key,
                        "shard": name,
                        "offset": offset,
                        "bytes": writer.tarstream.offset - offset,
                        "crc32": _checksum(members),
                        "rows": len(next(iter(record.arrays.values()))),
                        "group": record.group,
                        "sums": {k: np.asarray(v).tolist() for k, v in record.sums.items()},
                    }
                )
                if writer.tarstream.offset >= SHARD_BYTES:
                    break
    return entries


def _npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _checksum(members: dict[str, bytes]) -> int:
    checksum = 0
    for name in sorted(members):
        checksum = zlib.crc32(members[name], zlib.crc32(name.encode(), checksum))
    return checksum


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

    def read(self, number: int) -> Arrays:
        shard, offset = self._index["shard"][number], self._index["offset"][number]
        try:
            content = self._fetch(shard, offset, offset + self._index["bytes"][number])
            with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
                members = {
                    member.name.partition(".")[2]: content[member.offset_data :][: member.size]
                    for member in tar
                }
        except (FileNotFoundError, tarfile.TarError):
            raise self._damaged(shard) from None
        if _checksum(members) != self._index["crc32"][number]:
            raise self._damaged(shard)
        return {
            name.removesuffix(".npy"): np.load(io.BytesIO(member), allow_pickle=False)
            for name, member in members.items()
        }

    def records(self, split: str) -> Iterator[Arrays]:
        return (self.read(number) for number in self.splits.get(split, ()))

    def _fetch(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        for pause in (*_RETRY_SECONDS, None):
            try:
                return self._files.cat_file(f"{self._root}/{name}", start, end)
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
