"""Training, validation and test events. Storms come in outbreaks, so neighbours in time are
alike: the splits follow each other, with a gap, and no episode is on two sides."""

import numpy as np
import pandas as pd

from terratrain.errors import UserError
from terratrain_tasks.storms.settings import StormData

# The platform's names. Validation sets thresholds and calibration, and "evaluation" is the test.
SPLITS = ("train", "validation", "evaluation")
TRAIN, VALIDATION, TEST = range(3)
BETWEEN = -1
_LONGEST_GAP, _GAP_SHARE = pd.Timedelta(hours=24), 0.02


def _period(text: int | str, key: str) -> pd.Period:
    try:
        if isinstance(period := pd.Period(str(text)), pd.Period):
            return period
    except ValueError:
        pass
    raise UserError(f"{key} cannot be {text!r}. Write a date as 2019-06-01.")


def in_period(times: pd.Series, period: tuple[int | str, int | str] | None) -> pd.Series:
    if period is None:
        return pd.Series(True, times.index)
    first, last = (_period(end, "data.period") for end in period)
    inside = times.between(first.start_time, last.end_time)
    if not inside.any():
        raise UserError(
            f"No event is in data.period. They go from {times.min():%F} to {times.max():%F}."
        )
    return inside


def assign(events: pd.DataFrame, data: StormData) -> np.ndarray:
    """Each event's split, or BETWEEN. The events are in order of time."""
    if data.validation_share + data.test_share >= 1:
        raise UserError("data.validation_share and data.test_share leave nothing. Lower them.")
    times, alone = events["time"], events["episode"] == ""
    episodes = np.where(alone, -1 - np.arange(len(events)), events["episode"].factorize()[0])
    if data.split == "random":
        groups = pd.factorize(episodes)[0]
        places = np.random.RandomState(0).permutation(groups.max() + 1)[groups] / (groups.max() + 1)
        return np.digitize(places, 1 - np.cumsum([data.test_share, data.validation_share])[::-1])
    test_from = times.quantile(1 - data.test_share, interpolation="higher")
    if data.test_from:
        test_from = _period(data.test_from, "data.test_from").start_time
    share = max((times < test_from).mean() - data.validation_share, 0)
    cuts = (times.quantile(share, interpolation="higher"), test_from)
    gap = min(_LONGEST_GAP, _GAP_SHARE * (times.max() - times.min()))
    gap = gap if data.gap_hours is None else pd.Timedelta(hours=data.gap_hours)
    splits: pd.Series = sum(times >= cut for cut in cuts)
    too_near = splits != sum(times + gap >= cut for cut in cuts)
    goes_on_later = splits != splits.groupby(episodes).transform("max")
    return np.where(too_near | goes_on_later, BETWEEN, splits)


def check_classes(events: pd.DataFrame, is_labelled: bool) -> None:
    for number, name in enumerate(("training", "validation", "test")):
        own = events[events["split"] == number]
        fix = "Give more events, or change data.test_from, data.test_share or data.period."
        if own.empty:
            raise UserError(f"The {name} split is empty, of {len(events)} usable events. {fix}")
        if is_labelled and own["storm"].nunique() == 1:
            kind = "storms" if own["storm"].iloc[0] else "normal"
            raise UserError(
                f"The {name} split has one class: its {len(own)} events, from {own['id'].iloc[0]} "
                f"({own['time'].min():%F}) to {own['id'].iloc[-1]} ({own['time'].max():%F}), are "
                f"all {kind}. {fix}"
            )
