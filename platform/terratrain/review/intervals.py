"""Intervals for a difference in scores: over seeds, or over parts of the held-out data."""

import copy
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy import stats

from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.environment import one_blas_thread
from terratrain.errors import UserError
from terratrain.plugins import implements
from terratrain.review.recall import trained
from terratrain.task import Arrays, Descend, Task
from terratrain.tracking.run import Run
from terratrain.training.feed import to_device
from terratrain.training.scoring import HELD_OUT, scored_records

LEVEL = 0.95
_MOST_PARTS = 10
_FEWEST_ROWS = 20  # of a part
_FEWEST_GROUPS = 3  # with fewer, a group only names a split

Interval = tuple[float, float]


def over_seeds(scores: pd.Series, others: pd.Series) -> Interval:
    """Welch's, for the first mean less the second."""
    variances = np.array([one.var() / len(one) for one in (scores, others)])
    freedom = np.array([len(scores), len(others)]) - 1
    total = variances.sum()
    pooled = total**2 / (variances**2 / freedom).sum()
    return _around(scores.mean() - others.mean(), np.sqrt(total), pooled)


def over_parts(whole: float, parts: pd.Series) -> Interval:
    """By sectioning: from how the difference on each part strays from that on the whole.

    It suits any score, a mean or not. Unequal parts widen it.
    """
    freedom = len(parts) - 1
    return _around(whole, np.sqrt(np.mean((parts - whole) ** 2) / freedom), freedom)


def _around(centre: float, error: float, freedom: float) -> Interval:
    half = stats.t.ppf((1 + LEVEL) / 2, freedom) * error
    return float(centre - half), float(centre + half)


def parts_of(shards: Shards) -> list[dict[str, np.ndarray]]:
    """For each part, its places in each held-out split.

    A part is a stretch of neighbouring records that divides no group, since records that lie
    together err together.
    """
    units = {}
    for split in _held_out(shards):
        codes, groups = pd.factorize(np.array(shards.groups)[shards.splits[split]])
        units[split] = codes if len(groups) >= _FEWEST_GROUPS else np.arange(len(codes))
    count = _count([unit.max() + 1 for unit in units.values()])
    return [
        {s: np.flatnonzero(unit * count // (unit.max() + 1) == part) for s, unit in units.items()}
        for part in range(count)
    ]


def _held_out(shards: Shards) -> list[str]:
    """Without a validation split, what a task evaluates is what it trained on."""
    splits = [split for split in HELD_OUT if len(shards.splits.get(split, ()))]
    return splits if "validation" in splits else []


def _count(units: list[int]) -> int:
    if min(units, default=0) < 2:
        raise UserError("Too little data is held out. Train each setting with several seeds.")
    return min(_MOST_PARTS, *units)


@torch.no_grad()
def scores_by_part(run: Run, shards: Shards) -> pd.DataFrame:
    """A row for each part of the held-out data: the model's scores there."""
    task, scored = trained(run, shards)
    task.wants_figures = False
    scores = _by_rows if implements(run.config["task"], "some_rows") else _by_records
    with one_blas_thread():
        return pd.DataFrame(scores(task, shards, scored), dtype=float)


def _by_records(task: Task, shards: Shards, scored: Shards) -> Iterator[dict[str, float]]:
    """`scored` may be derived from `shards`, and then has their splits but not their groups."""
    for places in parts_of(shards):
        part = copy.copy(scored)
        part.splits = {split: scored.splits[split][chosen] for split, chosen in places.items()}
        yield _losses(task, part) | task.evaluate(scored_records(task, part)).metrics


def _by_rows(task: Task, shards: Shards, scored: Shards) -> Iterator[dict[str, float]]:
    sizes = {split: shards.rows[shards.splits[split]] for split in _held_out(shards)}
    count = _count([rows.sum() // _FEWEST_ROWS for rows in sizes.values()])

    def records(part: int) -> Iterator[Arrays]:
        for split, rows in sizes.items():
            first, last = rows.sum() * np.array([part, part + 1]) // count
            for number, end, size in zip(scored.splits[split], rows.cumsum(), rows, strict=True):
                if first < end and end - size < last:
                    own = slice(max(first - end + size, 0), last - end + size)
                    yield task.some_rows(task.unpack(scored.read(number)), own)

    return (task.evaluate(records(part)).metrics for part in range(count))


def _losses(task: Task, shards: Shards) -> dict[str, float]:
    stage = task.stages()[-1]
    updates = [update for update in stage.updates if isinstance(update, Descend)]
    if not updates:
        return {}
    stream, device = Stream(task, shards, "validation"), next(task.parameters()).device
    sums = np.zeros(len(updates) + 1)
    for first in range(0, stream.size, stage.batch_size):
        places = np.arange(first, min(first + stage.batch_size, stream.size))
        batch = to_device(stream.ordered(places), device)
        weighted = (update.loss(batch) * batch["weight"] for update in updates)
        sums += [float(one.sum()) for one in (*weighted, batch["weight"])]
    return {f"val_{u.name}": total / sums[-1] for u, total in zip(updates, sums, strict=False)}
