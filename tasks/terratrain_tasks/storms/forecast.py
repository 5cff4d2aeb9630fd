"""From the classifier's logits to calibrated probabilities and decisions.

Older images, or a missing sensor, make a logit mean less. So each lead, and each missing sensor,
is a case with a Platt scaling and a threshold of its own, fitted to the validation split.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from terratrain_tasks.storms import logistic


@dataclass(frozen=True)
class Case:
    lead: int = 0  # its place among the leads
    without: int | None = None  # a sensor's place among the model's


class Calibration(nn.Module):
    fits: Tensor

    def __init__(self, leads: int, sensors: int) -> None:
        super().__init__()
        self.leads = leads
        self.cases = [Case(lead) for lead in range(leads)]
        self.cases += [Case(without=sensor) for sensor in range(sensors) if sensors > 1]
        self.register_buffer("fits", torch.tensor([[1.0, 0.0, 0.5]] * len(self.cases)))

    def fit(self, logits: np.ndarray, storm: np.ndarray) -> None:
        """`logits` has a column for each case."""
        fits = [logistic.fit(column[:, None], storm, ridge=1e-3) for column in logits.T]
        self.fits.copy_(torch.tensor(np.array(fits)))

    def forward(
        self, logits: np.ndarray, lead: int, present: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and decisions. With several sensors missing, the first one counts."""
        lacks_one = ~present.all(1) & present.any(1) & (lead == 0)
        cases = np.where(lacks_one, self.leads + present.argmin(1), lead)
        return logistic.apply(self.fits.double().cpu().numpy()[cases], logits[:, None])


def as_dataset(
    ids: np.ndarray,
    probability: np.ndarray,
    said: np.ndarray,
    types: Sequence[str],
    type_probabilities: np.ndarray,
) -> xr.Dataset:
    variables = {
        "storm_probability": (probability.astype(np.float32), "probability of a storm"),
        "storm": (said.astype(np.int8), "1 where a storm is predicted"),
    }
    for name, column in zip(types, type_probabilities.T, strict=False):
        key = re.sub(r"\W+", "_", name.lower()).strip("_") or "unnamed"
        while key in (*variables, "id"):
            key += "_type"
        variables[key] = column.astype(np.float32), f"probability of {name}, given a storm"
    return xr.Dataset(
        {
            key: ("id", values, {"long_name": about, "units": "1"})
            for key, (values, about) in variables.items()
        },
        {"id": ids},
    )
