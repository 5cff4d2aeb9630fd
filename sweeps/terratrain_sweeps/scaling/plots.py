"""The figures of a scaling analysis."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from terratrain.style import BLUE, INK, labelled, open_frame
from terratrain_sweeps.scaling import wording
from terratrain_sweeps.scaling.budget import flops_per_token, optimum
from terratrain_sweeps.scaling.check import Check
from terratrain_sweeps.scaling.findings import Findings
from terratrain_sweeps.scaling.intervals import Fit, interval
from terratrain_sweeps.scaling.recommendation import Recommendation

_DARK_GREY, _RED = "#8a9099", "#d1495b"
_SHADES = ListedColormap(colormaps["viridis_r"](np.linspace(0.12, 1, 256)))
_MOST_IN_LEGEND = 10


def figures(findings: Findings) -> dict[str, Figure]:
    """`law` always; `isoflop`, `check` and `optimum` where the findings have them."""
    drawn = {"law": _law(findings)}
    if findings.isoflop.profiles:
        drawn["isoflop"] = _isoflop(findings)
    if findings.check:
        drawn["check"] = _check(findings, findings.check)
    if findings.fit and findings.recommendation:
        drawn["optimum"] = _optimum(findings, findings.fit, findings.recommendation)
    return drawn


def _law(findings: Findings) -> Figure:
    points, fit, plan = findings.points, findings.fit, findings.recommendation
    supported = findings.supported
    detail = wording.formula(fit.law) if fit and supported else "These points support no law"
    figure, axis = _canvas(findings, "Loss against compute", detail, "training FLOPs", "loss")
    if not len(points):
        return figure
    sizes, cost = points.sizes(), flops_per_token(points)
    scale = LogNorm(points.parameters.min() / 1.01, points.parameters.max() * 1.01)
    axis.scatter(
        points.flops,
        points.loss,
        s=26 if len(points) < 100 else 12,
        c=_SHADES(scale(points.parameters)),
        linewidths=0,
        zorder=3,
    )
    named = len(sizes) <= _MOST_IN_LEGEND
    for size in sizes if named else []:
        parameters = points.parameters[size[0]]
        name = f"{points.labels[size[0]][:12]}: " if points.labels else ""
        colour, label = _SHADES(scale(parameters)), _literal(name + wording.count(parameters))
        axis.plot([], [], "o", color=colour, markersize=5, label=label)
        if fit and supported:
            tokens = np.geomspace(points.tokens[size[0]] / 1.3, points.tokens[size[-1]] * 2)
            axis.plot(cost(parameters) * tokens, fit.law(parameters, tokens), color=colour, lw=1)
        else:
            axis.plot(points.flops[size], points.loss[size], ":", color=colour, lw=1)
    if not named:
        where = axis.inset_axes((1.05, 0, 0.03, 0.55))
        bar = figure.colorbar(ScalarMappable(scale, _SHADES), where, label="parameters")
        bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.count(value)))
        bar.minorticks_off()
    if fit and plan:
        budgets = _budgets(findings, plan)
        frontier = [optimum(fit.law, cost, budget)[2, 0] for budget in budgets]
        axis.plot(budgets, frontier, "--", color=INK, linewidth=1.2, label="frontier of the law")
        _mark(axis, plan.flops, plan.loss, plan.intervals["loss"])
    if len(far := findings.outliers):
        axis.plot(points.flops[far], points.loss[far], "o", c=_RED, mfc="none", label="outlier")
    return _finish(figure, axis)


def _isoflop(findings: Findings) -> Figure:
    profiles = findings.isoflop.profiles
    detail = "Stars are the vertices. Dotted parabolas have none among the sizes tried"
    figure, axis = _canvas(findings, "Loss at equal compute", detail, "parameters", "loss")
    every = -(-len(profiles) // _MOST_IN_LEGEND)
    for at, profile in enumerate(profiles):
        colour = _SHADES(at / max(len(profiles) - 1, 1))
        label = None if at % every else f"{wording.number(profile.flops, 2)} FLOPs"
        axis.plot(profile.parameters, profile.loss, "o", color=colour, markersize=4, label=label)
        span = np.geomspace(min(profile.parameters), max(profile.parameters))
        curve = np.polyval(profile.parabola, np.log(span))
        axis.plot(span, curve, ":" if profile.rejected else "-", color=colour, linewidth=1.2)
        if best := profile.best_parameters:
            lowest = np.polyval(profile.parabola, np.log(best))
            axis.plot(best, lowest, "*", color=colour, markersize=12, mec=INK, mew=0.6)
    _finish(figure, axis)
    axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.count(value)))
    return figure


def _check(findings: Findings, check: Check) -> Figure:
    title = f"The check: predicting {check.held_out}"
    detail = f"{check.inside} of {len(check.points)} within their intervals"
    detail += f", with a mean miss of {check.mean_miss:.1%}"
    figure, axis = _canvas(findings, title, detail, "training FLOPs", "loss")
    flops, loss, predicted, low, high = np.array(
        [(p.flops, p.loss, p.predicted, *p.interval) for p in check.points]
    ).T
    axis.vlines(flops, low, high, color=BLUE, alpha=0.3, linewidth=5, label="90% interval")
    axis.plot(flops, predicted, "_", color=BLUE, markersize=10, mew=2, label="predicted")
    axis.plot(flops, loss, "o", color=INK, markersize=4, label="measured")
    axis.axhline(
        check.naive, color=_DARK_GREY, linestyle="--", linewidth=1, label="best of the others"
    )
    return _finish(figure, axis)


def _optimum(findings: Findings, fit: Fit, plan: Recommendation) -> Figure:
    points, slope = findings.points, findings.isoflop.slope
    detail = f"beta / (alpha + beta) = {fit.law.size_exponent:.2f}"
    detail += "" if slope is None else f", and the IsoFLOP vertices have a slope of {slope:.2f}"
    title = "Best size for a budget"
    figure, axis = _canvas(findings, title, detail, "training FLOPs", "parameters")
    cost, budgets = flops_per_token(points), _budgets(findings, plan)
    low, high = np.transpose([interval(optimum(fit.draws, cost, b)[0]) for b in budgets])
    best = [optimum(fit.law, cost, budget)[0, 0] for budget in budgets]
    axis.plot(points.flops, points.parameters, ".", color="#c3c7cd", markersize=4, label="runs")
    axis.plot(budgets, best, color=BLUE, label="by the law")
    axis.fill_between(budgets, low, high, color=BLUE, alpha=0.18, lw=0, label="90% interval")
    vertices = [(p.flops, p.best_parameters) for p in findings.isoflop.profiles if not p.rejected]
    if vertices:
        axis.plot(*np.array(vertices).T, "*", color=INK, markersize=9, label="IsoFLOP vertex")
    _mark(axis, plan.flops, plan.parameters, plan.intervals["parameters"], plan.budget == "hours")
    _finish(figure, axis)
    axis.yaxis.set_major_formatter(FuncFormatter(lambda value, _: wording.count(value)))
    return figure


def _budgets(findings: Findings, plan: Recommendation) -> np.ndarray:
    spent = np.append(findings.points.flops, plan.flops)
    return np.geomspace(spent.min(), 1.5 * spent.max(), 24)


def _mark(axis: Axes, x: float, y: float, ends: list[float], by_time: bool = False) -> None:
    axis.vlines(x, ends[0], ends[1], color=_RED, zorder=4)
    label = "best for the hours" if by_time else "recommended"
    axis.plot(x, y, "D", color=_RED, markersize=6, label=label, zorder=4)


def _literal(text: str) -> str:
    """Text that matplotlib will neither read as mathematics nor hide from a legend."""
    return " ".join(text.split()).lstrip("_").replace("$", r"\$")


def _canvas(findings: Findings, title: str, detail: str, x: str, y: str) -> tuple[Figure, Axes]:
    # Fixed margins: a layout engine would draw each figure twice.
    figure = Figure(figsize=(8, 4.4))
    axis = figure.add_axes((0.1, 0.12, 0.67, 0.72))
    axis.set(xscale="log", xlabel=x, ylabel=y)
    open_frame(axis)
    title = labelled(title, findings.points.synthetic)
    figure.text(0.1, 0.94, title, fontsize=12, weight="bold", color=INK)
    figure.text(0.1, 0.885, detail, fontsize=9.5, color=INK)
    source = _literal(findings.points.title[:80])
    figure.text(0.99, 0.015, source, fontsize=8, color=_DARK_GREY, ha="right")
    if not findings.supported:
        figure.text(0.99, 0.94, "Do not extrapolate", color=_RED, weight="bold", ha="right")
    return figure, axis


def _finish(figure: Figure, axis: Axes) -> Figure:
    low, high = axis.dataLim.intervaly
    if low > 0 and high > 3 * low:
        axis.set_yscale("log")
    for line, ends in ((axis.xaxis, axis.get_xlim()), (axis.yaxis, axis.get_ylim())):
        if line.get_scale() == "log":
            span = ends[1] / ends[0]
            steps = (1.0,) if span > 300 else (1.0, 2.0, 5.0)
            line.set_major_locator(LogLocator(subs=steps) if span > 6 else MaxNLocator(5))
            line.set_minor_locator(NullLocator())
        line.set_major_formatter(FuncFormatter(lambda value, _: wording.number(value, 5)))
    axis.legend(loc="upper left", bbox_to_anchor=(1.01, 1.02), frameon=False, fontsize=9)
    return figure
