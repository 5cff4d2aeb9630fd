"""Run a task's plan into a cached folder of shards."""

import dataclasses
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed, parallel_config

from terratrain.config.settings import Settings
from terratrain.console import progress_bar
from terratrain.data.code import code_of
from terratrain.data.paths import source_signature
from terratrain.data.records import Facts, Plan, Record
from terratrain.data.shards import FORMAT, MANIFEST, Shards, write_shards
from terratrain.data.split import hold_out
from terratrain.environment import core_count, folder_in_home
from terratrain.errors import UserError
from terratrain.files import digest, locked, read_json, remove, remove_drafts, write_json
from terratrain.plugins import installed, task_class

_PIECES_WORTH_PROCESSES = 8  # a process takes seconds to start
_COLUMNS = ("key", "shard", "offset", "bytes", "crc32", "rows", "group")


def prepare(settings: Settings) -> Shards:
    data = settings.data
    if data.shards:
        shards = Shards(data.shards)
        if shards.task != settings.task:
            raise UserError(f"Those shards are for {shards.task!r}. Prepare them for this task.")
        return shards
    plan = task_class(settings.task).plan(data)
    package = installed("task")[settings.task].dist
    key = [
        FORMAT,
        package and package.version,
        code_of(getattr(piece, "func", piece).__module__ for piece in plan.pieces),
        dataclasses.asdict(data),
        plan.facts,
        data.source and source_signature(data.source),
    ]
    folder = folder_in_home("shards") / f"{settings.task}-{digest(key)}"
    with locked(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        try:
            if (
                _write_pieces(plan, folder, settings.cluster.cpus or core_count())
                or not (folder / MANIFEST).exists()
            ):
                _split_and_list(settings, plan, folder)
        except UserError:
            remove(folder)
            raise
    return Shards(folder)


def is_complete(folder: Path) -> bool:
    """Whether a folder of our cache has its manifest, and every shard at its full size."""
    receipts = folder.glob("[0-9]*.json")
    return (folder / MANIFEST).exists() and all(is_written(folder, int(r.stem)) for r in receipts)


def receipt(folder: Path, number: int) -> Path:
    return folder / f"{number:05d}.json"


def is_written(folder: Path, number: int) -> bool:
    try:
        sizes = read_json(receipt(folder, number))["sizes"]
        return all((folder / shard).stat().st_size == size for shard, size in sizes.items())
    except (FileNotFoundError, ValueError):
        return False


def write_piece(piece: Callable[[], Iterable[Record]], folder: Path, number: int) -> None:
    entries = write_shards(piece(), folder, f"{number:05d}")
    sizes = {entry["shard"]: (folder / entry["shard"]).stat().st_size for entry in entries}
    write_json(receipt(folder, number), {"sizes": sizes, "records": entries})


def _write_pieces(plan: Plan, folder: Path, cores: int) -> bool:
    """Write the pieces that are missing, and say whether there were any."""
    missing = [number for number in range(len(plan.pieces)) if not is_written(folder, number)]
    if not missing:
        return False
    remove_drafts(folder)
    jobs = [delayed(write_piece)(plan.pieces[number], folder, number) for number in missing]
    processes = min(cores, len(jobs)) if len(jobs) >= _PIECES_WORTH_PROCESSES else 1
    with (
        parallel_config(
            "loky", initializer=_end_with, initargs=[os.getpid()], idle_worker_timeout=2
        ),
        progress_bar("Preparing shards", len(jobs)) as advance,
    ):
        for _ in Parallel(processes, return_as="generator_unordered", batch_size=1)(jobs):
            advance()
    return True


def _end_with(parent: int) -> None:
    """Leave no worker behind a parent that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def written_entries(folder: Path, pieces: int) -> list[dict[str, Any]]:
    return [entry for n in range(pieces) for entry in read_json(receipt(folder, n))["records"]]


def _split_and_list(settings: Settings, plan: Plan, folder: Path) -> None:
    entries = written_entries(folder, len(plan.pieces))
    rows: Counter[str] = Counter()
    for entry in entries:
        rows[entry["group"]] += entry["rows"]
    share = settings.data.validation_share
    groups, about_split = plan.split(rows) if plan.split else (hold_out(rows, share), {})
    splits = {}
    for split, names in groups.items():
        members = set(names)
        splits[split] = [n for n, entry in enumerate(entries) if entry["group"] in members]
    if not splits.get("train"):
        raise UserError("The source holds nothing to train on. Check data.source and data.period.")
    for split in splits.keys() - {"train"} if plan.validation_rows else ():
        held_out = sum(entries[number]["rows"] for number in splits[split])
        splits[split] = splits[split][:: math.ceil(held_out / (plan.validation_rows or 1))]
    facts = plan.facts | about_split
    facts["rows"] = {split: sum(entries[n]["rows"] for n in ns) for split, ns in splits.items()}
    # Of the content alone, so that a copied source or a newer terratrain can resume a run. The
    # sums follow from it, and their rounding differs between processors. A plan's `paths` only
    # say where its other files were.
    content = {key: value for key, value in facts.items() if key != "paths"}
    fingerprint = digest([content, splits, [entry["crc32"] for entry in entries]])
    facts["sums"] = {name: _total([entries[n]["sums"] for n in ns]) for name, ns in splits.items()}
    write_manifest(folder, settings.task, fingerprint, facts, splits, entries)


def write_manifest(
    folder: Path,
    task: str,
    fingerprint: str,
    facts: Facts,
    splits: dict[str, list[int]],
    entries: list[dict[str, Any]],
) -> None:
    about = {"format": FORMAT, "task": task, "fingerprint": fingerprint, "facts": facts}
    records = {column: [entry[column] for entry in entries] for column in _COLUMNS}
    write_json(folder / MANIFEST, about | {"splits": splits, "records": records})


def _total(sums: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.sum([one[name] for one in sums], axis=0).tolist() for name in sums[0]}
