"""Pictures of a run's scores and of a forecast."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from terratrain.data.axes import find_coordinate, time_dimension

BLUE, GREY, INK = "#2a6fdb", "#a9aeb5", "#22262b"


def _figure(title: str, synthetic: bool, left: float) -> tuple[Figure, list]:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    figure.suptitle(title + " (synthetic data)" * synthetic, parse_math=False)
    axes = list(figure.subplots(1, 2, width_ratios=[left, 1]))
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _label(name: str, units: str | None) -> str:
    return (name if units in (None, "", "1") else f"{name} ({units})").replace("$", r"\$")


def scores(rmse: dict[str, float], example: dict[str, np.ndarray], facts: dict) -> Figure:
    label = _label(facts["variables"][0], facts["units"][0])
    title = "One step ahead, in held-out places and years"
    figure, (series, bars) = _figure(title, facts["synthetic"], left=2.2)
    for name, colour in (("climatology", GREY), ("model", BLUE)):
        series.plot(example["year"], example[name], color=colour, label=name)
    series.plot(example["year"], example["observed"], ".", color=INK, ms=4, label="observed")
    series.set(xlabel="years into the held-out period, at one cell", ylabel=label)
    series.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 0.98))
    names = sorted(rmse, key=rmse.__getitem__, reverse=True)
    drawn = bars.barh(
        [name.replace("_", " ") for name in names],
        [rmse[name] for name in names],
        color=[BLUE if name == "model" else GREY for name in names],
    )
    bars.bar_label(drawn, fmt="%.3g", padding=3)
    bars.set(xlabel=f"RMSE of {label}")
    bars.margins(x=0.25)
    return figure


def _years(data: xr.DataArray) -> np.ndarray:
    time = data[time_dimension(data)].dt
    return (time.year + (time.dayofyear - 1 + time.hour / 24) / time.days_in_year).values


def forecast(dataset: xr.Dataset, prediction: xr.Dataset, target: str) -> Figure:
    ahead, time = prediction[target], str(time_dimension(dataset))
    label = _label(target, ahead.attrs.get("units"))
    last = ahead.isel(time=-1)
    title = f"Forecast of {target}, {len(ahead)} steps ahead"
    figure, (series, where) = _figure(title, "synthetic" in dataset.attrs, left=1.5)

    cells = np.argwhere(last.notnull().values)
    cell = dict(
        zip(last.dims, cells[np.square(cells - cells.mean(0)).sum(1).argmin()], strict=True)
    )
    past = dataset[target].isel(cell).sortby(time).tail({time: max(70, 4 * len(ahead))})
    series.plot(_years(past), past, ".-", color=INK, lw=0.8, ms=4, label="observed")
    series.plot(_years(ahead), ahead.isel(cell), ".-", color=BLUE, label="forecast")
    series.set(xlabel="year, at the marked cell", ylabel=label)
    series.ticklabel_format(axis="x", useOffset=False)
    series.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 0.98))

    lat, lon = (find_coordinate(prediction, kind) for kind in ("latitude", "longitude"))
    if lat is None or lon is None:
        where.remove()
        return figure
    lat, lon = (found.broadcast_like(last).transpose(*last.dims) for found in (lat, lon))
    if last.ndim == 2 and min(last.shape) > 1:
        image = where.pcolormesh(lon, lat, last, cmap="YlGn", shading="nearest")
    else:
        image = where.scatter(lon, lat, c=last, cmap="YlGn", edgecolors=GREY)
    where.plot(lon.isel(cell), lat.isel(cell), "o", mfc="white", mec=INK, ms=7)
    where.set(xlabel="longitude", ylabel="latitude", title=str(last.time.values)[:10])
    where.set_aspect(1 / np.cos(np.radians(float(lat.mean()))))
    where.locator_params(nbins=4)
    figure.colorbar(image, label=label, shrink=0.7)
    return figure
