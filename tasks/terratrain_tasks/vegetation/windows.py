"""Samples: a window of one cell's steps, each an origin, with what came some leads later."""

from dataclasses import dataclass

import numpy as np

from terratrain.task import Arrays, SampleRandom
from terratrain_tasks.vegetation.series import known_lead


def at(array: np.ndarray, cells: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """array[cells, steps], several times faster. Steps past an end give the one at that end."""
    length = array.shape[1]
    return array.reshape(-1, array.shape[2]).take(cells * length + steps.clip(0, length - 1), 0)


@dataclass
class Windows:
    context: int
    year: int
    longest_lead: int
    shares: np.ndarray  # of the loss, by variable

    @property
    def stride(self) -> int:
        """Between scoring windows, so that each scored step has half a context of history."""
        return self.context // 2

    def training(self, record: Arrays, samples: np.ndarray, random: SampleRandom) -> Arrays:
        """A window starts anywhere, and forecasts the next step and one later one."""
        end = int(record["first_scored"])
        origins = random.integers(end - self.context, 1) + np.arange(self.context)
        far = 2 * ((self.longest_lead + 1) / 2) ** random.uniform() ** 1.5
        leads = np.stack([np.ones(len(samples)), far], axis=1).astype(np.int64)
        scored = origins[:, None] + leads[..., None] < end
        return self._cut(record, samples % len(record["values"]), origins, leads, scored)

    def validation(self, record: Arrays, samples: np.ndarray) -> Arrays:
        """Together these forecast each held-out step once, from the step before."""
        cells, steps, _ = record["values"].shape
        from_the_end, cell = np.divmod(samples, cells)
        last = steps - 2 - from_the_end[:, None] * self.stride
        origins = last + np.arange(1 - self.context, 1)
        scored = (origins + 1 >= record["first_scored"]) & (origins > last - self.stride)
        return self._cut(record, cell, origins, np.ones((len(cell), 1), np.int64), scored[:, None])

    def _cut(
        self,
        record: Arrays,
        cells: np.ndarray,
        origins: np.ndarray,
        leads: np.ndarray,
        scored: np.ndarray,
    ) -> Arrays:
        values, outlook, cell = record["values"], record["outlook"], cells[:, None]
        truth = at(values, cell[:, None], origins[:, None] + leads[..., None])
        truth[~scored] = np.nan
        known = origins[:, None] + known_lead(leads, self.year)[..., None]
        return {
            "values": at(values, cell, origins),
            "outlook": at(outlook, cell, origins),
            "leads": leads,
            "ahead": at(outlook, cell[:, None], known),
            "truth": truth,
            "weight": record["area"][cells] * (~np.isnan(truth[:, 0]) @ self.shares).sum(axis=1),
        }
