"""What a task hands over to be written as shards."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Splits = dict[str, list[str]]


@dataclass
class Record:
    """A block that is stored and read whole. Aim for 0.1 to 1 MB, and cut samples from it."""

    arrays: Arrays  # the length of the first is the record's number of rows
    group: str = ""  # records of one group stay on one side of the split
    sums: Arrays = field(default_factory=dict)  # totalled by split, for the facts


@dataclass
class Plan:
    """Pieces run in parallel, and an interrupted `prepare` keeps those that finished."""

    pieces: Sequence[Callable[[], Iterable[Record]]]
    facts: dict[str, Any] = field(default_factory=dict)  # JSON; travels with shards and models
    # From rows by group to groups by split. By default, `split.hold_out`.
    split: Callable[[Mapping[str, int]], Splits] | None = None
    # Beyond this, validation takes evenly spread records, and the other held-out ones go unused.
    validation_rows: int | None = None
