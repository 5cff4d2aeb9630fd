"""Pictures of any equation's fields in one or two coordinates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from terratrain.style import BLUE, open_frame, titled_figure
from terratrain.task import Arrays
from terratrain_tasks.pinn import queries


def panels(
    title: str, rows: int, columns: int, size: tuple[float, float]
) -> tuple[Figure, np.ndarray]:
    """With fixed margins: a layout engine would take longer than the training."""
    figure = titled_figure(title, False, size)
    width, height = size
    margins = {
        "left": 0.8 / width,
        "right": 1 - 0.4 / width,
        "bottom": 0.55 / height,
        "top": 1 - 0.75 / height,
    }
    axes = figure.subplots(
        rows, columns, squeeze=False, gridspec_kw=margins | {"hspace": 0.45, "wspace": 0.3}
    )
    for axis in axes.flat:
        open_frame(axis)
    return figure, axes


def draw(axis: Axes, where: Arrays, values: np.ndarray, title: str, **style: Any) -> None:
    """A line over one coordinate that varies, and colours over two."""
    varying = {name: v for name, v in where.items() if np.ptp(v) > 0} or where
    *others, (name, across) = varying.items()
    axis.set(title=title, xlabel=name)
    if not others:
        order = across.ravel().argsort()
        axis.plot(across.ravel()[order], values.ravel()[order], color=BLUE)
        return
    axis.set_ylabel(others[-1][0])
    if values.squeeze().ndim == 2:
        colours: Any = axis.pcolormesh(
            across.squeeze(), others[-1][1].squeeze(), values.squeeze(), **style
        )
    else:
        colours = axis.scatter(across, others[-1][1], 8, values, **style)
    axis.figure.colorbar(colours, ax=axis, pad=0.02)


def _most_of(values: np.ndarray) -> dict[str, float]:
    """A colour range that a singular corner does not rule."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, (0.1, 99.9)) if finite.size else (0, 1)
    return {"vmin": low, "vmax": high}


def side_by_side(where: Arrays, found: Arrays, expected: Arrays, title: str) -> Figure:
    figure, axes = panels(title, len(expected), 3, (13, 0.9 + 2.8 * len(expected)))
    for row, (name, values) in zip(axes, expected.items(), strict=True):
        draw(row[0], where, found[name], f"{name}: network", **_most_of(values))
        draw(row[1], where, values, "reference", **_most_of(values))
        draw(row[2], where, np.abs(found[name] - values), "absolute error", cmap="magma_r")
    return figure


def prediction(fields: xr.Dataset, names: Sequence[str], title: str) -> Figure:
    unlimited = dict.fromkeys(names, (-np.inf, np.inf))
    where = {name: v.values for name, v in queries.coordinates(fields, unlimited).items()}
    figure, axes = panels(title, len(fields), 1, (9, 0.9 + 2.4 * len(fields)))
    for axis, (name, field) in zip(axes.flat, fields.items(), strict=True):
        draw(axis, where, field.values, str(name), **_most_of(field.values))
    return figure
