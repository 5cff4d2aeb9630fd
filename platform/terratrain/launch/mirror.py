"""A run's folder, kept alike on two machines through storage that both can reach.

One side pushes at a time. Files are stored under names that never get other content, and an index
written last says which make up the folder. So a pull gets a state that the folder really had,
whenever the pusher died.
"""

import json
import os
import shutil
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import fsspec

from terratrain.errors import RunError, UserError
from terratrain.files import remove

_INDEX, _STOP, _JOURNAL = "index.json", "stop", "journal.jsonl"
_OF_ONE_MACHINE = ("lock*", _STOP, "mlflow*", "forwarder*", ".*", "*/.*")
_GROWING = (".jsonl", ".log")  # every other file is replaced whole
_TRIES = 5


def open_storage(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    try:
        options = {"use_listings_cache": False} if "://" in url else {"auto_mkdir": True}
        return fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open cluster.storage={url}. {error}.") from None


class Mirror:
    def __init__(self, url: str, folder: Path) -> None:
        self.folder = folder
        self.files, self.root = open_storage(url)
        self.names: dict[str, str] = {}  # in storage, by path
        self.states: dict[str, tuple[int, int]] = {}  # of our copy, when it last matched
        self.replaced: list[str] = []

    def push(self) -> None:
        with TemporaryDirectory(dir=self.folder.parent, prefix=".push-") as frozen:
            states, names = {}, {}
            # The journal first, so that it tells of no file that is missing.
            for path in self._paths():
                with suppress(FileNotFoundError):  # an old checkpoint, just removed
                    state = _state(self.folder / path)
                    name = self.names[path] if state == self.states.get(path) else uuid4().hex
                    if name != self.names.get(path):
                        keep = shutil.copyfile if path.endswith(_GROWING) else os.link
                        keep(self.folder / path, Path(frozen, name))
                    states[path], names[path] = state, name
            if names == self.names:
                return
            for file in Path(frozen).iterdir():
                self.files.put_file(str(file), f"{self.root}/{file.name}")
        self._write(_INDEX, json.dumps(names))
        for name in self.replaced:  # a push late, for whoever was still pulling them
            with suppress(FileNotFoundError):
                self.files.rm_file(f"{self.root}/{name}")
        self.replaced = list(set(self.names.values()) - set(names.values()))
        self.names, self.states = names, states

    def pull(self) -> None:
        for _ in range(_TRIES):
            with suppress(FileNotFoundError):  # the pusher has moved on
                return self._pull(json.loads(self.files.cat_file(f"{self.root}/{_INDEX}")))
        raise RunError(f"Files are missing from {self.root}. Does every node reach one storage?")

    def _pull(self, names: dict[str, str]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        changed = [path for path, name in names.items() if name != self.names.get(path)]
        with TemporaryDirectory(dir=self.folder.parent, prefix=".pull-") as arrived:
            for number, path in enumerate(changed):
                if not (self.folder / path).resolve().is_relative_to(self.folder.resolve()):
                    raise RunError(f"{self.root}/{_INDEX} names a file outside its run.")
                self.files.get_file(f"{self.root}/{names[path]}", f"{arrived}/{number}")
            for number, path in reversed(list(enumerate(changed))):  # the journal last
                (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                Path(arrived, str(number)).replace(self.folder / path)
                self.states[path] = _state(self.folder / path)
        for path in self.names.keys() - names.keys():
            remove(self.folder / path)
            with suppress(OSError):
                (self.folder / path).parent.rmdir()
        self.names = names

    def _paths(self) -> list[str]:
        found = (
            os.path.relpath(Path(folder, name), self.folder)
            for folder, _, names in os.walk(self.folder)
            for name in names
        )
        shared = (path for path in found if not any(fnmatch(path, p) for p in _OF_ONE_MACHINE))
        return sorted(shared, key=lambda path: path != _JOURNAL)

    def request_stop(self, reason: str) -> None:
        self._write(_STOP, reason)

    def stop_request(self) -> str | None:
        with suppress(FileNotFoundError):
            return self.files.cat_file(f"{self.root}/{_STOP}").decode()
        return None

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            self.files.rm(self.root, recursive=True)

    def _write(self, name: str, text: str) -> None:
        self.files.pipe_file(f"{self.root}/{name}", text.encode())


def _state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
