"""Maps of a run's split and of its skill."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from terratrain.data.axes import wrap_longitude
from terratrain.data.split import outline
from terratrain.style import GREY, INK, ORANGE

_PALE, _MOST_DOTS, _MOST_HEXAGONS = "#eceef1", 20_000, 20_000


def split_and_skill(cells: np.ndarray, facts: dict) -> Figure:
    """`cells` are rows of lat, lon, held out and skill."""
    lat, lon, held_out, skill = cells[:: len(cells) // _MOST_DOTS + 1].T
    # Centred on the Pacific if the data lies across the date line.
    centre = 180 if np.ptp(lon % 360) < np.ptp(lon) - 90 else 0
    lon = centre + wrap_longitude(lon - centre)
    figure = Figure(figsize=(11, 4.6))
    figure.subplots_adjust(left=0.07, right=0.97, bottom=0.18, top=0.87, wspace=0.18)
    figure.suptitle("Synthetic data" * facts["synthetic"])
    left, right = figure.subplots(1, 2)

    names = facts["hexagons"][:: len(facts["hexagons"]) // _MOST_HEXAGONS + 1]
    validating = {group.partition("-")[0] for group in facts["held_out"] if group.endswith("-0")}
    colours = [ORANGE + "55" if name in validating else _PALE for name in names]
    outlines = [_unwrapped(outline(int(name, 16)), centre) for name in names]
    left.add_collection(PolyCollection(outlines, facecolors=colours, edgecolors="white"))
    size = float(np.clip(6000 / len(lat), 2, 45))
    left.scatter(lon, lat, size / 3, np.where(held_out, ORANGE, GREY), linewidths=0)
    buffer = f"a buffer of {facts['buffer_km']:.3g} km, with {facts['buffer_share']:.0%} unused"
    left.set_title(f"Hexagons, and {buffer}" if validating else "The split", fontsize=10)
    keys = [Patch(color=GREY, label="training"), Patch(color=ORANGE, label="held out")]
    figure.legend(
        handles=keys, frameon=False, ncols=2, loc="lower left", title="Dots are scored cells"
    )

    reach = max(float(np.quantile(np.abs(np.nan_to_num(skill)), 0.95)), 0.01)
    rims = np.where(held_out, INK, GREY + "80")
    dots = right.scatter(lon, lat, size, skill, cmap="RdBu", edgecolors=rims, linewidths=0.5)
    dots.set_clim(-reach, reach)
    right.set_title("Skill in new years, at leads 1, 3, 6 and 12", fontsize=10)
    figure.colorbar(dots, label="1 - MSE / best baseline's", shrink=0.8, extend="both")
    left.autoscale_view()
    right.set(xlim=left.get_xlim(), ylim=left.get_ylim())
    for axis in (left, right):
        axis.set(xlabel="longitude", aspect=1 / np.cos(np.radians(np.clip(lat.mean(), -75, 75))))
        axis.locator_params(nbins=5)
        axis.ticklabel_format(useOffset=False)
    left.set_ylabel("latitude")
    return figure


def _unwrapped(corners: np.ndarray, centre: float) -> np.ndarray:
    """As x and y, in one piece even where the map's edge cuts it."""
    lon = np.unwrap(centre + wrap_longitude(corners[:, 1] - centre), period=360)
    return np.column_stack([lon, corners[:, 0]])
