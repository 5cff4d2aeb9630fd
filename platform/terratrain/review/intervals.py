"""Intervals for a difference in scores: over seeds, or over parts of the held-out data."""

import copy

import numpy as np
import pandas as pd
import torch
from scipy import stats

from terratrain.data.shards import Shards
from terratrain.data.stream import Stream
from terratrain.environment import one_blas_thread
from terratrain.review.recall import trained
from terratrain.task import Descend, Task
from terratrain.tracking.run import Run
from terratrain.training.feed import to_device
from terratrain.training.scoring import HELD_OUT, scored_records

LEVEL = 0.95
_MOST_PARTS = 10
_FEWEST_GROUPS = 3  # with fewer, a group only names a split

Interval = tuple[float, float]


def over_seeds(scores: pd.Series, others: pd.Series) -> Interval:
    """Welch's, for the first mean less the second."""
    variances = np.array([one.var() / len(one) for one in (scores, others)])
    freedom = np.array([len(scores), len(others)]) - 1
    total = variances.sum()
    pooled = total**2 / (variances**2 / freedom).sum() if total else 1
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
    for split in (split for split in HELD_OUT if len(shards.splits.get(split, ()))):
        codes, groups = pd.factorize(np.array(shards.groups)[shards.splits[split]])
        units[split] = codes if len(groups) >= _FEWEST_GROUPS else np.arange(len(codes))
    count = min(_MOST_PARTS, *(unit.max() + 1 for unit in units.values())) if units else 0
    return [
        {s: np.flatnonzero(unit * count // (unit.max() + 1) == part) for s, unit in units.items()}
        for part in range(count if count > 1 else 0)
    ]


@torch.no_grad()
def scores_by_part(run: Run, shards: Shards) -> pd.DataFrame:
    """A row for each part: the model's validation losses and its task's scores there."""
    task, scored = trained(run, shards)
    rows = []
    for places in parts_of(shards):
        part = copy.copy(scored)
        part.splits = {split: scored.splits[split][chosen] for split, chosen in places.items()}
        with one_blas_thread():
            rows.append(_losses(task, part) | task.evaluate(scored_records(task, part)).metrics)
    return pd.DataFrame(rows, dtype=float)


def _losses(task: Task, shards: Shards) -> dict[str, float]:
    stage = task.stages()[-1]
    updates = [update for update in stage.updates if isinstance(update, Descend)]
    if not updates or "validation" not in shards.splits:
        return {}
    stream, device = Stream(task, shards, "validation"), next(task.parameters()).device
    sums = np.zeros(len(updates) + 1)
    for first in range(0, stream.size, stage.batch_size):
        places = np.arange(first, min(first + stage.batch_size, stream.size))
        batch = to_device(stream.ordered(places), device)
        weighted = (update.loss(batch) * batch["weight"] for update in updates)
        sums += [float(one.sum()) for one in (*weighted, batch["weight"])]
    return {f"val_{u.name}": total / sums[-1] for u, total in zip(updates, sums, strict=False)}
