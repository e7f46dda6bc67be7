"""`read_demonstrations`: a demonstrations file or a user's log, as episodes."""

import re
from pathlib import Path

import gymnasium as gym

from ..core.archives import open_zip
from ..core.episodes import Episode
from ..core.errors import UserError, as_user_error
from ..core.files import StrPath
from ..envs.task_matching import check_task
from .demo_file import read_demo_file
from .log_reader import read_log
from .options import DecimalMark, Ends, EpisodeLength, LogColumns, LogOptions, Refusal
from .tables import detect_format

SIZE_LIMIT = 4 << 30


def _is_demonstrations_file(path: Path) -> bool:
    with open_zip(path) as archive:
        return "header.npy" in archive.namelist()


def read_demonstrations(
    path: StrPath,
    env: gym.Env | None = None,
    *,
    columns: LogColumns | None = None,
    ends: Ends = None,
    episode_length: EpisodeLength = None,
    decimal: DecimalMark = None,
    day_first: bool | None = None,
    reset_steps: bool | None = None,
    drop_invalid_rows: bool = False,
    check_bounds: bool = True,
) -> list[Episode]:
    """Return the episodes in a file from `sb3-lander demos`, or in a log as CSV, Parquet, JSON, .npz or HDF5.

    With one of the host's envs, a file that does not fit its task is refused. An ambiguous log is refused with the
    options that resolve it; docs/logs.md describes them.
    """
    path = Path(path).expanduser()
    with as_user_error(path):
        if episode_length is not None and not re.fullmatch(r"[1-9]\d*( ?(s|min|h|d|w))?", str(episode_length)):
            raise UserError(f"episode_length must be a row count or a duration such as 12h or 1d, got {episode_length}")
        options = LogOptions(
            columns=LogColumns.model_validate(columns or {}),
            ends=ends,
            episode_length=int(episode_length or 0) if str(episode_length).isdecimal() else episode_length,
            decimal=decimal,
            day_first=day_first,
            reset_steps=reset_steps,
            drop_invalid_rows=drop_invalid_rows,
            check_bounds=check_bounds,
        )
        if (file_format := detect_format(path, SIZE_LIMIT)) != "npz" or not _is_demonstrations_file(path):
            try:
                return read_log(path, file_format, env, options)
            except Refusal as refusal:
                raise UserError(refusal.format_message(options.columns)) from None
    header, episodes = read_demo_file(path)
    if env is not None:
        with as_user_error(path):
            check_task(header["task"], env)
    return episodes
