"""Gives each column of a log one role, or the reason why it is unused."""

import difflib
import functools
import math
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from .numbers import Column
from .options import LogColumns, Refusal, as_list, map_columns
from .tables import Table

END_FLAGS = ("terminated", "truncated", "done")
_ORDERING_ROLES = ("episode", "step", "time", "env")
_ID = "(ids?|idx|index|indices|no|num|number)?"
_USUAL_NAMES = {
    "action": "actions?|acts?|a",
    "reward": "rewards?|rews?|r",
    "terminated": "(is)?termina(ted|ls?|tions?)",
    "truncated": "(is|(infos?)?timelimit)?(trunc(at(ed|ions?))?|timeouts?|timedout)",
    "done": "(is)?(dones?|last)|(episode|ep)(ends?|terminals?)",
    "first": "isfirst|(episode|ep)starts?",
    "episode": f"(episodes?|eps?|trajectory|traj){_ID}",
    "step": f"(time)?steps?{_ID}|t",
    "env": f"(env|worker){_ID}|runid",
}
_EPISODE_LISTS = "indices|lengths|(episode|ep)(lengths?|lens)"  # in array files, one value per episode
_TIME_NAMES = ("timestamp", "timestamps", "datetime", "date", "time")
_BOOKKEEPING = re.compile(
    rf"|index|unnamed\d*|indexlevel\d*|id|row|(episode)?seed|infos?|{_EPISODE_LISTS}|episode(return|reward)s?"
    r"|(global|total)(time)?steps?|(action)?log(p|probs?)|actionprobs?|nextactions?|qvalues?\d*"
)
_OBSERVATION = "(?:observations?|obs|states?|s)"
_OBSERVATION_NAME = re.compile(rf"(?i){_OBSERVATION}[\W_]*\d*\W*|(?:observations?|obs|state(?![\W_]of\b|_of_))[\W_].+")
_ROLE_WORDS = {
    "cost": re.compile(r"(?<![a-z])(costs?|spend|spent|spending|expenses?|penalty|penalties|loss)(?![a-z])"),
    "reward": re.compile(r"(?<![a-z])(rewards?|profits?|payoffs?|revenues?|pnl)(?![a-z])|^(r_t|score|return)$"),
    "done": re.compile(r"^(is_?)?(term|finished|end|ended|(game_?)?over)$"),
}
_UNUSED_KINDS = {"text": "text", "dates": "dates or times", "empty": "empty"}


class ColumnMapping(NamedTuple):
    """`roles` is keyed by the fields of `LogColumns`. `is_by_elimination` if no name marks the observations."""

    roles: dict[str, list[str]]
    unused: dict[str, str]
    is_by_elimination: bool

    def get_names(self, *roles: str) -> list[str]:
        return [name for role in roles for name in self.roles.get(role, ())]

    def get_reward_signs(self) -> dict[str, int]:
        return dict.fromkeys(self.get_names("reward"), 1) | dict.fromkeys(self.get_names("cost"), -1)


@functools.lru_cache(1 << 16)
def normalize_name(name: str) -> str:
    """Remove letter case, punctuation and units in brackets."""
    return re.sub(r"\(.*\)|\[\D*\]|[\W_]", "", name.casefold())


def is_log_header(columns: LogColumns, names: list[str]) -> bool:
    pattern = re.escape(normalize_name(columns.action)) if columns.action else _USUAL_NAMES["action"]
    return any(re.fullmatch(pattern, normalize_name(name)) for name in names if name)


def is_label_name(columns: LogColumns, name: str) -> bool:
    """Return whether a column holds ids or versions, which may look like decimal numbers."""
    key, listed = normalize_name(name), [columns.episode, columns.env, *as_list(columns.ignore)]
    pattern = f"{_USUAL_NAMES['episode']}|{_USUAL_NAMES['env']}|id|.*version"
    return name in listed or name.lower().endswith("_id") or bool(re.fullmatch(pattern, key))


def _resolve_explicit_roles(names: Collection[str], columns: LogColumns) -> dict[str, list[str]]:
    by_key: dict[str, list[str]] = {}
    for name in names:
        by_key.setdefault(normalize_name(name), []).append(name)
    roles: dict[str, list[str]] = {}
    role_by_name: dict[str, str] = {}
    for role, value in columns:
        for requested in as_list(value):
            matches = [requested] if requested in names else by_key.get(normalize_name(requested), [])
            if len(matches) != 1:
                nearest = difflib.get_close_matches(requested, names, 1, 0)[0]
                fixed = (
                    [nearest if name == requested else name for name in value] if isinstance(value, list) else nearest
                )
                problem = f"columns.{role}: it has no `{requested}`, only {', '.join(names):.300}"
                raise Refusal(problem, map_columns(**{role: fixed}))
            earlier_role = role_by_name.setdefault(name := matches[0], role)
            if earlier_role != role and not (earlier_role == "observations" and role in _ORDERING_ROLES):
                problem = f"`{name}` is in both columns.{earlier_role} and columns.{role}"
                remainders = {
                    key: [other for other in as_list(getattr(columns, key)) if other != requested]
                    for key in (earlier_role, role)
                }
                raise Refusal(problem, *(map_columns(**{key: others or None}) for key, others in remainders.items()))
            roles.setdefault(role, []).append(name)
    return roles


