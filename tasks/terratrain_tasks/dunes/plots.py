"""Pictures of a run's scores and of a forecast."""

import io

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image, ImageDraw, ImageFont

from terratrain.data.axes import map_dimensions
from terratrain.style import BLUE, GREY, open_frame, titled_figure
from terratrain_tasks.dunes.scores import Film

_SAND = colormaps["YlOrBr"].with_extremes(bad="#dddddd")
_STATUS_COLOURS = {
    "covered": "#111111",
    "at risk": "#e0242b",
    "possible": "#f29a1f",
    "clear": "#1f9d55",
    "partly surveyed": "#8a5cc2",
}
_FILM_WIDTH, _MAP_CELLS = 520, 1000


def scores(table: pd.DataFrame, reliability: np.ndarray, synthetic: bool) -> Figure:
    rows = table[(table["lead"] == "horizon") & (table["dunes"] == "all")]
    figure = titled_figure(f"{rows['days'].iloc[0]:.0f} days ahead", synthetic, (12, 3.2))
    figure.set_layout_engine("constrained")
    *bars, curve = figure.subplots(1, 4)
    labels = {"rmse": "RMSE (m)", "iou": "IoU of cover", "new_cover_iou": "IoU of new cover"}
    for axis, (score, label) in zip(bars, labels.items(), strict=True):
        colours = [BLUE if method == "model" else GREY for method in rows["method"]]
        drawn = axis.barh(
            rows["method"].str.replace("_", " "), rows[score].fillna(0), color=colours
        )
        axis.bar_label(drawn, fmt="%.3f", padding=2)
        axis.set(xlabel=label, xmargin=0.25)
        axis.tick_params(left=False, labelleft=axis is bars[0])
        axis.invert_yaxis()
    curve.plot([0, 1], [0, 1], color=GREY)
    curve.plot(reliability[:, 0], reliability[:, 1], "o-", color=BLUE)
    curve.set(xlabel="forecast probability of cover", ylabel="share that was covered")
    for axis in figure.axes:
        open_frame(axis)
    return figure


def animation(film: Film, synthetic: bool) -> bytes:
    """A GIF of the truth beside the forecast."""
    top = max(float(np.nanpercentile(film.truth, 99.8)), 1e-6)
    metres = np.array(film.truth.shape[1:]) * film.cell
    height, width = np.maximum(metres * _FILM_WIDTH / metres.max(), 120).astype(int).tolist()
    font, pictures = ImageFont.load_default(14), []
    for day, *maps in zip(film.days, film.truth, film.forecast, strict=True):
        picture = Image.new("RGB", (2 * max(width, 330) + 10, height + 24), "white")
        for left, name, sand in zip(
            (0, picture.width // 2 + 5), ("Truth", "Forecast"), maps, strict=True
        ):
            colours = Image.fromarray(_SAND(sand / top, bytes=True)[..., :3])
            picture.paste(colours.resize((width, height)), (left, 24))
            label = f"{name}, day {day:.0f}: 0 to {top:.2g} m of sand" + " (synthetic)" * synthetic
            ImageDraw.Draw(picture).text((left + 2, 3), label, "black", font)
        pictures.append(picture.quantize(128, Image.Quantize.FASTOCTREE))
    buffer = io.BytesIO()
    pictures[0].save(buffer, "GIF", save_all=True, append_images=pictures[1:], duration=400, loop=0)
    return buffer.getvalue()


def forecast(prediction: xr.Dataset, target: str) -> Figure:
    y, x = map_dimensions(prediction)
    every = max(prediction.sizes[y], prediction.sizes[x]) // _MAP_CELLS + 1
    shown = prediction.isel({y: slice(None, None, every), x: slice(None, None, every), "time": -1})
    shown = shown.isel({dim: 0 for dim in shown[target].dims if dim not in (y, x)})
    is_wide = np.ptp(shown[x].values) > 1.3 * np.ptp(shown[y].values)
    title = f"Sand by {str(shown['time'].values)[:10]}"
    figure = titled_figure(
        title, prediction.attrs.get("synthetic"), (8, 10) if is_wide else (14, 6)
    )
    figure.set_layout_engine("constrained")
    axes = figure.subplots(*((3, 1) if is_wide else (1, 3)), sharex=True, sharey=True)
    panels: dict[str, tuple[str, dict]] = {
        target: (f"height ({shown[target].attrs.get('units', 'm')})", {"cmap": _SAND}),
        "arrival_probability": (
            "probability that sand arrives",
            {"cmap": "Blues", "vmin": 0, "vmax": 1},
        ),
        "arrival_time": ("days until cover", {"cmap": "viridis"}),
    }
    for axis, (name, (label, style)) in zip(axes, panels.items(), strict=True):
        values = shown[name].transpose(y, x)
        mesh = axis.pcolormesh(shown[x], shown[y], values, rasterized=True, **style)
        figure.colorbar(mesh, label=label, shrink=0.85)
        axis.set(aspect="equal", xlim=sorted(axis.get_xlim()), ylim=sorted(axis.get_ylim()))
        axis.ticklabel_format(useOffset=False, style="plain")
        axis.locator_params(nbins=4)
    for name_axis, dim in ((figure.supxlabel, x), (figure.supylabel, y)):
        name_axis(f"{dim} ({shown[dim].attrs.get('units', 'm')})", size="medium", parse_math=False)
    if "asset_name" in prediction:
        _draw_assets(axes[1], prediction)
    return figure


def _draw_assets(axis: Axes, prediction: xr.Dataset) -> None:
    import shapely
    from matplotlib.collections import LineCollection

    from terratrain_tasks.dunes.risk import warnings_table

    statuses = warnings_table(prediction).sort_index()["status"].to_numpy()
    shapes = shapely.from_wkt(prediction["asset_outline"].values)
    for status, colour in _STATUS_COLOURS.items():
        parts = shapely.get_parts(shapes[statuses == status])
        lines = [shapely.get_coordinates(getattr(part, "exterior", part)) for part in parts]
        axis.add_collection(LineCollection(lines, colors=colour, linewidths=1.6))
        axis.plot(*np.reshape([line for line in lines if len(line) == 1], (-1, 2)).T, ".", c=colour)
    handles = [Line2D([], [], color=colour, label=name) for name, colour in _STATUS_COLOURS.items()]
    axis.legend(
        handles=handles,
        ncols=3,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        frameon=False,
        columnspacing=1,
        handlelength=1,
    )
