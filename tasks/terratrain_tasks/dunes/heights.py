"""Heights as files hold them: in any unit of length, and with undeclared fill values."""

import numpy as np

from terratrain.data.units import conversion

_HIGHEST = 9000  # metres
_CHASM = 20  # metres between one height and the next, which no terrain has
_CLIFF = 1  # metres above a height of exactly 0, which no sand has
_MOST_VALUES, _FEWEST_LEVELS = 200_000, 8


def metres_in(units: object, of: object) -> float:
    return conversion(units, "m", of).scale


def real_range(metres: np.ndarray) -> tuple[float, float]:
    """Outside it are fills and spikes: a few values, far from all the others."""
    low, high = np.fmin.reduce(metres, None), np.fmax.reduce(metres, None)
    if high - low < _CHASM and (low != 0 or ((metres > 0) & (metres < _CLIFF)).any()):
        return -_HIGHEST, _HIGHEST
    sample = metres.ravel()[:: metres.size // _MOST_VALUES | 1]
    levels = np.unique(sample[np.abs(sample) < _HIGHEST])
    if len(levels) < _FEWEST_LEVELS:
        return -_HIGHEST, _HIGHEST
    steps, chasm = np.diff(levels), max(_CHASM, 3 * np.ptp(np.percentile(levels, [25, 75])))
    apart = steps > chasm
    apart[0] |= levels[0] == 0 and steps[0] > max(_CLIFF, 5 * np.median(steps))
    groups = np.split(levels, np.flatnonzero(apart) + 1)
    real = np.concatenate([g for g in groups if len(g) >= max(map(len, groups)) / 4])
    floor = real[0] / 2 if levels[0] == 0 < real[0] else -_HIGHEST
    return max(real[0] - chasm, floor), min(real[-1] + chasm, _HIGHEST)


def without_fills(metres: np.ndarray) -> None:
    low, high = real_range(metres)
    metres[(metres <= low) | (metres >= high)] = np.nan
