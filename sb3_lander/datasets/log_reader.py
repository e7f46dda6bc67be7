"""The pipeline from a log file to episodes: table, column roles, values, order, segments, account."""

import logging
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from ..core.episodes import SUMMARY_KEY, Episode, select_observations
from ..core.errors import UserError
from ..core.records import DroppedRows, LogReport, Values
from ..envs.recorder import find_task_env
from . import observations as observation_checks
from .accounting import Rows, format_report, verify_report
from .array_files import read_hdf5, read_npz
from .array_layouts import flatten_layout
from .columns import END_FLAGS, ColumnMapping, assign_roles, is_label_name, is_log_header
from .episodes import Segmentation, segment_rows
from .leaks import check_leaks
from .metadata import DatasetEpisode, DatasetMetadata
from .options import LogOptions, Refusal
from .ordering import order_rows
from .tables import Format, Table, read_table
from .times import infer_unix_unit
from .values import convert_rows, skip_totals_row

_NO_INFO: Values = {}


def _load_table(path: Path, file_format: Format, options: LogOptions) -> Table:
    if file_format in ("npz", "hdf5"):
        return read_npz(path) if file_format == "npz" else read_hdf5(path)
    is_header, is_label = partial(is_log_header, options.columns), partial(is_label_name, options.columns)
    table = read_table(path, file_format, is_header, options.decimal, is_label)
    if not any(len(column.values) for column in table.columns.values()):
        raise UserError("it has no rows")
    if not (table.has_header or options.columns.action):
        raise UserError("it has no column names; add a header, or name its columns by their index from 0 in `columns`")
    if file_format == "csv":
        skip_totals_row(table)
    return table


def _check_last_cell(table: Table, mapping: ColumnMapping) -> list[str]:
    """Return a note if the file may have lost its last digits. Refuse it if the other rows make that likely."""
    name = table.unterminated_column
    if name is None or name in mapping.unused:
        return []
    count = len(table.columns[name].values)
    *others, last = (str(table.columns[name].get_cell(index)) for index in range(max(count - 50, 0), count))
    if len(others) >= 10 and all(len(cell.partition(".")[2]) > len(last.partition(".")[2]) for cell in others):
        problem = f"{table.locate(count - 1)}: `{name}` is {last}, which may be cut off"
        raise UserError(f"{problem}; if the file is complete, end it with a line break")
    return [f"the file ends without a line break; its last {name} is read as {last}"]


def _convert_time_to_seconds(rows: Rows, table: Table, mapping: ColumnMapping) -> None:
    """For a duration: a numeric time must be a Unix time, whose size shows its unit."""
    if "time" in rows.arrays and table.columns[mapping.roles["time"][0]].kind == "numbers":
        times = rows.arrays.pop("time")
        if units_per_second := infer_unix_unit(times):
            rows.arrays["time"] = times / units_per_second


def _build_episodes(
    rows: Rows, segmentation: Segmentation, space: gym.Space[object] | None, metadata: DatasetMetadata
) -> list[Episode]:
    values, episodes, offset = segmentation.observations, list[Episode](), 0
    observations = values if space is None else observation_checks.convert_observations(values, space)
    rewards = rows.arrays.get("reward", np.zeros(len(rows)))
    for start, stop, terminated, has_dropped_row in zip(*(array.tolist() for array in segmentation[:4]), strict=True):
        infos = []
        if has_dropped_row:  # the score covers every logged row
            summary = {"score": float(rewards[start : stop + 1].sum()), "length": stop + 1 - start}
            infos = [*[_NO_INFO] * (stop - start - 1), {SUMMARY_KEY: summary}]
        episodes.append(
            DatasetEpisode(
                select_observations(observations, slice(offset, offset := offset + stop - start + 1)),
                rows.arrays["action"][start:stop],
                rewards[start:stop],
                terminated,
                not terminated,
                infos,
                has_rewards="reward" in rows.arrays,
                metadata=metadata,
            )
        )
    return episodes


def read_log(path: Path, file_format: Format, env: gym.Env | None, options: LogOptions) -> list[Episode]:
    """Read a log and print its account. Raise a Refusal where an option must decide."""
    space = env.observation_space if env else None
    env_size = None if space is None else sum(observation_checks.get_entry_sizes(space).values())
    time_limit, action_names = None, list[str]()
    if task_env := find_task_env(env):
        time_limit, action_names = task_env.task["env"]["max_episode_steps"], list(task_env.profile.action_names)
    elif env and env.spec:
        time_limit = env.spec.max_episode_steps

    table = _load_table(path, file_format, options)
    column_names, is_array_file = [*table.columns, *table.unreadable], file_format in ("npz", "hdf5")
    mapping = file_mapping = assign_roles(table, options.columns, env_size, is_array_file)
    if not len(table.columns[mapping.roles["action"][0]].values):
        raise UserError("it has no rows")
    padding = DroppedRows(rows=0, reward=0.0)
    if is_array_file:
        table, mapping, padding = flatten_layout(table, mapping, options.episode_length)
    if space is not None:
        observation_checks.match_env_columns(table, mapping, space, options)
    notes = _check_last_cell(table, mapping)
    rows = convert_rows(table, mapping, options, action_names, np.float32 if space is None else None)
    rewards = rows.arrays.get("reward", np.zeros(0))
    rows_read, reward_read = len(rows) + padding["rows"], float(rewards.sum()) + padding["reward"]
    rows.dropped |= {"padding after an episode's end": padding} if padding["rows"] else {}

    notes += order_rows(rows, table, mapping, options)
    value_columns = observation_checks.list_value_columns(table, mapping.roles["observations"])
    if space is not None:
        observation_checks.check_bounds(rows, value_columns, space, options)
    if mapping.is_by_elimination:
        check_leaks(rows, value_columns)
    if isinstance(options.episode_length, str):
        _convert_time_to_seconds(rows, table, mapping)
    segmentation = segment_rows(rows, time_limit, options)
    if not len(segmentation.starts):
        fixes = [{"ends": "terminated"}] * (not mapping.roles.keys() & {*END_FLAGS})
        raise Refusal("every episode is truncated after one row, so no row has a next observation", *fixes)
    notes += [f"episodes truncated at gaps: {segmentation.gap_count:,}"] if segmentation.gap_count else []

    is_vector = space is None or space.shape == (len(value_columns),)
    metadata = DatasetMetadata(
        observation_checks.list_value_names(table, mapping.roles["observations"]) if is_vector else None,
        columns=options.columns,
    )
    episodes = _build_episodes(rows, segmentation, space, metadata)
    # What was kept is counted from the result, independently of what the steps above recorded.
    report = LogReport(
        file=path.name,
        columns=file_mapping.roles | {"observations": mapping.roles["observations"]},
        unused_columns=file_mapping.unused,
        rows_read=rows_read,
        transitions=sum(len(episode.actions) for episode in episodes),
        reward_read=reward_read,
        reward_kept=float(np.concatenate([episode.rewards for episode in episodes]).sum()),
        dropped=rows.dropped,
        skipped_lines=dict(table.skipped_lines),
        episodes=len(episodes),
        terminated=int(segmentation.terminated.sum()),
        notes=notes,
    )
    verify_report(report, column_names, float(np.abs(rewards).sum()))
    metadata.reports.append(report)
    final_rewards = rows.arrays.get("reward", np.zeros(len(rows)))[segmentation.stops[segmentation.has_dropped_row]]
    mean_return = (report["reward_kept"] + final_rewards.sum()) / len(episodes)
    logging.getLogger(__name__).info(format_report(report, mean_return))
    return episodes
