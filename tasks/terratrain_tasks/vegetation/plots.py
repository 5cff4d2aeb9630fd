"""Pictures of a run's scores and of a forecast."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec

from terratrain.data.axes import find_coordinate, time_dimension
from terratrain.style import BLUE, GREEN, GREY, INK, ORANGE, open_frame, titled_figure

_BAND: dict[str, Any] = {"color": BLUE, "alpha": 0.2, "lw": 0, "label": "80% interval"}
_KINDS = {"both": "new places and years", "new_places": "new places", "new_years": "new years"}
_BASELINES = {
    "climatology": "-",
    "persistence": ":",
    "damped_anomaly": "--",
    "autoregression": "-.",
}


def _axis(figure: Figure, place: SubplotSpec) -> Axes:
    return open_frame(figure.add_subplot(place))


def _label(name: str, units: str | None) -> str:
    return (name if units in (None, "", "1") else f"{name} ({units})").replace("$", r"\$")


def scores(table: pd.DataFrame, example: dict[str, np.ndarray], facts: dict) -> Figure:
    label = _label(facts["variables"][0], facts["units"][0])
    strictest = table["scored_on"].min()
    rows = table[table["scored_on"] == strictest].set_index("lead")
    figure = titled_figure(f"Forecasts in {_KINDS[strictest]}", facts["synthetic"], (11, 6.4))
    grid = figure.add_gridspec(
        2, 3, left=0.08, right=0.98, top=0.89, bottom=0.09, hspace=0.45, wspace=0.32
    )
    errors, skill, coverage, series = (
        _axis(figure, place) for place in (grid[0, 0], grid[0, 1], grid[0, 2], grid[1, :])
    )
    for name, style in _BASELINES.items():
        errors.plot(rows[f"rmse_{name}"], style, color=GREY, label=name.replace("_", " "))
    errors.plot(rows["rmse"], color=BLUE, label="model")
    least, most = rows["rmse"].min(), rows[["rmse", "rmse_climatology"]].max(axis=None)
    errors.set(ylabel=f"RMSE of {label}", ylim=(max(0, 1.8 * least - 0.9 * most), 1.15 * most))
    for (kind, part), colour in zip(
        table.groupby("scored_on"), (BLUE, GREEN, ORANGE), strict=False
    ):
        skill.plot(part["lead"], part["skill"], color=colour, label=_KINDS[str(kind)])
        coverage.plot(part["lead"], part["coverage_80"], color=colour)
    skill.set_ylabel("skill: 1 - MSE / best baseline's")
    coverage.set(ylabel="inside the 80% interval", ylim=(0.5, 1))
    skill.axhline(0, color=INK, lw=0.7)
    coverage.axhline(0.8, color=INK, lw=0.7)
    ticks = [lead for lead in rows.index if lead in (1, 3, 6, 12, 24, 48, 96, 365)]
    for axis in (errors, skill, coverage):
        axis.set(xscale="log", xlabel=f"lead, in steps of {facts['step_days']:.3g} days")
        axis.set_xticks(ticks, map(str, ticks))
        axis.minorticks_off()
    for axis in (errors, skill):
        axis.legend(frameon=False, fontsize=8)

    years = np.arange(len(example["model"])) * facts["step_days"] / 365.25
    series.fill_between(years, example["low"], example["high"], **_BAND)
    for name, colour in (("climatology", GREY), ("model", BLUE)):
        series.plot(years, example[name], color=colour, label=name)
    series.plot(years, example["observed"], ".", color=INK, ms=4, label="observed")
    series.set(xlabel="years into the scored period: one step ahead, at one cell", ylabel=label)
    series.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 0.98))
    return figure


def _years(data: xr.DataArray) -> np.ndarray:
    time = data[time_dimension(data)].dt
    return (time.year + (time.dayofyear - 1 + time.hour / 24) / time.days_in_year).values


def forecast(dataset: xr.Dataset, prediction: xr.Dataset, target: str) -> Figure:
    ahead, time = prediction[target], str(time_dimension(dataset))
    label = _label(target, ahead.attrs.get("units"))
    last = ahead.isel(time=-1).compute()
    kind = "Scenario" if prediction.attrs["weather"] == "scenario" else "Forecast"
    title = f"{kind} of {target}, {len(ahead)} steps ahead"
    figure = titled_figure(title, "synthetic" in dataset.attrs, (10, 3.6))
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=[3, 2])
    series, where = _axis(figure, grid[0]), _axis(figure, grid[1])

    cells = np.argwhere(last.notnull().values)
    cell = dict(
        zip(last.dims, cells[np.square(cells - cells.mean(0)).sum(1).argmin()], strict=True)
    )
    if target in dataset:  # kNDVI may have been made from other variables
        here = {d: ahead[d][i].values if d in dataset.indexes else i for d, i in cell.items()}
        past = dataset[target].sel(here).sortby(time)
        past = past.sel({time: slice(prediction["forecast_reference_time"].values[()])})
        past = past.tail({time: max(70, 4 * len(ahead))})
        series.plot(_years(past), past, ".-", color=INK, lw=0.8, ms=4, label="observed")
    series.plot(_years(ahead), ahead.isel(cell), ".-", color=BLUE, label=kind.lower())
    band = prediction[f"{target}_quantile"].isel(cell).sel(quantile=[0.1, 0.9])
    series.fill_between(_years(ahead), *band.values, **_BAND)
    series.set(xlabel="year, at the marked cell", ylabel=label)
    series.ticklabel_format(axis="x", useOffset=False)
    series.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 0.98))

    lat, lon = (find_coordinate(prediction, kind) for kind in ("latitude", "longitude"))
    if lat is None or lon is None:
        where.remove()
        return figure
    lat, lon = (found.broadcast_like(last).transpose(*last.dims) for found in (lat, lon))
    if last.ndim == 2 and min(last.shape) > 1:
        image: Any = where.pcolormesh(lon, lat, last, cmap="YlGn", shading="nearest")
    else:
        image = where.scatter(lon, lat, c=last, cmap="YlGn", edgecolors=GREY)
    where.plot(lon.isel(cell), lat.isel(cell), "o", mfc="white", mec=INK, ms=7)
    where.set(xlabel="longitude", ylabel="latitude", title=str(last.time.values)[:10])
    where.set_aspect(1 / np.cos(np.radians(float(lat.mean()))))
    where.locator_params(nbins=4)
    figure.colorbar(image, label=label, shrink=0.7)
    return figure
