"""Kraemer et al.'s experiment: validation loss against FLOPs, under each split."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from terratrain.style import open_frame, titled_figure
from terratrain.tracking.run import Run

_PANELS = {
    "val_loss_same_years": "Held-out cells in the training years, as published",
    "val_loss": "Held-out cells in held-out years",
}


def splits_plot(runs: Sequence[Run]) -> Figure:
    lines: dict[tuple[int, str], list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.metrics["flops"]):
        lines[run.spec["parameters"], run.config["data"]["split"]].append(run)
    sizes = sorted({size for size, _ in lines})
    colours = dict(
        zip(sizes, colormaps["viridis_r"](np.linspace(0.12, 1, len(sizes))), strict=True)
    )
    title = "Hexagon split (solid) and random split (dashed)"
    figure = titled_figure(title, runs[0].spec["synthetic"], (11, 4.4), fit=True)
    for axis, (metric, title) in zip(figure.subplots(1, 2), _PANELS.items(), strict=True):
        for (size, split), line in sorted(lines.items()):
            points = [(run.metrics["flops"], run.metrics.get(metric, np.nan)) for run in line]
            style, label = ("o-", f"{size:,}") if split == "hexagon" else ("x--", None)
            axis.plot(*np.transpose(points), style, color=colours[size], ms=4, label=label)
        axis.set(xscale="log", xlabel="training FLOPs", ylabel="validation loss")
        axis.set_title(title, fontsize=10)
        open_frame(axis)
    figure.legend(
        *axis.get_legend_handles_labels(),
        title="parameters",
        frameon=False,
        loc="outside right center",
    )
    return figure
