"""Converts the episode layouts of array files to one row per step."""

import numpy as np

from ..core.errors import UserError
from ..core.records import DroppedRows
from .columns import END_FLAGS, ColumnMapping
from .numbers import Column
from .options import EpisodeLength, Refusal, map_columns
from .tables import Table

type Arrays = dict[str, np.ndarray]
EPISODE_IDS, ENV_IDS = "(episode ids)", "(env ids)"

_SAMPLE_SIZE = 1000


def _compute_lengths(name: str, values: np.ndarray, row_count: int) -> np.ndarray:
    """`values` are the episodes' lengths, or the indices at which they start or end."""
    lengths = values = values.astype(np.int64).ravel()
    if "len" not in name.lower():
        is_inclusive = len(values) and values[-1] == row_count - 1 and "start" not in name.lower() and name != "indices"
        lengths = np.diff(np.unique([0, *(values + bool(is_inclusive)), row_count]))
    if lengths.sum() != row_count or lengths.min() < 1 or (values < 0).any() or (values > row_count).any():
        raise Refusal(f"`{name}` does not divide the {row_count:,} rows into episodes", map_columns(ignore=[name]))
    return lengths


def _check_stacked_shapes(arrays: Arrays, mapping: ColumnMapping) -> None:
    """The second axis of the actions may also index the entries of a one-hot, continuous or multi-part action."""
    name, rewards = mapping.roles["action"][0], [arrays[name] for name in mapping.get_reward_signs()]
    actions, observations = arrays[name], arrays[mapping.roles["observations"][0]]
    is_one_hot = not rewards and observations.ndim == 2 and (actions.sum(1) == 1).all()
    has_steps = observations.ndim > 1 and observations.shape[1] - actions.shape[1] in (0, 1)
    if is_one_hot or not has_steps or (actions % 1).any() or any(array.size != actions.size for array in rewards):
        raise UserError(
            f"`{name}` has the shape {actions.shape}; a log needs one discrete action per step, as an index"
        )


def _is_time_major(arrays: Arrays, mapping: ColumnMapping) -> bool:
    """Return whether the first two axes are (steps, envs), as in SB3's buffers, and not (episodes, steps)."""
    actions, observations = (arrays[mapping.roles[role][0]] for role in ("action", "observations"))
    if observations.shape[:2] != (shape := actions.shape[:2]) or shape[0] < 2:
        return False
    if shape[1] == 1:
        return True
    current = np.nan_to_num(observations[:_SAMPLE_SIZE, :_SAMPLE_SIZE].astype(float))
    current = current.reshape(*current.shape[:2], -1)
    for name in mapping.get_names("next_observations")[:1]:
        if arrays[name].shape == observations.shape:
            following = arrays[name][:_SAMPLE_SIZE, :_SAMPLE_SIZE].reshape(current.shape)
            return bool((following[:-1] == current[1:]).mean() > (following[:, :-1] == current[:, 1:]).mean())
    # Episodes that resemble their neighbors more than steps do also start alike. Columns of a vector env do not.
    along, across = (np.abs(np.diff(current, axis=axis)).mean() for axis in (0, 1))
    is_smooth = 0 < along < across / 4 and current[:, 0].std(0).mean() > 4 * along
    has_sb3_shapes = actions.ndim == 3 and any(arrays[name].ndim == 2 for name in mapping.get_names("reward"))
    if shape[0] > shape[1] and (is_smooth or has_sb3_shapes):
        flags = [
            arrays[name].reshape(shape) for name in mapping.get_names(*END_FLAGS) if arrays[name].size == actions.size
        ]
        if not flags or np.any(flags, (0, 2)).mean() < 0.5:  # stacked episodes would each have an end
            raise Refusal(
                f"its axes of sizes {shape} may be steps and envs; if so, save it with the next observations, "
                "or with one row per step and an `env` array. If they are episodes and steps, confirm their length",
                {"episode_length": shape[1]},
            )
    return False


