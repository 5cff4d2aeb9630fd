"""`terratrain report`: every figure of a run or a sweep again, from its model and its journal."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from terratrain.config.overrides import dump, split
from terratrain.data.shards import Shards
from terratrain.errors import UserError
from terratrain.plugins import load_plugin
from terratrain.results import Result, SweepResult
from terratrain.review import page
from terratrain.review.curves import history, label, plot_curves
from terratrain.review.figures import output_folder, save_bytes, save_figure, save_table
from terratrain.review.recall import (
    Named,
    artifacts,
    find,
    ranked_trials,
    settings_of,
    shards_of,
    trained,
    trials_of,
)
from terratrain.style import BLUE, open_frame, titled_figure
from terratrain.tracking.run import Run

_MOST_TRIALS_DRAWN = 20


@dataclass
class Redrawn(Result):
    run_id: str
    folder: str
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _repr_html_(self) -> str:
        return page.html(f"The report is in {self.folder}", *self.notes, *page.pictures(self.files))


def report(
    run_id: Named, overrides: Sequence[str] = (), output: str | Path | None = None
) -> Redrawn:
    """Each figure as PNG and PDF, with its numbers as CSV. The run stays as it is.

    `overrides` say where the data is now, if it has moved.
    """
    run, texts = find(run_id), split(overrides)
    settings_of(run, texts)
    folder = output_folder(output, run.run_id)
    redrawn = Redrawn(run.run_id, str(folder))
    (_add_sweep if run.is_sweep else _add_run)(_Writer(redrawn, folder), run, texts)
    return redrawn


@dataclass
class _Writer:
    redrawn: Redrawn
    folder: Path

    def add(
        self,
        figures: Mapping[str, Figure | None],
        tables: Mapping[str, pd.DataFrame],
        files: Mapping[str, bytes],
    ) -> None:
        paths = [
            *(
                p
                for name, one in figures.items()
                if one
                for p in save_figure(one, self.folder, name)
            ),
            *(
                save_table(one, self.folder / "tables" / f"{name}.csv")
                for name, one in tables.items()
            ),
            *(save_bytes(content, self.folder / name) for name, content in files.items()),
        ]
        self.redrawn.files += map(str, paths)


def _add_run(writer: _Writer, run: Run, texts: Mapping[str, str]) -> None:
    from terratrain.training.scoring import score

    writer.add({"curves": plot_curves([run])}, {"metrics": history(run).reset_index()}, {})
    if not (shards := _data_or_copies(writer, run, texts)):
        return
    scored = score(*trained(run, shards))
    animations = {f"{name}.gif": content for name, content in scored.animations.items()}
    writer.add(scored.figures, scored.tables, animations)


def _add_sweep(writer: _Writer, sweep: Run, texts: Mapping[str, str]) -> None:
    ranked, metric = ranked_trials(sweep), sweep.config["sweep"]["metric"]
    leading = ranked[:_MOST_TRIALS_DRAWN]
    figures = {
        "curves": plot_curves(leading),
        "ranking": _plot_ranking(leading, metric, len(ranked)),
    }
    writer.add(figures, {"trials": SweepResult.of(sweep).to_dataframe()}, {})
    if _data_or_copies(writer, sweep, texts):
        config = sweep.config | dump(settings_of(sweep, texts), redact=False)
        planned = load_plugin("sweep", sweep.spec["sweep"]).from_run(sweep, config)
        scored = [run for run in trials_of(sweep) if planned.score(run) is not None]
        analysis = planned.analyse(sweep, scored)
        pages = {f"reports/{name}": text.encode() for name, text in analysis.pages.items()}
        writer.add(analysis.figures, analysis.tables, pages | analysis.files)
    _add_run(_Writer(writer.redrawn, writer.folder / "best"), ranked[0], texts)


def _data_or_copies(writer: _Writer, run: Run, texts: Mapping[str, str]) -> Shards | None:
    """Where nothing can be scored again, copy what the run drew. Data named wrongly is an error."""
    reason = f"It is {run.status}, and has not been scored."
    if run.result or "parameters" in run.metrics:
        try:
            return shards_of(run, texts)
        except UserError as error:
            if texts:
                raise
            reason = str(error)
    stored = {name.removeprefix("plots/"): run.folder / name for name in artifacts(run)}
    writer.add({}, {}, {name: path.read_bytes() for name, path in stored.items()})
    note = f"Only the curves of {run.run_id} are redrawn, and any other files are copies."
    writer.redrawn.notes.append(f"{note} {reason}")
    return None


def _plot_ranking(runs: Sequence[Run], metric: str, count: int) -> Figure:
    which = "The trials" if len(runs) == count else f"The best {len(runs)} of {count} trials"
    size = 8, 1.5 + 0.25 * len(runs)
    figure = titled_figure(f"{which}, as ranked", runs[0].spec["synthetic"], size, fit=True)
    axes, places = figure.subplots(), range(len(runs))
    axes.plot([run.metrics.get(metric, math.nan) for run in runs], places, "o", color=BLUE)
    axes.set_yticks(places, [label(run) for run in runs], fontsize=8, parse_math=False)
    axes.set_ylim(len(runs) - 0.5, -0.5)
    axes.set_xlabel(metric, parse_math=False)
    axes.grid(axis="y", color="#eeeeee")
    open_frame(axes)
    return figure
