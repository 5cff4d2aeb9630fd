"""A stage's derived records, as cached shards.

Whoever needs them computes the pieces that nobody else holds the lock of. So the workers of a
run, and runs at the same time, share the work without talking, and a killed run loses one piece.
"""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from terratrain.data.prepare import COLUMNS, is_written, receipt, write_piece
from terratrain.data.records import Record
from terratrain.data.shards import FORMAT, MANIFEST, Shards
from terratrain.environment import folder_in_home
from terratrain.files import digest, locked, read_json, write_json
from terratrain.task import Derive, Task
from terratrain.training.checkpoints import weights_digest

_RECORDS_A_PIECE = 64


def derived(task: Task, derive: Derive | None, shards: Shards) -> Shards:
    if derive is None:
        return shards
    weights = derive.network.state_dict() if derive.network else {}
    key = digest([shards.fingerprint, derive.key, weights_digest(weights), _code(task, derive)])
    folder = folder_in_home("shards") / f"{shards.task}-derived-{key}"
    folder.mkdir(exist_ok=True)
    numbers = np.unique(np.concatenate(list(shards.splits.values())))
    pieces = np.split(numbers, range(_RECORDS_A_PIECE, len(numbers), _RECORDS_A_PIECE))

    def records(piece: np.ndarray) -> Iterator[Record]:
        return (Record(derive.function(task.unpack(shards.read(number)))) for number in piece)

    was_training = task.training
    task.eval()
    for wait in (False, True):
        for n, piece in enumerate(pieces):
            with suppress(BlockingIOError), locked(folder / f"{n:05d}.lock", wait), torch.no_grad():
                if not is_written(folder, n):
                    write_piece(partial(records, piece), folder, n)
    task.train(was_training)

    entries = [e for n in range(len(pieces)) for e in read_json(receipt(folder, n))["records"]]
    manifest = {
        "format": FORMAT,
        "task": shards.task,
        "fingerprint": key,
        "facts": shards.facts,
        "splits": {name: numbers.searchsorted(ns).tolist() for name, ns in shards.splits.items()},
        "records": {column: [entry[column] for entry in entries] for column in COLUMNS},
    }
    write_json(folder / MANIFEST, manifest)
    return Shards(folder)


def _code(task: Task, derive: Derive) -> list[str]:
    """So that whoever edits a task or its networks does not go on training on old features."""
    layers = derive.network.modules() if derive.network else ()
    files = {Path(inspect.getfile(type(part))) for part in (task, *layers)}
    if "." in type(task).__module__:  # in a package, whose other modules it may call
        files |= set(Path(inspect.getfile(type(task))).parent.glob("*.py"))
    return sorted(file.read_text(encoding="utf-8") for file in files)
