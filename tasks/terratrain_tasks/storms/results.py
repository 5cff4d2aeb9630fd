"""What a trained storm model says of events: its calibration, its scores and its predictions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
import xarray as xr

from terratrain.console import say
from terratrain.errors import UserError
from terratrain.task import Arrays, Report
from terratrain_tasks.storms import inputs, logistic
from terratrain_tasks.storms.forecast import Case, as_dataset
from terratrain_tasks.storms.split import VALIDATION

if TYPE_CHECKING:
    from terratrain_tasks.storms.task import Storms

_FOR_SCORES = ("storm", "kind", "split", "date", "context", "errors")


@torch.no_grad()
def _said(task: Storms, record: Arrays, cases: Sequence[Case]) -> Arrays:
    """Of an encoded record: each case's `logits` and sensors `present`, and the first's
    scores for the `types`. They have a row for each event."""
    leads, count = [case.lead for case in cases], len(record["day"])
    present = record["present"][:, leads][..., task.sensors]
    present &= np.array([np.arange(len(task.sensors)) != case.without for case in cases])
    arrays = {f"features{n}": record[f"features{n}"][:, leads] for n in task.sensors}
    arrays |= {"day": np.repeat(record["day"][:, None], len(cases), 1), "present": present}
    device = task.statistics_fit.device
    batch = {k: torch.as_tensor(v, device=device).flatten(0, 1) for k, v in arrays.items()}
    logits, description = task.classify(batch)
    types = task.type_rule(logits[:: len(cases), 1:], description[:: len(cases)])
    return {
        "logits": logits[:, 0].view(count, -1).cpu().numpy(),
        "types": types.cpu().numpy(),
        "present": present,
        "statistics": record["statistics"][:, task.sensors].reshape(count, -1),
    }


def _scored(task: Storms, records: Iterable[Arrays]) -> tuple[Arrays, Arrays]:
    """What the scores need of each event, and the autoencoders' pictures."""
    parts: list[Arrays] = []
    pictures: dict[int, np.ndarray] = {}
    for record in map(task.encoded, records):
        said = _said(task, record, task.calibration.cases) if task.is_labelled else {}
        parts.append({name: record[name] for name in _FOR_SCORES if name in record} | said)
        pictures |= {n: record[f"picture{n}"] for n in task.sensors if f"picture{n}" in record}
    return _joined(parts), dict(zip(task.names, pictures.values(), strict=False))


def calibrate(task: Storms, records: Iterable[Arrays]) -> None:
    if task.is_labelled:
        events, _ = _scored(task, (one for one in records if one["split"][0] == VALIDATION))
        task.calibration.fit(events["logits"], events["storm"])
        task.type_rule.calibrate(events["types"], events["kind"])
        fitted = logistic.fit(events["statistics"], events["storm"])
        task.statistics_fit.copy_(torch.tensor(fitted))


def evaluate(task: Storms, records: Iterable[Arrays]) -> Report:
    from terratrain_tasks.storms import report as adding

    report, (events, pictures) = Report(), _scored(task, records)
    if task.is_labelled:
        fitted = task.statistics_fit.cpu().numpy()
        adding.add_forecasts(report, events, task.calibration, fitted, task.names, task.facts)
    if "errors" in events:
        adding.add_reconstructions(report, events, pictures, task.names, task.facts["synthetic"])
    if VALIDATION in events["split"]:  # in the run itself
        adding.add_skipped(report, task.facts["skipped"])
    return report


def predict(task: Storms, dataset: xr.Dataset, horizon: int | str | None) -> xr.Dataset:
    if not task.is_labelled:
        raise UserError("This model saw no labels. Train with data.labels and init_from.")
    events = inputs.known_events(dataset, task.names, task.facts)
    lead = inputs.lead_of(horizon, task.facts["leads"])
    records = inputs.to_predict(events, task.facts["leads"][lead], task.facts)
    said = _joined([_said(task, task.encoded(task.unpack(one)), [Case()]) for one in records])
    present, ids = said["present"][:, 0], events.table["id"].to_numpy(str)
    seen, whole = present.any(1), present.all(1)
    if not seen.any():
        raise UserError(f"No event has an image {task.facts['leads'][lead]} minutes ahead.")
    if lacking := (seen & ~whole).sum():
        say(f"{lacking:,} events are predicted with a sensor missing.")
    if not seen.all():
        say(f"Skipped: {(~seen).sum():,} with no image, the first being {ids[~seen][0]}.")
    probability, is_storm = task.calibration(said["logits"][:, 0], lead, present)
    types = task.type_rule.probabilities(said["types"])
    predicted = as_dataset(ids, probability, is_storm, task.facts["types"], types)
    predicted.attrs["lead_minutes"] = task.facts["leads"][lead]
    if task.facts["synthetic"] or "synthetic" in dataset.attrs:
        predicted.attrs["synthetic"] = "true"
    return predicted.isel(id=seen)


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