def _unstack(arrays: Arrays, mapping: ColumnMapping) -> tuple[np.ndarray, DroppedRows]:
    """Flatten arrays of the shape (episodes, steps, ...) in place. Return the episodes' lengths and the padding."""
    roles = mapping.roles
    episode_count, step_count = shape = arrays[roles["action"][0]].shape[:2]
    lengths = np.full(episode_count, step_count)
    for name in mapping.get_names(*END_FLAGS):
        if arrays[name].shape[:2] == shape:
            flags = arrays[name].reshape(shape) != 0
            lengths = np.minimum(lengths, np.where(flags.any(1), flags.argmax(1) + 1, step_count))
    observations = np.nan_to_num(arrays[roles["observations"][0]][:, :step_count].reshape(*shape, -1))
    has_changed = (observations[:, 1:] != observations[:, :-1]).any(-1)
    if (has_changed & (np.arange(step_count - 1) > lengths[:, None])).any():
        raise UserError(
            "its observations continue after an end flag, so its first axis does not index episodes; "
            "save one row per step, with an `env` array that says which env wrote it"
        )
    for name in roles.get("episode", ()):
        lengths = arrays[name].astype(np.int64) if "len" in name.lower() else lengths
        del arrays[name]
    is_padding = np.arange(step_count) >= lengths[:, None]
    rewards = (sign * arrays[name].reshape(shape)[is_padding] for name, sign in mapping.get_reward_signs().items())
    padding = DroppedRows(
        rows=int(is_padding.sum()), reward=float(sum(np.nansum(part, dtype=float) for part in rewards))
    )
    for name, array in arrays.items():
        if array.ndim > 1 and len(array) == episode_count and (extra := array.shape[1] - step_count) in (0, 1):
            arrays[name] = array[np.arange(array.shape[1]) < lengths[:, None] + extra]
    return lengths, padding


def _infer_lengths(arrays: Arrays, mapping: ColumnMapping, row_count: int) -> np.ndarray | None:
    """Return the episodes' lengths if the layout depends on them. Remove the array that lists them."""
    lengths, observation_count = None, len(arrays[mapping.roles["observations"][0]])
    for name in mapping.get_names("episode", "done", "first"):
        if len(arrays[name]) != row_count and arrays[name].dtype.kind in "iu" and lengths is None:
            lengths = _compute_lengths(name, arrays.pop(name), row_count)
    if lengths is not None or observation_count <= row_count:
        return lengths
    if observation_count == row_count + 1:
        return np.array([row_count])
    ids = [arrays[name] for name in mapping.get_names("episode")]
    flags = [arrays[name].ravel() != 0 for name in mapping.get_names(*END_FLAGS)]
    last_rows = np.flatnonzero(ids[0][1:] != ids[0][:-1] if ids else np.any(flags, 0))
    return np.diff(np.unique([0, *(last_rows + 1), row_count]))


def flatten_layout(
    table: Table, mapping: ColumnMapping, episode_length: EpisodeLength
) -> tuple[Table, ColumnMapping, DroppedRows]:
    """Return a table and a mapping in which every array has one row per step, and the padding that was removed."""
    arrays = {name: table.columns[name].values for name in mapping.get_names(*mapping.roles)}
    action_name, padding = mapping.roles["action"][0], DroppedRows(rows=0, reward=0.0)
    actions, observations = arrays[action_name], arrays[mapping.roles["observations"][0]]
    lengths: np.ndarray | None
    if actions.size > len(actions) or (actions.ndim == 3 and observations.shape[1:2] == (1,)):
        _check_stacked_shapes(arrays, mapping)
        if episode_length != actions.shape[1] and _is_time_major(arrays, mapping):
            lengths, (step_count, env_count) = None, actions.shape[:2]
            for name, array in arrays.items():
                if array.shape[:2] == actions.shape[:2]:
                    arrays[name] = array.reshape(step_count * env_count, *array.shape[2:])
            arrays[ENV_IDS] = np.tile(np.arange(env_count), step_count)
            mapping = mapping._replace(roles=mapping.roles | {"env": [ENV_IDS]})
        else:
            lengths, padding = _unstack(arrays, mapping)
    else:
        lengths = _infer_lengths(arrays, mapping, len(actions))
    row_count = len(arrays[action_name])
    roles = {role: names for role, names in mapping.roles.items() if names[0] in arrays}
    if lengths is not None:
        arrays[EPISODE_IDS], roles["episode"] = np.repeat(np.arange(len(lengths)), lengths), [EPISODE_IDS]
        indices = np.arange(row_count) + arrays[EPISODE_IDS]
        if all(len(arrays[name]) == row_count + len(lengths) for name in roles["observations"]):
            roles["next_observations"] = [f"(next {name})" for name in roles["observations"]]
            for name in roles["observations"]:
                arrays[name], arrays[f"(next {name})"] = arrays[name][indices], arrays[name][indices + 1]
        for name in mapping.get_names(*END_FLAGS):
            if name in arrays and len(arrays[name]) == len(lengths) != row_count:
                per_episode, arrays[name] = arrays[name], np.zeros(row_count, bool)
                arrays[name][lengths.cumsum() - 1] = per_episode
    for name, array in arrays.items():
        if len(array) != row_count:
            problem = f"`{name}` has {len(array):,} rows, and `{action_name}` has {row_count:,}"
            raise Refusal(problem, map_columns(ignore=[name]))
    columns = {name: column for name, column in table.columns.items() if len(column.values) == row_count}
    columns |= {
        name: Column(array)
        for name, array in arrays.items()
        if name not in columns or array is not columns[name].values
    }
    return Table(columns), mapping._replace(roles=roles), padding
