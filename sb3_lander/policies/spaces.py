"""A JSON description of the parts of a space that a network depends on. Using one does not import Gymnasium."""

import math
from typing import Required, TypedDict

import numpy as np


class Space(TypedDict, total=False):
    type: Required[str]
    n: int
    nvec: list[int]
    start: int | list[int]  # given only if it is not zero
    shape: list[int]
    dtype: str
    image: bool  # given only for a 3-D uint8 Box; SB3 treats one from 0 to 255 as an image
    low: list[float]  # flat, and given only for actions
    high: list[float]
    spaces: dict[str, Space]


def describe_box(low: np.ndarray, high: np.ndarray, *, with_bounds: bool) -> Space:
    space = Space(type="Box", shape=list(low.shape), dtype=str(low.dtype))
    if low.ndim == 3 and low.dtype == np.uint8:
        space["image"] = bool((low == 0).all() and (high == 255).all())
    if with_bounds:
        space["low"], space["high"] = low.ravel().tolist(), high.ravel().tolist()
    return space


def describe_space(space: object, *, with_bounds: bool = False) -> Space:
    from gymnasium import spaces

    match space:
        case spaces.Dict():
            return Space(type="Dict", spaces={key: describe_space(subspace) for key, subspace in space.spaces.items()})
        case spaces.Discrete() | spaces.MultiDiscrete():
            description = (
                Space(type="Discrete", n=int(space.n))
                if isinstance(space, spaces.Discrete)
                else Space(type="MultiDiscrete", nvec=space.nvec.tolist())
            )
            if np.any(space.start):
                description["start"] = np.asarray(space.start).tolist()
            return description
        case spaces.Box():
            return describe_box(space.low, space.high, with_bounds=with_bounds)
    assert isinstance(space, spaces.Space)
    return Space(type=type(space).__name__, shape=list(space.shape or ()), dtype=str(space.dtype))


def get_category_counts(space: Space) -> list[int]:
    """Return the number of values of each entry of a Discrete or MultiDiscrete space, or [] for other spaces."""
    return [space["n"]] if "n" in space else space.get("nvec", [])


def get_space_shape(space: Space) -> tuple[int, ...]:
    return (len(space["nvec"]),) if "nvec" in space else tuple(space.get("shape", ()))


def get_encoded_width(space: Space) -> int:
    """Return the number of network inputs for one value of `space`. Discrete entries are one-hot encoded."""
    return sum(get_category_counts(space)) or math.prod(get_space_shape(space))


def _get_size(space: Space) -> object:
    if "spaces" in space:
        return {key: _get_size(subspace) for key, subspace in space["spaces"].items()}
    shape = space.get("shape", [])
    return space.get("n") or space.get("nvec") or (sorted(shape) if space.get("image") else shape)  # SB3 moves channels


def find_space_mismatch(role: str, model_space: Space, env_space: Space) -> str | None:
    """Return why the spaces are incompatible, or None. `role` is "observation" or "action"."""
    if _get_size(model_space) != _get_size(env_space):
        return f"the model's {role} size is {_get_size(model_space)}, and the env's is {_get_size(env_space)}"
    for entry in env_space, *env_space.get("spaces", {}).values():
        if "start" in entry:
            return f"the model's {role}s start at 0, and the env's {entry['type']} space has start={entry['start']}"
    if role == "action" and model_space["type"] != env_space["type"]:
        return f"the model's actions are {model_space['type']}, and the env's are {env_space['type']}"
    if "low" in model_space and not np.allclose(
        [model_space["low"], model_space["high"]], [env_space["low"], env_space["high"]]
    ):
        return f"the model's actions reach {model_space['high']}, and the env's reach {env_space['high']}"
    return None
