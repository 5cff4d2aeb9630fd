"""What a task hands over to be written as shards."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Splits = dict[str, list[str]]  # groups, by the name of the split
Facts = dict[str, Any]  # JSON that travels with shards and models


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
    facts: Facts = field(default_factory=dict)
    # From rows by group to splits, and facts about them. By default, `split.hold_out`. Besides
    # "train" and "validation" there may be "evaluation", which `Task.evaluate` then gets too.
    split: Callable[[Mapping[str, int]], tuple[Splits, Facts]] | None = None
    # Beyond this, a split other than "train" takes evenly spread records, and leaves the others.
    validation_rows: int | None = None
