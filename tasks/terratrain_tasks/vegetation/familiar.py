"""Whether an input is the kind of data that a model was trained on."""

from datetime import timedelta
from typing import Any

import numpy as np
import xarray as xr

from terratrain.console import say
from terratrain.data.cadence import describe_length
from terratrain.data.cube import Cube
from terratrain.errors import UserError
from terratrain_tasks.vegetation.series import take_logs

_CELL_FACTOR = 1.5
# The largest shift of the mean, in spreads, and the least and the largest ratio of the spreads.
_WARNED, _REFUSED = (2, 1 / 20, 2.5), (4, 1 / 100, 5)
_ALL_STEPS_UP_TO, _STRIDE = 2**18, 7  # values, and then a stride that no usual year divides by


class Familiarity:
    """Units attributes can be missing or wrong, so the values are compared too."""

    def __init__(self, facts: dict[str, Any], context: int, force: bool) -> None:
        self.facts, self.context, self.force = facts, context, force
        self.doubts: list[str] = []
        self._sums = np.zeros((3, len(facts["variables"]) - len(facts["static"])))

    def check_axes(self, cube: Cube) -> None:
        step, known = cube.timeline.cadence.length, timedelta(days=self.facts["step_days"])
        if abs(step / known - 1) > 0.03:
            raise UserError(
                f"The input's steps are {describe_length(step)}, and the model's are "
                f"{describe_length(known)}. Resample the input."
            )
        if cube.timeline.length < self.context:
            raise UserError(
                f"The input has {cube.timeline.length} steps, fewer than the model's context. "
                f"Give at least {self.context}, and all the earlier years that you have."
            )
        cell, usual = cube.cell_km(), self.facts["cell_km"]
        if cell and usual and max(cell / usual, usual / cell) > _CELL_FACTOR:
            self._object(
                f"The input's cells are {cell:.3g} km, and the model's are {usual:.3g} km.",
                "Regrid the input",
            )

    def add(self, values: np.ndarray) -> None:
        """values[cell, step, variable], of the variables that change."""
        some = values[:, :: 1 if values.size <= _ALL_STEPS_UP_TO else _STRIDE].copy()
        take_logs(some, self.facts["logged"][: values.shape[2]])
        for variable, column in enumerate(np.moveaxis(some, 2, 0)):
            seen = column[~np.isnan(column)].astype(float)
            self._sums[:, variable] += len(seen), seen.sum(), seen @ seen

    def check_values(self) -> None:
        """Once all have been added."""
        kinds = ("value_count", "value_sum", "value_squares")
        splits = [self.facts["sums"][split] for split in ("train", "validation")]
        known = np.sum([[sums[kind] for kind in kinds] for sums in splits], axis=0)
        for name, given, usual in zip(self.facts["variables"], self._sums.T, known.T, strict=False):
            if not given[0]:
                self._doubt(f"{name!r} has no values in the input.")
                continue
            (mean, spread), (usual_mean, usual_spread) = _moments(*given), _moments(*usual)
            if not usual_spread:
                continue
            shift, ratio = abs(mean - usual_mean) / usual_spread, spread / usual_spread or 1
            how = f"its mean is {shift:.2g} spreads away, and its spread {ratio:.2g} times as large"
            if _is_beyond(_REFUSED, shift, ratio):
                problem = f"{name!r} is far outside what the model was trained on: {how}."
                self._object(problem, "Check its units, scale_factor and fill value")
            elif _is_beyond(_WARNED, shift, ratio):
                self._doubt(f"{name!r} is unlike the training data: {how}. Check its units.")

    def check_horizon(self, steps: int) -> None:
        if steps > (known := self.facts["train_steps"]):
            self._doubt(f"The horizon is {steps} steps, and the model was trained on only {known}.")

    def checked(self, forecast: xr.Dataset) -> xr.Dataset:
        """With the doubts in its attributes, for whoever did not see them said."""
        self.check_values()
        return forecast.assign_attrs(warning=" ".join(self.doubts)) if self.doubts else forecast

    def _object(self, problem: str, fix: str) -> None:
        if not self.force:
            raise UserError(f"{problem} {fix}, or add force=true to predict all the same.")
        self._doubt(problem)

    def _doubt(self, text: str) -> None:
        self.doubts.append(text)
        say(f"WARNING: {text}")


def _moments(count: float, total: float, squares: float) -> tuple[float, float]:
    mean = total / count
    variance = squares / count - mean**2
    return mean, variance**0.5 if variance > 1e-12 * mean**2 else 0


def _is_beyond(limits: tuple[float, float, float], shift: float, ratio: float) -> bool:
    return shift > limits[0] or not limits[1] <= ratio <= limits[2]
