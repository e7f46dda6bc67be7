"""`report`: writes a self-contained HTML page, and a directory with its figures, table and results.npz."""

import base64
import copy
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from ..core.files import StrPath
from ..core.records import Values
from . import figures
from .html import render_page, resolve_page_path
from .output_files import ReportFiles
from .records import Setting, read_settings
from .statistics import compute_table_row


class _FigureKind(NamedTuple):
    plot: Callable[[list[Setting]], Figure]
    title: str
    caption: str


_FIGURE_KINDS = {  # by file name suffix
    "learning_curves": _FigureKind(
        figures.plot_learning_curves,
        "Learning curves",
        "Lines are means across seeds, and bands show their range. Each line ends with its shortest run.",
    ),
    "violins": _FigureKind(figures.plot_violins, "Violins", "All seeds' episodes. Each dash is one seed's mean."),
    "diagnostics": _FigureKind(
        figures.plot_diagnostics,
        "Diagnostics",
        "One line per seed, for up to five seeds. The value predicted at an episode's start (solid) should approach "
        "the observed discounted return (dotted). In a truncated episode, it also includes rewards after the limit.",
    ),
    "flight_paths": _FigureKind(
        figures.plot_trajectories, "Trajectories", "The first test episodes of up to five seeds, over any outlines."
    ),
}


@dataclass(frozen=True)
class Report:
    """A report's HTML path, and its table with one row per setting. Pass `rows` to `pandas.DataFrame`."""

    page: Path
    rows: list[Values]

    def __fspath__(self) -> str:
        return str(self.page)


class _Group(NamedTuple):
    """One section of the page."""

    name: str
    rows: list[Values]
    detail_columns: list[str]  # the columns of its second table
    images: list[dict[str, str]]
    missing: list[tuple[str, str]]
    action_names: list[tuple[str, ...]]


def _render_figures(
    settings: list[Setting], stem: str, always_plot_trajectories: bool, png_files: dict[str, bytes]
) -> Iterator[dict[str, str]]:
    """Yield each figure's template values, and add its PNG content to `png_files`."""
    finished = [(row, setting) for row, setting in enumerate(settings, 1) if setting.runs]
    for start in range(0, len(finished), figures.SETTINGS_PER_FIGURE):
        by_row = dict(finished[start : start + figures.SETTINGS_PER_FIGURE])
        if not figures.can_draw_labels(batch := list(by_row.values())):
            batch = [copy.replace(setting, label=f"row {row}") for row, setting in by_row.items()]
        with_trajectories = [
            setting
            for setting in batch
            if any(always_plot_trajectories or entry["outlines"] for entry in setting.runs[0].summary["trajectories"])
        ]
        with_progress = batch if any(run.summary["progress"] for setting in batch for run in setting.runs) else []
        for suffix, (plot, title, caption) in _FIGURE_KINDS.items():
            if selected := {"flight_paths": with_trajectories, "diagnostics": with_progress}.get(suffix, batch):
                plot(selected).savefig(png := io.BytesIO(), format="png", dpi=100)
                png_files[f"{stem}-{suffix}{f'-{start}' if start else ''}.png"] = png.getvalue()
                yield {"data": base64.b64encode(png.getvalue()).decode(), "name": title, "caption": caption}


def report(paths: Sequence[StrPath], out: StrPath = "report.html") -> Report:
    """Write an HTML report on runs, studies or results files. Only an earlier report at `out` is overwritten."""
    files = ReportFiles(page := resolve_page_path(out))
    settings = read_settings([Path(path).expanduser() for path in paths])
    by_group: dict[str, list[Setting]] = {}
    for setting in settings:
        by_group.setdefault(setting.group, []).append(setting)

    groups: list[_Group] = []
    png_files: dict[str, bytes] = {}
    with matplotlib.rc_context(figures.STYLE):  # type: ignore[arg-type]
        for number, (name, members) in enumerate(by_group.items(), 1):
            rows = [compute_table_row(setting) for setting in members]
            stem = f"{number}-{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:60]}"
            images = list(_render_figures(members, stem, len(settings) <= figures.SETTINGS_PER_FIGURE, png_files))
            detail_columns = list(dict.fromkeys(key for row in rows for key in row if "/" in key))
            missing = [(setting.label, reason) for setting in members for reason in setting.missing]
            action_names = dict.fromkeys(
                tuple(run.summary["action_names"]) for setting in members for run in setting.runs
            )
            groups.append(_Group(name, rows, detail_columns, images, missing, list(filter(None, action_names))))
    files.write(settings, table := [row for group in groups for row in group.rows], png_files)

    render_page(page, "page.html", groups=groups, run_count=len({run for setting in settings for run in setting.runs}))
    return Report(page, table)
