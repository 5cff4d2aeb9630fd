"""Samples: a window of one cell's steps, each an origin, with what came some leads later."""

from dataclasses import dataclass

import numpy as np

from terratrain.task import Arrays, SampleRandom
from terratrain_tasks.vegetation.loops import fill_windows
from terratrain_tasks.vegetation.series import channel_count, known_lead, reach


@dataclass
class Windows:
    context: int
    year: int
    longest_lead: int
    shares: np.ndarray  # of the loss, by variable

    def __post_init__(self) -> None:
        self._known_leads = known_lead(np.arange(self.longest_lead + 2), self.year)

    @property
    def stride(self) -> int:
        """Between scoring windows, so that each scored step has half a context of history."""
        return self.context // 2

    def training(self, record: Arrays, samples: np.ndarray, random: SampleRandom) -> Arrays:
        """A window starts anywhere, and forecasts the next step and one later one."""
        end, (place, distance) = int(record["first_scored"]), random.uniform(2).T
        firsts = (place * (end - self.context)).astype(np.int64)
        leads = np.empty((len(samples), 2), np.int64)
        leads[:, 0], leads[:, 1] = 1, 2 * ((self.longest_lead + 1) / 2) ** distance**1.5
        return self._cut(record, samples % len(record["values"]), firsts, leads, firsts, end)

    def validation(self, record: Arrays, samples: np.ndarray) -> Arrays:
        """Together these forecast each held-out step once, from the step before."""
        cells, steps, _ = record["values"].shape
        from_the_end, cell = np.divmod(samples, cells)
        stops = steps - from_the_end * self.stride
        scored_from = np.maximum(stops - self.stride, record["first_scored"])
        leads = np.ones((len(cell), 1), np.int64)
        return self._cut(record, cell, stops - 1 - self.context, leads, scored_from, steps)

    def _cut(
        self,
        record: Arrays,
        cells: np.ndarray,
        firsts: np.ndarray,
        leads: np.ndarray,
        scored_from: np.ndarray,
        scored_end: int,
    ) -> Arrays:
        """Only these windows' outlooks are computed: whole ones would crowd the stream's cache."""
        series, variables = np.ascontiguousarray(record["values"]), record["values"].shape[2]
        now, later = (len(cells), self.context), (*leads.shape, self.context)
        arrays = {
            "values": np.empty((*now, variables), np.float32),
            "outlook": np.empty((*now, channel_count(variables)), np.float32),
            "ahead": np.empty((*later, channel_count(variables)), np.float32),
            "truth": np.empty((*later, variables), np.float32),
            "weight": record["area"][cells],
        }
        calendar = record["runs"], record["season"], reach(self.year), self._known_leads
        wanted: tuple = cells, firsts, leads, scored_from, scored_end
        fill_windows(series, *calendar, self.shares, *wanted, *arrays.values())
        return arrays | {"leads": leads}
