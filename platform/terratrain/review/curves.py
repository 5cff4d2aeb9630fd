"""Loss curves from journals, for one run or overlaid."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from terratrain.metrics import is_loss
from terratrain.style import open_frame, titled_figure
from terratrain.tracking import journal
from terratrain.tracking.run import Run

_MOST_POINTS = 200  # of a curve, beyond which each is the mean of several steps
_MOST_LABELS = 20
_COLUMNS = 3


def history(run: Run) -> pd.DataFrame:
    """Every logged value: a row a step, and a column a metric."""
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for event, _ in journal.read(run.journal):
        for name, points in event["points"].items() if event["event"] == "metrics" else ():
            series[name].update(points)
    return pd.DataFrame(series, dtype=float).sort_index().rename_axis("step")


def losses(run: Run) -> pd.DataFrame:
    """A run that keeps its best weights ends on their loss, which no curve should show."""
    table = history(run)
    for name in list(table):
        stage, slash, own = name.rpartition("/")
        if own.startswith("last_") and (kept := stage + slash + own.removeprefix("last_")) in table:
            table[kept] = table.pop(name).combine_first(table[kept])
    return table[[name for name in table if is_loss(name)]]


def plot_curves(runs: Sequence[Run]) -> Figure | None:
    """A panel for each loss, and a colour for each run."""
    tables = [losses(run) for run in runs]
    names = list(dict.fromkeys(name for table in tables for name in table))
    if not names:
        return None
    columns = min(len(names), _COLUMNS)
    rows, labels = -(-len(names) // columns), min(len(runs), _MOST_LABELS)
    size = (max(4.4 * columns, 7), 3.2 * rows + 0.5 + 0.2 * -(-labels // 2))
    figure = titled_figure("Losses", any(run.spec["synthetic"] for run in runs), size, fit=True)
    palette = colormaps["tab10" if len(runs) <= 10 else "tab20"]
    lines = {}
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        for number, (run, table) in enumerate(zip(runs, tables, strict=True)):
            if name in table:
                curve = _smoothed(table[name].dropna())
                colour, marker = palette(number % palette.N), "." * (len(curve) < 30)
                (lines[number],) = axes.plot(
                    curve, c=colour, marker=marker, lw=1.2, label=label(run)
                )
        _finish(axes, name)
    shown = [lines[number] for number in sorted(lines)][:_MOST_LABELS]
    legend = figure.legend(
        handles=shown, loc="outside lower center", ncols=2, frameon=False, fontsize=8
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def label(run: Run) -> str:
    return run.name if run.name.endswith(run.run_id) else f"{run.run_id} {run.name[:50]}"


def _smoothed(curve: pd.Series) -> pd.Series:
    blocks = np.arange(len(curve)) // -(-len(curve) // _MOST_POINTS)
    return curve.rename("loss").reset_index().groupby(blocks).mean().set_index("step")["loss"]


def _finish(axes: Axes, name: str) -> None:
    low, high = axes.dataLim.intervaly
    axes.set(xlabel="step", yscale="log" if 0 < 10 * low < high else "linear")
    axes.locator_params("x", nbins=5, integer=True, min_n_ticks=1)
    axes.set_title(name, fontsize=10, parse_math=False)
    open_frame(axes)
