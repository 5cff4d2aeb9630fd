"""What a forecast must beat. Like the model, they see each cell's own past and nothing later."""

import numpy as np

from terratrain_tasks.vegetation.series import DOUBT, NORMAL, VALUE


def _carried_forward(values: np.ndarray) -> np.ndarray:
    steps = np.where(np.isnan(values), 0, np.arange(values.shape[1]))
    return np.take_along_axis(values, np.maximum.accumulate(steps, axis=1), axis=1)


def one_step_baselines(series: np.ndarray, first_scored: int) -> dict[str, np.ndarray]:
    """Forecasts of the target's steps from `first_scored` on. NaN where there is no past."""
    value, normal, doubt = (series[:, part, :, 0] for part in (VALUE, NORMAL, DOUBT))
    persistence = _carried_forward(value)[:, first_scored - 1 : -1]
    normal = np.where(doubt < 1, normal, np.nan)
    anomaly = np.nan_to_num(value - normal)
    earlier, later = anomaly[:, : first_scored - 1], anomaly[:, 1:first_scored]
    damping = (earlier * later).sum() / max((earlier**2 * (later != 0)).sum(), 1e-12)
    normal = normal[:, first_scored:]
    climatology = np.where(np.isnan(normal), persistence, normal)
    return {
        "climatology": climatology,
        "persistence": persistence,
        "damped_anomaly": climatology + damping * anomaly[:, first_scored - 1 : -1],
    }
