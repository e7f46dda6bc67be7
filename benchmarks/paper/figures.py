"""Draws the figures of docs/paper.md."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from sb3_lander.reports import figures
from sb3_lander.reports.statistics import compute_test_means

from .claims import MAIN, PAPERS_BEST, Study


def _plot_axes(study: Study) -> Figure:
    figure = Figure((12, 7.5), layout="constrained")
    panels = figure.subplots(3, 3)
    for panel, (axis, best) in zip(panels.flat, PAPERS_BEST.items(), strict=True):
        for index, (label, setting) in enumerate(study[axis].items()):
            scores = compute_test_means(setting)
            panel.plot([index] * len(scores), scores, "o", color="C1" if label == best else "C0", alpha=0.7)
        panel.axhline(200, color="grey", linestyle=":", linewidth=1)
        panel.set_xticks(range(len(study[axis])), [label.replace("/", "\n") for label in study[axis]])
        panel.set_title(axis)
    figure.supylabel("mean test score", fontsize=9)
    return figure


def save_figures(study: Study, directory: Path) -> None:
    configs = list(study[MAIN].values())
    with matplotlib.rc_context(figures.STYLE):
        curves = figures.plot_learning_curves(configs)
        curves.axes[0].set(xlim=(0, 2000), ylim=(-300, 310))  # `lander` runs many more episodes, which are shorter
        figures_by_name = {
            "curves": curves,
            "violins": figures.plot_violins(configs),
            "flights": figures.plot_trajectories([setting for setting in configs if setting.label != "imitation"]),
            "networks": figures.plot_violins(list(study["net_arch"].values())),
            "axes": _plot_axes(study),
        }
        for name, figure in figures_by_name.items():
            figure.savefig(directory / f"{name}.png", dpi=90, bbox_inches="tight")
