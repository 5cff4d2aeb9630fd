"""Forecasts from every origin of a past period, to be set against what came."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from terratrain.task import Arrays
from terratrain_tasks.vegetation import series
from terratrain_tasks.vegetation.linear import Linear
from terratrain_tasks.vegetation.model import Forecaster
from terratrain_tasks.vegetation.series import known_lead

_BY_CELL = ("values", "area", "position", "held_out")
_VALUES_A_CHUNK, _STATES_A_CHUNK = 2**21, 2**23


@dataclass
class Hindcast:
    """Standardised, for one lead [cell, origin] or one origin [cell, lead]."""

    lead: Any
    origins: np.ndarray
    mean: np.ndarray
    offsets: np.ndarray  # [..., level]: from the mean to each quantile


@dataclass
class Replay:
    """Some cells, and the network's forecasts of their scored steps at each lead."""

    cells: Arrays
    linear: Linear
    hindcasts: list[Hindcast]


def replay(forecaster: Forecaster, cells: Arrays, leads: list[int], year: int) -> Replay:
    scored = range(int(cells["first_scored"]), cells["values"].shape[1])
    linear = Linear(cells["values"], cells["outlook"], year)
    return Replay(cells, linear, hindcasts(forecaster, cells, scored, leads, year))


def chunks(records: Iterable[Arrays], shares: Mapping[bool, float], year: int) -> Iterator[Arrays]:
    """Records joined into as many cells as suit memory, with their outlook.

    Of those from a run's split it keeps evenly spread `shares`, by whether they are held out.
    """
    parts: list[Arrays] = []
    seen: Counter[bool] = Counter()
    for record in records:
        side = bool(record["held_out"][0])
        share = shares[side] if "group" in record else 1
        kept = (seen[side] + np.arange(len(record["values"]))) * share % 1 < share
        seen[side] += len(kept)
        parts.append({name: record[name][kept] for name in _BY_CELL})
        if sum(part["values"].size for part in parts) > _VALUES_A_CHUNK:
            yield _joined(parts, record, year)
            parts = []
    if any(len(part["values"]) for part in parts):
        yield _joined(parts, record, year)


def _joined(parts: list[Arrays], record: Arrays, year: int) -> Arrays:
    cells = record | {name: np.concatenate([part[name] for part in parts]) for name in _BY_CELL}
    steps = cells["values"].shape[1]
    return cells | {"outlook": series.outlook(cells["values"], record["seasons"], year)[:, :steps]}


def new_places(cells: Arrays) -> Arrays | None:
    """The held-out cells in the training years, with as many to score as were held out."""
    if not cells["held_out"].any():
        return None
    end, steps = int(cells["first_scored"]), cells["values"].shape[1]
    places = {name: cells[name][cells["held_out"]] for name in (*_BY_CELL, "outlook")}
    earlier = {name: np.ascontiguousarray(places[name][:, :end]) for name in ("values", "outlook")}
    return cells | places | earlier | {"first_scored": np.array(max(2 * end - steps, end // 2))}


@torch.no_grad()
def hindcasts(
    forecaster: Forecaster, cells: Arrays, scored: range, leads: list[int], year: int
) -> list[Hindcast]:
    """For each lead, the forecasts of the `scored` steps that have an origin in the series."""
    leads = [lead for lead in leads if lead < scored.stop]
    earliest = max(scored.start - max(leads), 0)
    spans = [np.arange(max(scored.start - lead, 0), scored.stop - lead) for lead in leads]
    steps = max(scored.stop - earliest, forecaster.context)
    size = max(1, _STATES_A_CHUNK // (steps * forecaster.write.in_features))
    parts: list[list[Tensor]] = [[] for _ in leads]
    for first in range(0, len(cells["values"]), size):
        values, outlook = (
            torch.as_tensor(cells[name][first : first + size], device=forecaster.device)
            for name in ("values", "outlook")
        )
        states = _states(forecaster, values, outlook, range(earliest, scored.stop - 1))
        for lead, origins, found in zip(leads, spans, parts, strict=True):
            ahead = outlook[:, None, (origins + known_lead(lead, year)).clip(min=0)]
            mean, offsets = forecaster.decode(
                states[:, origins - earliest], ahead, torch.tensor([[lead]], device=ahead.device)
            )
            found.append(torch.cat([mean[:, 0, :, :1], offsets[:, 0]], dim=-1).cpu())
    joined = (torch.cat(found).numpy() for found in parts)
    return [
        Hindcast(lead, origins, both[..., 0], both[..., 1:])
        for lead, origins, both in zip(leads, spans, joined, strict=True)
    ]


def _states(forecaster: Forecaster, values: Tensor, outlook: Tensor, origins: range) -> Tensor:
    """From overlapping windows, so that each origin has at least half a context of history."""
    stride, parts = forecaster.context // 2, []
    for end in range(origins.stop, origins.start, -stride):
        window = slice(max(end - forecaster.context, 0), end)
        parts.append(forecaster(values[:, window], outlook[:, window])[:, -stride:])
    return torch.cat(parts[::-1], dim=1)[:, -len(origins) :]
