"""Writes that are whole or absent, and locks that end with their holder."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from terratrain.errors import UserError

_LOGIN = re.compile(
    r"""(?<=://)(
        [^/\s:\[]* : (?!\d+(?:[/:,)\s]|$))  # a user, and then no port
        ((?!://).)*@                        # so a password, which may hold any character
      | [^/\s]*@                            # or a token alone
    )""",
    re.VERBOSE,
)
# urllib3 reports a URL without its scheme and host.
_QUERY = re.compile(r"""((?:://|url: /)[^\s?]*)\?[^\s/=]+=\S*?(?=['"\]),]*(?:\s|$))""")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, and move it to `path` once it is on the disk."""
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}.draft")
    replaced = draft.with_suffix(".old")
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            descriptor = os.open(file, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        if draft.is_dir() and path.exists():
            path.rename(replaced)
        draft.replace(path)
    finally:
        remove(draft)
        remove(replaced)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Clear what killed writers left. Call it only while holding the folder's lock."""
    for draft in list(folder.rglob(".*.draft")):
        remove(draft)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[IO[bytes]]:
    """Hold an exclusive lock. Without `wait`, raise BlockingIOError if another holds it."""
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield file


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(content), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def digest(content: Any) -> str:
    text = json.dumps(content, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format(content: dict[str, Any], supported: int, what: object) -> None:
    if content["format"] > supported:
        raise UserError(
            f"{what} has format {content['format']}, and this terratrain reads up to "
            f"{supported}. Upgrade terratrain."
        )


def without_credentials(text: str) -> str:
    """Drop the user, password and query (where signatures go) from any URL in the text."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))
