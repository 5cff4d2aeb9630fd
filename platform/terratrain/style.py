"""The look that all figures share."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, GREEN, ORANGE, GREY, INK = "#2a6fdb", "#2f9e6e", "#e08a1e", "#a9aeb5", "#22262b"


def labelled(title: str, synthetic: object) -> str:
    return title + " (synthetic data)" * bool(synthetic)


def titled_figure(
    title: str, synthetic: object, size: tuple[float, float], fit: bool = False
) -> Figure:
    """Its title stays text. To `fit` the margins to the labels takes a second drawing."""
    figure = Figure(figsize=size, layout="constrained" if fit else None)
    figure.suptitle(labelled(title, synthetic), parse_math=False)
    return figure


def open_frame(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    return axes
