"""A config's demonstrations as our file or as a Minari dataset."""

import re
from pathlib import Path

from ..config.document import Overrides, parse_overrides
from ..config.resolve import TASK_KEYS
from ..core.errors import UserError, require
from ..core.files import StrPath, check_output_path
from ..core.records import ScoreStatistics
from ..loading.tasks import load_task
from .demo_file import write_demonstrations
from .demonstrations import collect_demonstrations
from .minari_writer import write_minari


def record_demonstrations(
    source: StrPath, out: StrPath, overrides: Overrides = (), *, seed: int | None = None, overwrite: bool = False
) -> ScoreStatistics | None:
    """Write a config's demonstrations to an .npz file or a Minari dataset. Return the expert's statistics, if any."""
    out = Path(out)
    as_minari = re.fullmatch(r"[-\w]+-v\d+", out.name)
    if as_minari:
        require("h5py", "minari")
        require("minari", "minari")
    elif out.suffix.lower() != ".npz":
        raise UserError(f"{out}: name an .npz file, or a Minari dataset directory such as pilot-v0")
    path = check_output_path(out, (out.suffix.lower(),), overwrite)
    config = load_task(source, parse_overrides(overrides, seed=seed), (*TASK_KEYS, "demos"))
    if not config.demos:
        raise UserError(f"{source} has no `demos`; add a source, such as --set demos.heuristic.episodes=50")
    episodes, teacher, metadata = collect_demonstrations(config)
    if as_minari:
        write_minari(path, episodes, config)
    else:
        write_demonstrations(path, episodes, config.task(), teacher, metadata)
    return teacher
