"""Logistic regression, for calibration and for the simple baselines.

A fit is one vector: a weight for each feature, the bias, and the threshold for saying "storm".
"""

import numpy as np
from scipy.special import expit

_ITERATIONS = 30


def fit(features: np.ndarray, storm: np.ndarray, ridge: float = 1.0) -> np.ndarray:
    """With Platt's softened labels, so that separable classes give no certainty."""
    mean, spread = features.mean(0, np.float64), features.std(0, np.float64) + 1e-6
    x = np.column_stack([(features - mean) / spread, np.ones(len(storm))])
    storms, normals = storm.sum(), (1 - storm).sum()
    target = np.where(storm == 1, (storms + 1) / (storms + 2), 1 / (normals + 2))
    penalty, weights = np.diag([ridge] * features.shape[1] + [1e-6]), np.zeros(x.shape[1])
    for _ in range(_ITERATIONS):
        p = expit(x @ weights)
        curvature = (x.T * (p * (1 - p) + 1e-4)) @ x + penalty
        weights -= np.linalg.solve(curvature, x.T @ (p - target) + penalty @ weights)
    slopes = weights[:-1] / spread
    return np.array([*slopes, weights[-1] - slopes @ mean, _threshold(expit(x @ weights))])


def _threshold(probabilities: np.ndarray) -> float:
    """That of the best expected F1, which is half that F1. It is steadier than the best count."""
    falling = np.sort(probabilities)[::-1]
    return float((falling.cumsum() / (np.arange(1, len(falling) + 1) + falling.sum())).max())


def apply(fitted: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities and decisions. `fitted` is one fit, or one for each row."""
    probabilities = expit((fitted[..., :-2] * features).sum(-1) + fitted[..., -2])
    return probabilities, probabilities >= fitted[..., -1]
