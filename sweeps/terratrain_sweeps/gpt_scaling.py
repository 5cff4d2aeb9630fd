"""`sweep gpt_scaling`: GPTs of several sizes on the same data, and the law through their losses."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field

from terratrain.errors import UserError
from terratrain.tracking.run import Run
from terratrain_sweeps.law import Law, doubt, fit_law
from terratrain_sweeps.sweep import Analysis, Overrides, Sweep, SweepSettings

Size = Annotated[str, Field(pattern=r"^\d+x\d+$")]  # layers x width


@dataclass
class ScalingSettings(SweepSettings):
    sizes: Annotated[list[Size], Field(min_length=1)] = field(
        default_factory=lambda: ["1x8", "1x16", "2x24", "2x48", "3x64", "4x96"]
    )


class GPTScaling(Sweep):
    """Train GPTs of several sizes, and fit loss against size."""

    Settings = ScalingSettings

    def grid(self) -> list[Overrides]:
        if (self.settings.metric, self.settings.mode) != ("val_loss", "min"):
            raise UserError("A scaling law is of val_loss. Leave out sweep.metric and sweep.mode.")
        sizes = [map(int, size.split("x")) for size in dict.fromkeys(self.settings.sizes)]
        cells = super().grid()
        return [{"model.layers": n, "model.width": d} | cell for n, d in sizes for cell in cells]

    def analyse(self, runs: Sequence[Run]) -> Analysis:
        parameters = np.array([run.spec["parameters"] for run in runs], dtype=float)
        losses = np.array([run.metrics["val_loss"] for run in runs])
        law = fit_law(parameters, losses)
        problem = doubt(law, parameters, losses)
        formula = f"L(N) = {law.E:.3g} + {law.A:.3g} / N^{law.alpha:.2f}"
        summary = f"The fit is {formula}" + (
            f", but do not extrapolate it: {problem}." if problem else "."
        )
        values = asdict(law) | {"supported": problem is None, "doubt": problem}
        title = formula + " (synthetic data)" * runs[0].spec["synthetic"]
        return Analysis(
            summary, values, {"law": _plot(runs, parameters, losses, law, title, problem)}
        )


def _plot(
    runs: Sequence[Run],
    parameters: np.ndarray,
    losses: np.ndarray,
    law: Law,
    title: str,
    problem: str | None,
) -> Figure:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axis = figure.subplots()
    span = np.geomspace(parameters.min() / 1.5, parameters.max() * 1.5)
    axis.plot(span, law(span), "--" if problem else "-", color="#a9aeb5", label="fit")
    axis.plot(parameters, losses, "o", color="#2a6fdb", label="runs (layers x width)")
    for run, size, loss in zip(runs, parameters, losses, strict=True):
        label = "{layers}x{width}".format(**run.config["model"])
        axis.annotate(label, (size, loss), xytext=(5, 5), textcoords="offset points", fontsize=9)
    axis.set(xscale="log", xlabel="parameters, N", ylabel="loss in held-out places and years")
    axis.spines[["top", "right"]].set_visible(False)
    axis.margins(y=0.12)
    axis.legend(frameon=False)
    figure.suptitle(title)
    if problem:
        axis.set_title(f"Do not extrapolate: {problem}.", fontsize=9, wrap=True)
    return figure
