"""Scores of yes-or-no forecasts, of probabilities and of types. A share of nothing is 0,
but the areas under curves are NaN for events of one class."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import rankdata

_BINS = 10
_RESAMPLES = 1000


def _share(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    return part / np.maximum(whole, 1e-12)


def confusion(truth: np.ndarray, said: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each true class."""
    cells = classes * truth.astype(int) + said.astype(int)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def binary(storm: np.ndarray, probability: np.ndarray, said: np.ndarray) -> dict[str, float]:
    (quiet, false_alarms), (misses, hits) = confusion(storm, said, 2)
    storms, alarms, events = hits + misses, hits + false_alarms, len(storm)
    by_chance = (storms * alarms + (events - storms) * (events - alarms)) / events
    precision, recall = precision_recall(storm, probability)
    rank_sum = rankdata(probability)[storm == 1].sum()
    bins = reliability(storm, probability)
    scores = {
        "f1": _share(2 * hits, storms + alarms),
        "precision": _share(hits, alarms),
        "recall": _share(hits, storms),
        "accuracy": (hits + quiet) / events,
        "pod": _share(hits, storms),
        "far": _share(false_alarms, alarms),
        "csi": _share(hits, storms + false_alarms),
        "hss": _share(hits + quiet - by_chance, events - by_chance),
        "pr_auc": precision @ np.diff(recall, prepend=0),
        "roc_auc": _share(rank_sum - storms * (storms + 1) / 2, storms * (events - storms)),
        "brier": np.square(probability - storm).mean(),
        "calibration_error": (bins["said"] - bins["seen"]).abs() @ bins["events"] / events,
    }
    if storms in (0, events):
        scores |= {"pr_auc": np.nan, "roc_auc": np.nan}
    return {name: float(score) for name, score in scores.items()}


def precision_recall(storm: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each threshold, from the highest."""
    levels = np.unique(-probability, return_inverse=True)[1]
    hits = np.bincount(levels, storm).cumsum()
    return hits / np.bincount(levels).cumsum(), _share(hits, hits[-1])


def reliability(storm: np.ndarray, probability: np.ndarray) -> pd.DataFrame:
    """By tenths of probability: the mean that was `said`, and the share of storms `seen`."""
    bins = pd.DataFrame({"said": probability, "seen": storm}).groupby(
        np.minimum(probability * _BINS, _BINS - 1).astype(int)
    )
    return bins.mean().assign(events=bins.size())


def f1_interval(storm: np.ndarray, said: np.ndarray, date: np.ndarray) -> tuple[float, float]:
    """95%, from resampling whole days: the storms of one day are not independent."""
    days = np.unique(date, return_inverse=True)[1]
    counts = np.stack([np.bincount(days, 2 * storm * said), np.bincount(days, storm + said)])
    picks = np.random.default_rng(0).integers(days.max() + 1, size=(_RESAMPLES, days.max() + 1))
    low, high = np.quantile(_share(*counts[:, picks].sum(-1)), [0.025, 0.975])
    return float(low), float(high)


def by_type(counts: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """From a confusion matrix, for the types that occurred or were named."""
    hits, storms, named = counts.diagonal(), counts.sum(1), counts.sum(0)
    table = {
        "type": names,
        "storms": storms,
        "precision": _share(hits, named),
        "recall": _share(hits, storms),
        "f1": _share(2 * hits, storms + named),
    }
    return pd.DataFrame(table)[storms + named > 0]