def _is_counter(values: np.ndarray) -> bool:
    """Return whether `values` count from 0 or 1, or mostly rise evenly. A column `T` may be a temperature."""
    if values.size < 2:
        return True
    increments = np.diff(values.astype(float), axis=-1 if values.shape[-1] > 1 else 0)
    is_even = (median := np.median(increments)) > 0 and np.isclose(increments, median, 0.01).mean() >= 0.5
    return bool(is_even or (values.min() in (0, 1) and not (values % 1).any()))


def _assign_usual_roles(table: Table, keys: dict[str, str], roles: dict[str, list[str]], is_array_file: bool) -> None:
    """Move names from `keys`, which maps the unassigned names to their normalized forms, into `roles`."""
    for role, pattern in _USUAL_NAMES.items():
        regex = re.compile(f"{pattern}|{_EPISODE_LISTS}" if role == "episode" and is_array_file else pattern)
        matches = [name for name, key in keys.items() if regex.fullmatch(key)]
        matches = [name for name in matches if len(keys[name]) > 1] or matches  # `a` may be an observation
        matches = [
            name
            for name in matches
            if keys[name] != "t" or name in table.unreadable or _is_counter(table.columns[name].values)
        ]
        if role in roles or not matches or (role == "reward" and "cost" in roles and keys[matches[0]] == "r"):
            continue
        if len(matches) > 1:
            fixes = (
                map_columns(**{role: name}, ignore=[other for other in matches if other != name]) for name in matches
            )
            raise Refusal(f"both `{matches[0]}` and `{matches[1]}` could be the {role} column", *fixes)
        roles[role] = matches
        del keys[matches[0]]
    times = {key: name for name, key in keys.items() if key in _TIME_NAMES and name in table.columns}
    times = {
        key: times[key]
        for key in _TIME_NAMES
        if key in times and table.columns[times[key]].kind in ("numbers", "dates")
    }
    if times and "time" not in roles:
        is_split = list(times) == ["date", "time"] and all(
            table.columns[name].kind == "dates" for name in times.values()
        )
        roles["time"] = list(times.values())[: 1 + is_split]
        for name in roles["time"]:
            del keys[name]


def _find_next_columns(names: Collection[str], keys: dict[str, str]) -> dict[str, str]:
    """Map each of `names` to the column among `keys` that holds its next value, if any."""
    by_key, next_columns = {key: name for name, key in keys.items()}, {}
    for name in names:
        stem = (key := normalize_name(name)).rstrip("0123456789")
        number = key[len(stem) :]
        spellings = [f"next{key}", f"{key}next", f"new{key}", f"{stem}next{number}", *[f"sp{number}"] * (stem == "s")]
        if re.fullmatch(_OBSERVATION, stem):  # such as `observations` and `next_obs`
            spellings += [f"next{word}{number}" for word in ("obs", "observation", "observations", "state", "states")]
        if key and (match := next((by_key[spelling] for spelling in spellings if spelling in by_key), None)):
            next_columns[name] = match
    return next_columns


def _sort_by_number(names: list[str]) -> list[str]:
    """Put obs_10 after obs_2, if the names differ only in a number."""
    matches = [re.fullmatch(r"(\D*)(\d+)(\D*)", normalize_name(name)) for name in names]
    if all(matches) and len({(match[1], match[3]) for match in matches if match}) == 1:
        return sorted(names, key=lambda name: int(re.sub(r"\D", "", normalize_name(name))))
    return names


def _choose_observations(
    table: Table, keys: dict[str, str], unused: dict[str, str], env_size: int | None
) -> tuple[list[str], bool]:
    """Return the observation columns, and whether they were chosen by elimination."""
    next_columns = _find_next_columns(keys, keys)
    next_names = set(next_columns.values())
    candidates = [name for name in keys if name not in next_names]
    marked = [name for name in candidates if _OBSERVATION_NAME.fullmatch(name.strip())]
    numeric = [name for name in candidates if name not in unused]
    others = [name for name in numeric if not _OBSERVATION_NAME.fullmatch(name.strip())]
    # A scalar such as `state` or `state_code` may be just one of the observations.
    is_conclusive = any(
        name in next_columns
        or keys[name].startswith("obs")
        or (len(marked) > 1 and re.search(r"\d", name))
        or _get_width(table.columns.get(name)) > 1
        for name in marked
    )
    marked = marked if is_conclusive or not others else [name for name in marked if name not in unused]
    if marked and (is_conclusive or not others or env_size == len(marked)):
        return _sort_by_number(marked), False
    if marked and env_size is None and (len(marked) > 1 or re.fullmatch(rf"{_OBSERVATION}\d*", keys[marked[0]])):
        problem = f"the observation may be {', '.join(marked):.200} alone, or also {', '.join(others):.200}"
        raise Refusal(problem, map_columns(observations=numeric), map_columns(observations=marked))
    if not numeric:
        fixes = [map_columns(observations=[name]) for name in keys if _get_width(table.columns.get(name))]
        raise Refusal("no numeric column is left for the observations", *fixes[:3])
    return _sort_by_number(numeric), True


