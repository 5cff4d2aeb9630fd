"""What a trained model is given: events to predict, or to be scored on."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from terratrain.console import say
from terratrain.errors import UserError
from terratrain.task import Arrays
from terratrain_tasks.storms.data import Recipe, describe_skipped, identities, skipped, usable
from terratrain_tasks.storms.events import Events, open_events
from terratrain_tasks.storms.settings import StormData
from terratrain_tasks.storms.split import TEST, in_period


def known_events(
    dataset: xr.Dataset, sensors: Sequence[str], facts: dict[str, Any], **labels: str | None
) -> Events:
    """If the images are like those that the model trained on. Some sensors may be absent."""
    given = [name for name in sensors if name in dataset]
    if not given:
        raise UserError(f"The input has none of the model's sensors: {', '.join(sensors)}.")
    events = Events(dataset, given, **labels)
    for name in given:
        number = facts["sensors"].index(name)
        (height, width), known = events.shapes[name], facts["shapes"][number]
        if [height, width] != known:
            raise UserError(
                f"Event {events.table['id'].iloc[0]}: the size of its {name} image is {width} x "
                f"{height}, and the model knows {known[1]} x {known[0]}. Regrid the input."
            )
        units, known = dataset[name].attrs.get("units"), facts["units"][number]
        if units and known and units != known:
            raise UserError(f"{name!r} is in {units}, and the model knows {known}. Convert it.")
    if absent := [name for name in sensors if name not in given]:
        say(f"The input has no {' or '.join(absent)}, so the model does without.")
    return events


def lead_of(horizon: int | str | None, leads: Sequence[int]) -> int:
    """The horizon's place among the model's leads. A number counts minutes."""
    if horizon is None:
        return 0
    try:
        is_number = not isinstance(horizon, str) or horizon.isdecimal()
        minutes = int(horizon) if is_number else pd.Timedelta(horizon).total_seconds() / 60
        return list(leads).index(minutes)
    except ValueError:
        raise UserError(
            f"The horizon cannot be {horizon!r}. This model is calibrated for "
            f"{', '.join(map(str, leads))} minutes; data.scored_leads sets them."
        ) from None


def to_predict(events: Events, lead: int, facts: dict[str, Any]) -> Iterator[Arrays]:
    """Events with a single image a sensor are taken to be at the lead that was asked for."""
    leads = [lead if "lead" in events.dataset.dims or events.dim == "time" else 0]
    recipe = Recipe(events, facts)
    blocks = recipe.blocks(events.table.assign(split=0), leads)
    return (record.arrays for record in recipe.records(blocks, leads))


def to_score(
    source: Any, trained_on: StormData, sensors: Sequence[str], facts: dict[str, Any]
) -> Iterator[Arrays]:
    """The source's events, less those that the model trained or was calibrated on."""
    is_own = isinstance(source, str | Path) and (
        str(source) == trained_on.source
        or Path(source).resolve() == Path(trained_on.source or "").resolve()
    )
    period = trained_on.period if is_own else None
    dataset = open_events(source, facts["sensors"], period)
    # Another file's events may have the same numbers, so the table of labels is not theirs.
    labels = trained_on.labels if is_own else None
    events = known_events(dataset, sensors, facts, labels=labels, target=trained_on.target)
    table = usable(events.table, trained_on.keep_incomplete)
    table = table[in_period(table["time"], period)]
    if facts["baselines"] and table["storm"].isna().all():
        raise UserError("The input has no labels. Add a variable `storm` or `event_type` to it.")
    recipe = Recipe(events, facts)
    is_new = ~np.isin(identities(table), facts["not_for_testing"])
    is_new |= _shows_other_images(recipe, table)
    table["problem"] = table["problem"].where(is_new, "from before the model's test")
    about_skipped, table = describe_skipped(skipped(table)), table[table["problem"] == ""]
    if table.empty:
        raise UserError(f"There is nothing to score. {about_skipped} Give other events.")
    say(f"Scoring {len(table):,} events. {about_skipped}")
    if facts["baselines"] and table["storm"].nunique() == 1:
        kind = "storms" if table["storm"].iloc[0] else "normal"
        say(f"They are all {kind}, so F1 says little and the areas under curves are left out.")
    blocks = recipe.blocks(table.assign(split=TEST), facts["leads"])
    return (record.arrays for record in recipe.records(blocks, facts["leads"], pictured=True))


def _shows_other_images(recipe: Recipe, table: pd.DataFrame) -> bool:
    """At the training events' times and places, as a second radar or another simulation does."""
    facts, lead = recipe.facts, recipe.facts["leads"][:1]
    witnesses = table[np.isin(identities(table), facts["witnesses"])].assign(split=TEST)
    known = np.array(facts["sums"]["train"]["witnesses"])
    records = recipe.records(recipe.blocks(witnesses, lead), lead)
    found = sum((record.sums["witnesses"] for record in records), np.zeros_like(known))
    agrees = np.isclose(found, known, rtol=1e-3, atol=0)[found != 0]
    return bool(agrees.sum() < len(agrees) / 2)
