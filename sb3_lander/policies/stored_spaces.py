"""Reads a space from an SB3 zip's `data`, which holds it as a pickle and as lossy text."""

import re

import numpy as np

from ..core.archives import UNPACKED_LIMIT
from ..core.errors import UserError
from ..core.records import Values
from . import inert_pickle
from .inert_pickle import Inert, read_array
from .network import Declined
from .spaces import Space, describe_box

type Bounds = tuple[np.ndarray, np.ndarray]
_ARGUMENTS = {"Box": ("low", "high"), "MultiDiscrete": ("nvec",), "Dict": ("spaces",)}


def _get_fields(space: Inert) -> Values:
    """Gymnasium pickles a space's attributes, and we pickle a call of its constructor."""
    return space.state or dict(zip(_ARGUMENTS.get(space.name, ("n",)), space.arguments, strict=False))


def _get_bounds(fields: Values) -> Bounds:
    low, high = read_array(fields["low"]), read_array(fields["high"])
    if low.size > UNPACKED_LIMIT // 8:
        raise UserError(f"its observations exceed the limit of {UNPACKED_LIMIT // 8:,} values")
    return low, high


def _describe_fields(kind: str, fields: Values, with_bounds: bool) -> Space:
    if read_array(fields.get("start", 0)).astype(int).any():
        raise Declined(f"its {kind} space does not start at 0")
    match kind:
        case "Box":
            return describe_box(*_get_bounds(fields), with_bounds=with_bounds)
        case "Discrete":
            return Space(type=kind, n=int(read_array(fields["n"])))
        case "MultiDiscrete":
            return Space(type=kind, nvec=read_array(fields["nvec"]).tolist())
        case "MultiBinary":
            return Space(type=kind, shape=read_array(fields["n"]).astype(int).ravel().tolist(), dtype="int8")
        case "Dict":
            subspaces = dict(inert_pickle.get_entries(fields["spaces"]))
            return Space(
                type=kind,
                spaces={key: _describe_fields(item.name, _get_fields(item), False) for key, item in subspaces.items()},
            )
    raise Declined(f"SB3's own networks take no {kind} space")


def _read_entry(entry: Values) -> tuple[str, Values]:
    kind = re.sub(r".*\.|\W", "", entry[":type:"])
    if kind == "Discrete":
        return kind, entry
    # NumPy abbreviates the text of a large array with "...".
    if kind == "Box" and "..." not in entry.get("low", "...") and entry["dtype"] != "bool":
        shape = entry.get("_shape", entry.get("shape"))
        numbers = {key: np.array(re.sub(r"[][]", " ", entry[key]).split(), entry["dtype"]) for key in ("low", "high")}
        return kind, {key: values.reshape(shape) for key, values in numbers.items()}
    return kind, _get_fields(inert_pickle.load_zip_entry(entry))


def read_space(entry: Values, *, with_bounds: bool = False) -> Space:
    if entry.get("type") == "Box" and not with_bounds and ("image" in entry or len(entry["shape"]) != 3):
        return {key: value for key, value in entry.items() if key[0] != ":"}  # type: ignore[return-value]
    return _describe_fields(*_read_entry(entry), with_bounds)


def read_bounds(entry: Values) -> dict[str | None, Bounds]:
    """Return the bounds of a Box under the key None, or those of each Box in a Dict."""
    kind, fields = _read_entry(entry)
    if kind == "Dict":
        subspaces = dict(inert_pickle.get_entries(fields["spaces"]))
        return {key: _get_bounds(_get_fields(item)) for key, item in subspaces.items() if item.name == "Box"}
    return {None: _get_bounds(fields)} if kind == "Box" else {}
