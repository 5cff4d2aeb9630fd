"""What a storm model has to beat in every run. ResNet and ViT are in pretrained.py."""

import numpy as np
import pandas as pd

from terratrain.task import Arrays
from terratrain_tasks.storms import logistic
from terratrain_tasks.storms.dates import DAYS, day_of_year

_COLUMNS = {"date_only": 6, "date_hour_place": 15}  # the first so many of `context`
STATISTICS = (np.nanmean, np.nanstd, np.nanmin, np.nanmax)


def _waves(share: np.ndarray, count: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(share, np.arange(1, count + 1))
    return np.hstack([np.sin(angles), np.cos(angles)])


def context(events: pd.DataFrame) -> np.ndarray:
    """The season, the hour and the place: all that is known without an image."""
    times = events["time"]
    lat, lon = (events[name].fillna(0).to_numpy(float) for name in ("lat", "lon"))
    season, hour = _waves(day_of_year(times) / DAYS, 3), _waves(times.dt.hour.to_numpy() / 24, 2)
    return np.column_stack([season, hour, lat, lon, lat**2, lon**2, lat * lon])


def image_statistics(images: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.stack([of(images, axis=(1, 2)) for of in STATISTICS], axis=1))


def fit_to_catalog(events: pd.DataFrame) -> dict[str, list[float]]:
    features, storm = context(events), events["storm"].to_numpy()
    # Rounded, since they count towards the data's fingerprint, and BLAS varies in the last bits.
    return {
        name: logistic.fit(features[:, :count], storm).astype(np.float32).tolist()
        for name, count in _COLUMNS.items()
    }


def forecasts(
    events: Arrays, fits: dict[str, list[float]], statistics_fit: np.ndarray
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each baseline's probabilities and decisions."""
    never = np.zeros(len(events["storm"]))
    return {
        "always_normal": (never, never > 0),
        **{
            name: logistic.apply(np.array(fits[name]), events["context"][:, :count])
            for name, count in _COLUMNS.items()
        },
        "image_statistics": logistic.apply(statistics_fit, events["statistics"]),
    }
