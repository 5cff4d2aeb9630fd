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

from terratrain.data.code import code_of
from terratrain.data.prepare import is_written, write_manifest, write_piece, written_entries
from terratrain.data.records import Record
from terratrain.data.shards import Shards
from terratrain.environment import folder_in_home
from terratrain.files import digest, locked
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

    splits = {name: numbers.searchsorted(ns).tolist() for name, ns in shards.splits.items()}
    entries = written_entries(folder, len(pieces))
    write_manifest(folder, shards.task, key, shards.facts, splits, entries)
    return Shards(folder)


def _code(task: Task, derive: Derive) -> list[str]:
    """So that whoever edits a task or its networks does not go on training on old features."""
    layers = derive.network.modules() if derive.network else ()
    files = {Path(inspect.getfile(type(layer))) for layer in layers}
    return code_of([type(task).__module__]) + sorted(f.read_text(encoding="utf-8") for f in files)
