"""Plots the figures of reports and comparisons. A figure shows up to `SETTINGS_PER_FIGURE` settings."""

import itertools
import textwrap
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from ..core.records import Values
from ..studies.compare import Condition
from ..studies.study import format_label
from .records import Setting
from .statistics import WINDOW, compute_moving_average

SETTINGS_PER_FIGURE = 10
STYLE = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_CURVE_POINT_COUNT, _VIOLIN_SAMPLE_SIZE = 200, 2000
_LEGEND_WIDTH, _TITLE_WIDTH = 22, 28
_FIRST_UNSUPPORTED_CHARACTER = "\u0500"  # matplotlib's default font has Latin, Greek and Cyrillic, below this

_LINE_STYLES: tuple[Literal["-", "--", ":", "-."], ...] = ("-", "--", ":", "-.")


def _wrap_labels(settings: list[Setting], width: int) -> list[str]:
    return [textwrap.fill(setting.label, width) for setting in settings]


def _wrap_tick_labels(settings: list[Setting]) -> list[str]:
    return _wrap_labels(settings, max(88 // len(settings), 9))


def can_draw_labels(settings: list[Setting]) -> bool:
    """Return whether every label fits untruncated, and has only characters that the font covers."""
    legend = "\n".join(_wrap_labels(settings, _LEGEND_WIDTH))
    line_count = max(
        label.count("\n") + 1 for label in _wrap_tick_labels(settings) + _wrap_labels(settings, _TITLE_WIDTH)
    )
    return (
        line_count <= 3
        and legend.count("\n") < 15
        and all(character < _FIRST_UNSUPPORTED_CHARACTER for character in legend)
    )


def plot_learning_curves(settings: list[Setting]) -> Figure:
    figure = Figure((12, 3.6))
    panels = figure.subplots(
        1, 3, sharey=True, gridspec_kw={"left": 0.075, "right": 0.84, "bottom": 0.14, "top": 0.95, "wspace": 0.08}
    )
    x_labels = {"": "episodes", "step": "env steps", "seconds": "seconds"}
    for panel, (key, x_label) in zip(panels, x_labels.items(), strict=True):
        for index, setting in enumerate(settings):
            runs = [run.series for run in setting.runs if len(run.series["score"])]
            if runs:
                times = [run[key] if key else np.arange(1, len(run["score"]) + 1) for run in runs]
                grid = np.linspace(max(time[0] for time in times), min(time[-1] for time in times), _CURVE_POINT_COUNT)
                averages = [compute_moving_average(run["score"]) for run in runs]
                curves = np.array([np.interp(grid, *curve) for curve in zip(times, averages, strict=True)])
                panel.plot(grid, curves.mean(0), color=f"C{index}", linewidth=1.4)
                panel.fill_between(grid, curves.min(0), curves.max(0), color=f"C{index}", alpha=0.15, linewidth=0)
        panel.set_xlabel(x_label)
        panel.xaxis.set_major_formatter(EngFormatter(sep="") if key == "step" else "{x:,g}")
        panel.locator_params(nbins=5)
        panel.grid(alpha=0.25)
    panels[0].set_ylabel(f"training score, mean of {WINDOW} episodes")
    handles = [Line2D([], [], color=f"C{index}") for index in range(len(settings))]
    labels = _wrap_labels(settings, _LEGEND_WIDTH)
    figure.legend(handles, labels, loc="center left", bbox_to_anchor=(0.845, 0.55), frameon=False)
    return figure


def plot_violins(settings: list[Setting]) -> Figure:
    figure = Figure((12, 3.6))
    panels = figure.subplots(
        1, 2, sharey=True, gridspec_kw={"left": 0.075, "right": 0.99, "bottom": 0.17, "top": 0.9, "wspace": 0.05}
    )
    titles = {"score": f"last {WINDOW} training episodes", "test": "test episodes"}
    for panel, (key, title) in zip(panels, titles.items(), strict=True):
        for index, setting in enumerate(settings):
            run_scores = [run.series[key][-WINDOW if key == "score" else 0 :].astype(float) for run in setting.runs]
            scores = np.concatenate(run_scores)
            if len(scores) > 1 and np.ptp(scores):
                sample = np.quantile(scores, np.linspace(0, 1, min(len(scores), _VIOLIN_SAMPLE_SIZE)))
                parts: Any = panel.violinplot(sample, [index], widths=0.8, showextrema=False)
                parts["bodies"][0].set(facecolor=f"C{index}", alpha=0.5)
            means = [run.mean() for run in run_scores if len(run)]
            panel.plot([index] * len(means), means, "k_", markersize=10)
        panel.set_xticks(range(len(settings)), _wrap_tick_labels(settings), fontsize=8)
        panel.set(title=title, xlim=(-0.6, len(settings) - 0.4))
        panel.grid(axis="y", alpha=0.25)
    panels[0].set_ylabel("score")
    return figure


def plot_trajectories(settings: list[Setting]) -> Figure:
    columns = min(len(settings), 5)
    rows = -(-len(settings) // columns)
    figure = Figure((max(2.4 * columns, 4), 3.2 * rows))
    figure.subplots_adjust(
        left=0.6 / figure.get_figwidth(), right=0.99, bottom=0.14 / rows, top=1 - 0.14 / rows, hspace=0.45
    )
    by_width: dict[tuple[float, ...], list[Axes]] = {}
    for index, setting in enumerate(settings):
        scene = setting.runs[0].summary["scene"]
        panel = figure.add_subplot(rows, columns, index + 1, xlabel=scene.get("unit", ""))
        trajectories = [trajectory for run in setting.runs[:5] for trajectory in run.summary["trajectories"]]
        for outline in {tuple(map(tuple, points)) for trajectory in trajectories for points in trajectory["outlines"]}:
            panel.fill(*np.transpose(outline), facecolor="#dc282840", edgecolor="#dc2828", linewidth=0.5)
        vertices = np.array([point for trajectory in trajectories for point in (*trajectory["path"], (np.nan, np.nan))])
        panel.plot(*vertices.T, color="C0", linewidth=0.7, alpha=0.7)
        for landmark in scene.get("landmarks", ()):
            panel.plot(*np.transpose(landmark), color="black", linewidth=2)
        if "height" in scene:
            panel.set(ylim=scene["height"], aspect="equal" if "width" in scene else "auto")
        panel.locator_params(nbins=3, steps=[1, 2, 5, 10])
        if "width" in scene:
            by_width.setdefault(tuple(scene["width"]), []).append(panel)
        panel.set_title(textwrap.fill(setting.label, _TITLE_WIDTH), fontsize=9)
    for (left, right), panels in by_width.items():  # the panels of one scene share a scale
        center = (left + right) / 2
        half_width = max(right - center, *(abs(x - center) for panel in panels for x in panel.dataLim.intervalx))
        for panel in panels:
            panel.set_xlim(center - half_width, center + half_width)
    return figure


def _get_curve(rows: list[Values], key: str) -> tuple[list[float], list[float]]:
    return [row["step"] for row in rows if key in row], [row[key] for row in rows if key in row]


def plot_diagnostics(settings: list[Setting]) -> Figure:
    figure = Figure((12, 3.2))
    losses, values, epsilon, scores = panels = figure.subplots(
        1, 4, gridspec_kw={"left": 0.055, "right": 0.99, "bottom": 0.15, "top": 0.9, "wspace": 0.27}
    )
    runs = [(f"C{index}", run.summary) for index, setting in enumerate(settings) for run in setting.runs[:5]]
    names = list(
        dict.fromkeys(key for _, summary in runs for row in summary["progress"] for key in row if "loss" in key)
    )
    styles = dict(zip(names, itertools.cycle(_LINE_STYLES), strict=False))
    for color, summary in runs:
        for name, style in styles.items():
            losses.plot(*_get_curve(summary["progress"], name), color=color, linestyle=style, linewidth=0.9)
        for panel, key, line in (values, "value", "-"), (values, "return", ":"), (epsilon, "epsilon", "-"):
            panel.plot(*_get_curve(summary["progress"], key), line, color=color, linewidth=0.9)
        scores.plot(*_get_curve(list(map(dict, summary["validation"])), "score"), ".-", color=color, linewidth=0.9)
    if names:
        handles = [Line2D([], [], color="grey", linestyle=style) for style in styles.values()]
        losses.legend(handles, names, frameon=False, fontsize=7)
    titles = "losses", "value at the start, and return", "epsilon", "validation score"
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xlabel="env steps")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.locator_params(nbins=4)
        panel.grid(alpha=0.25)
    return figure


def plot_robustness_curves(conditions: list[Condition]) -> Figure:
    figure = Figure((12, 3.8), layout="constrained")
    score_panel, difference_panel = figure.subplots(1, 2)
    values = [list(condition.values.values()) for condition in conditions]
    is_numeric = all(len(row) == 1 and type(row[0]) in (int, float) for row in values)
    x_positions = np.array([row[0] for row in values] if is_numeric else range(len(values)))
    order, names = np.argsort(x_positions), list(conditions[0].evaluations)
    for index, name in enumerate(names):
        stats = [condition.evaluations[name].figures() for condition in conditions]
        curves = {score_panel: [(entry["mean"], *(entry["ci95"] or (None, None))) for entry in stats]}
        if index:
            differences = [condition.differences[index - 1] for condition in conditions]
            curves[difference_panel] = [(entry["mean"], entry["low"], entry["high"]) for entry in differences]
        for panel, points in curves.items():
            mean, low, high = np.array(points, float)[order].T
            panel.plot(x_positions[order], mean, "o-", color=f"C{index}", markersize=4)
            panel.fill_between(x_positions[order], low, high, color=f"C{index}", alpha=0.15, linewidth=0)
    difference_panel.axhline(0, color="C0", linewidth=1)
    for panel, label in (score_panel, "score"), (difference_panel, "difference from the first"):
        panel.set(xlabel=textwrap.fill(", ".join(conditions[0].values), 80), ylabel=label)
        panel.grid(alpha=0.25)
        if not is_numeric:
            tick_labels = [textwrap.shorten(", ".join(map(format_label, row)), 30) for row in values]
            panel.set_xticks(x_positions, tick_labels, rotation=20 * (len(values) > 4))
    handles = [Line2D([], [], color=f"C{index}") for index in range(len(names))]
    labels = [name if len(name) < 36 else f"...{name[-33:]}" for name in names]
    figure.legend(handles, labels, loc="outside right center", frameon=False)
    return figure
