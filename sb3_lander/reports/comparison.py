"""`compare`: evaluates several policies on the same episodes, and optionally writes an HTML page."""

import base64
import io
import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..config.document import Overrides, parse_overrides
from ..core.files import StrPath
from ..core.records import Values
from ..evaluation.env_factories import EnvSource, convert_to_overrides, is_factory_id
from ..evaluation.sources import Source
from ..studies.compare import Across, Comparison, Condition, assign_names, describe_difference, run_comparison
from .html import render_page, resolve_page_path

_LISTED_EPISODE_COUNT = 3


def _format_video_command(source: Source, condition: Condition, seed: int, number: int) -> str:
    """The command sets the task explicitly, because the policy may have been trained on another."""
    config = condition.config
    if not isinstance(source, str | os.PathLike) or is_factory_id(config.env.id):
        return ""
    env = config.env.model_dump(mode="json", include={"id", "options", "max_episode_steps"})
    task = {f"env.{key}": value for key, value in env.items()} | {"wrappers": config.wrappers}
    task |= {"plugins": list(map(str, config.plugins))} if config.plugins else {}
    set_arguments = (
        argument
        for key, value in task.items()
        for argument in ("--set", f"{key}={json.dumps(value, ensure_ascii=False)}")
    )
    options = "--episode-seed", str(seed), "--out", f"{seed}-{number}.gif", "--force", *set_arguments
    return shlex.join(["sb3-lander", "video", *options, "--", os.fspath(source)])


def _list_most_different_episodes(condition: Condition, sources: Mapping[str, Source]) -> Iterator[Values]:
    score_ranges = np.ptp([evaluation.scores for evaluation in condition.evaluations.values()], 0)
    for index in np.argsort(-score_ranges, kind="stable")[: min(_LISTED_EPISODE_COUNT, np.count_nonzero(score_ranges))]:
        for number, (name, evaluation) in enumerate(condition.evaluations.items(), 1):
            row = evaluation.rows[index]
            yield row | {"name": name, "command": _format_video_command(sources[name], condition, row["seed"], number)}


def _write_page(page: Path, comparison: Comparison, sources: Mapping[str, Source]) -> None:
    import matplotlib

    from .figures import STYLE, plot_robustness_curves

    png = io.BytesIO()
    if len(comparison.conditions) > 1:
        with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
            plot_robustness_curves(comparison.conditions).savefig(png, format="png", dpi=100)
    sections = [
        {
            "label": condition.label,
            "statistics": {name: evaluation.figures() for name, evaluation in condition.evaluations.items()},
            "verdicts": [describe_difference(difference, next(iter(sources))) for difference in condition.differences],
            "episodes": list(_list_most_different_episodes(condition, sources)),
        }
        for condition in comparison.conditions
    ]
    image = base64.b64encode(png.getvalue()).decode()
    render_page(page, "comparison.html", names=list(sources), image=image, sections=sections)


def compare(
    sources: Sequence[Source] | Mapping[str, Source],
    overrides: Overrides = (),
    *,
    env: EnvSource | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    across: Across = (),
    out: StrPath | None = None,
    show_progress: bool = False,
) -> Comparison:
    """Evaluate `sources` on the same episodes, and return each one's paired difference from the first.

    A source is anything that `evaluate` accepts. `across` maps config keys to lists of values, and every combination
    is evaluated. `out` is the path of an HTML page to write.
    """
    page, sources_by_name = None if out is None else resolve_page_path(out), assign_names(sources)
    with convert_to_overrides(env) as task:
        all_overrides = task | parse_overrides(overrides, seed=seed, **{"evaluation.test_episodes": episodes})
        comparison = run_comparison(sources_by_name, all_overrides, across, show_progress)
    if page:
        _write_page(page, comparison, sources_by_name)
    return comparison
