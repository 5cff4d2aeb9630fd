"""Pictures of a run's scores and of a prediction."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from terratrain.style import BLUE, GREEN, GREY, INK, ORANGE, open_frame, titled_figure
from terratrain_tasks.storms import scores

_TICKS = (0, 0.5, 1)


def _chart(title: str, synthetic: bool, x: str, y: str) -> tuple[Figure, Axes]:
    figure = titled_figure(title, synthetic, (5.5, 4.5))
    axis = figure.add_axes((0.13, 0.12, 0.83, 0.78), xlabel=x, ylabel=y)
    open_frame(axis)
    return figure, axis


def _plain(text: str) -> str:
    return text.replace("$", r"\$")


def reconstructions(by_sensor: Mapping[str, np.ndarray], synthetic: bool) -> Figure:
    """Each sensor has three images of one event: masked, rebuilt and true."""
    figure = titled_figure("A held-out event", synthetic, (max(2.2 * len(by_sensor), 4.5), 7))
    for column, (sensor, images) in enumerate(by_sensor.items()):
        low, high = np.percentile(np.nan_to_num(images[-1]), [0, 99.8])
        width = 0.92 / len(by_sensor)
        for row, image in enumerate(images):
            axis = figure.add_axes((0.07 + column * width, 0.61 - 0.3 * row, 0.95 * width, 0.28))
            axis.imshow(image, origin="lower", vmin=low, vmax=high, interpolation="nearest")
            axis.axis("off")
            if row == 0:
                axis.set_title(_plain(sensor))
    for row, name in enumerate(("visible", "rebuilt", "true")):
        figure.text(0.035, 0.75 - 0.3 * row, name, rotation=90, ha="center", va="center")
    return figure


def confusion(matrices: Mapping[str, tuple[np.ndarray, Sequence[str]]], synthetic: bool) -> Figure:
    has_types = len(matrices) > 1
    figure = titled_figure("Test events", synthetic, (10 if has_types else 5, 5.5))
    places = [(0.09, 0.3, 0.27, 0.55), (0.56, 0.27, 0.4, 0.6)]
    for place, (title, (counts, names)) in zip(
        places if has_types else [(0.2, 0.15, 0.7, 0.7)], matrices.items(), strict=False
    ):
        axis = figure.add_axes(place, title=title, xlabel="predicted", ylabel="true")
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        labels = [_plain(name) for name in names]
        axis.set_xticks(range(len(names)), labels, rotation=35, ha="right")
        axis.set_yticks(range(len(names)), labels)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.6 else INK
            axis.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    return figure


def reliability(bins: pd.DataFrame, synthetic: bool) -> Figure:
    figure, axis = _chart("Reliability", synthetic, "predicted probability", "share of storms")
    axis.plot([0, 1], [0, 1], color=GREY, ls="--")
    axis.scatter(bins["said"], bins["seen"], 15 + 300 * bins["events"] / bins["events"].sum(), BLUE)
    for said, seen, events in bins.itertuples(index=False):
        axis.annotate(events, (said, seen), (0, 11), textcoords="offset points", ha="center")
    axis.text(1, 0.1, "numbers count events", ha="right", color=GREY)
    axis.set(xticks=_TICKS, yticks=_TICKS, ylim=(-0.05, 1.12))
    return figure


def precision_recall(
    storm: np.ndarray, forecasts: Mapping[str, tuple[np.ndarray, np.ndarray]], synthetic: bool
) -> Figure:
    figure, axis = _chart("Precision and recall", synthetic, "recall", "precision")
    colours = {"model": BLUE, "image_statistics": GREEN, "date_only": ORANGE}
    for name, colour in reversed(colours.items()):
        precision, recall = scores.precision_recall(storm, forecasts[name][0])
        label = name.replace("_", " ")
        axis.step([0, *recall], [precision[0], *precision], color=colour, label=label)
    axis.axhline(storm.mean(), color=GREY, ls="--", label="chance")
    axis.set(xticks=_TICKS, yticks=_TICKS, ylim=(0, 1.03))
    axis.legend(frameon=False, loc="center", reverse=True)
    return figure


def leads(table: pd.DataFrame, storm_share: float, synthetic: bool) -> Figure:
    figure, axis = _chart("Skill by lead time", synthetic, "minutes before the event", "")
    for name, colour in (("f1", BLUE), ("csi", GREEN)):
        axis.plot(table["lead_minutes"], table[name], "o-", color=colour, label=name.upper())
    chance = 2 * storm_share / (1 + storm_share)
    axis.axhline(chance, color=GREY, ls="--", label='F1 of always saying "storm"')
    axis.set(xticks=table["lead_minutes"], yticks=_TICKS, ylim=(0, 1.03))
    axis.legend(frameon=False, loc="lower left")
    return figure


def prediction(predicted: xr.Dataset) -> Figure:
    synthetic = "synthetic" in predicted.attrs
    figure, axis = _chart("Predictions", synthetic, "probability of a storm", "events")
    probability, is_storm = predicted["storm_probability"].values, predicted["storm"].values == 1
    parts = [probability[~is_storm], probability[is_storm]]
    labels = [f"{len(parts[0]):,} normal", f"{len(parts[1]):,} storms"]
    axis.hist(parts, bins=20, range=(0, 1), stacked=True, color=[GREY, BLUE], label=labels)
    axis.legend(frameon=False)
    return figure