def _get_width(column: Column | None) -> int:
    return math.prod(column.values.shape[1:]) if column and column.kind == "numbers" else 0


def _check_suggestive_names(table: Table, mapping: ColumnMapping, unassigned: Collection[str]) -> None:
    """Ask about a column whose name suggests a cost, or the reward or end flag of a log that has none."""
    roles, observations = mapping.roles, set(mapping.roles["observations"])
    for name in unassigned:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        role = next((role for role, pattern in _ROLE_WORDS.items() if pattern.search(words)), None)
        is_observation = name in observations
        if not role or _get_width(table.columns.get(name)) != 1 or (is_observation and not mapping.is_by_elimination):
            continue
        if role == "done":
            is_flag = bool(np.isin(table.columns[name].values, (0, 1)).all())
            is_suspect = is_flag and not roles.keys() & {"terminated", "done"}
        elif role == "cost" and is_observation:  # beside a reward, `unit_cost` is an ordinary observation
            is_suspect = "reward" not in roles or bool(re.match(r"(total_?)?costs?(?![a-z])", words))
        else:
            is_suspect = not mapping.get_reward_signs()
        if is_suspect:
            fixes = [map_columns(**{role: [*roles[role], name] if role in roles else name}), map_columns(ignore=[name])]
            fixes += [map_columns(observations=roles["observations"])] * is_observation
            raise Refusal(f"the name `{name}` suggests {'an end flag' if role == 'done' else f'a {role}'}", *fixes)


def _build_action_refusal(table: Table, names: Collection[str]) -> Refusal:
    distinct = {
        name: np.unique(table.columns[name].values[:10_000]) for name in names if _get_width(table.columns.get(name))
    }
    indices = [name for name, values in distinct.items() if len(values) and values[0] >= 0 and not (values % 1).any()]
    fixes = (map_columns(action=name) for name in sorted(indices, key=lambda name: len(distinct[name]))[:8])
    return Refusal(f"none of its columns ({', '.join(table.columns):.300}) is named as the action", *fixes)


def assign_roles(table: Table, columns: LogColumns, env_size: int | None, is_array_file: bool) -> ColumnMapping:
    """`env_size` is the number of values in the env's observation, if there is an env."""
    names = dict.fromkeys([*table.columns, *table.unreadable])
    roles = _resolve_explicit_roles(names, columns)
    explicit = {name for role_names in roles.values() for name in role_names}
    keys = {name: normalize_name(name) for name in names if name not in explicit}
    _assign_usual_roles(table, keys, roles, is_array_file)
    if "action" not in roles:
        raise _build_action_refusal(table, keys)

    unused = dict.fromkeys(roles.pop("ignore", ()), "listed in columns.ignore")
    for name, key in keys.items():
        reason = table.unreadable.get(name) or _UNUSED_KINDS.get(table.columns[name].kind)
        is_pandas_index = name == "level_0" and "index" in keys and "level_1" not in keys  # a second `reset_index`
        is_metadata = is_pandas_index or name.startswith(("infos/", "metadata/"))
        if not reason and (is_metadata or _BOOKKEEPING.fullmatch(key) or key in _TIME_NAMES):
            reason = "an index, time or other bookkeeping"
        unused |= {name: reason} if reason else {}
    is_by_elimination = False
    if "observations" not in roles:
        roles["observations"], is_by_elimination = _choose_observations(table, keys, unused, env_size)
    observations = set(roles["observations"])
    next_columns = _find_next_columns(
        roles["observations"], {name: keys[name] for name in keys if name not in observations}
    )
    if "next_observations" not in roles and len(next_columns) == len(observations):
        roles["next_observations"] = list(next_columns.values())
    unused |= dict.fromkeys(next_columns.values(), "a next value, which not every observation has")

    assigned = {name for role_names in roles.values() for name in role_names}
    default_reason = "not in columns.observations" if columns.observations else "not named as an observation"
    mapping = ColumnMapping(
        roles, {name: unused.get(name, default_reason) for name in names if name not in assigned}, is_by_elimination
    )
    for name in assigned & table.unreadable.keys():
        raise Refusal(f"`{name}` {table.unreadable[name]}; save it as one numeric array", map_columns(ignore=[name]))
    _check_suggestive_names(table, mapping, keys)
    return mapping
