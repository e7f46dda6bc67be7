"""Detects whether a third-party model was trained under VecNormalize, and finds its statistics."""

import contextlib
import io
import itertools
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..core.archives import open_zip, read_member
from ..core.errors import UserError
from ..core.files import read_bytes
from ..core.records import Values
from . import inert_pickle
from .network import Network, Normalizer, Normalizers
from .stored_spaces import read_bounds

log = logging.getLogger(__name__)
NO_STATISTICS = "none"
_SIZE_LIMIT = 64 << 20


def read_vecnormalize(path: Path) -> Normalizers:
    """Return the observation statistics in a file from `VecNormalize.save`."""
    state = inert_pickle.load(io.BytesIO(read_bytes(path, _SIZE_LIMIT))).state
    if not state["norm_obs"]:
        return {}
    normalizers = {}
    for key, moments in (state["obs_rms"] if isinstance(state["obs_rms"], dict) else {None: state["obs_rms"]}).items():
        mean, variance = (inert_pickle.read_array(moments.state[name]).astype(float) for name in ("mean", "var"))
        normalizers[key] = Normalizer(
            mean, np.sqrt(variance + state["epsilon"]), float(state.get("clip_obs", math.inf))
        )
    return normalizers


def _list_candidate_paths(file: Path, needs_statistics: bool) -> Iterator[Path]:
    if checkpoint := re.fullmatch(r"(.*)_(\d+_steps)", file.stem):  # SB3's CheckpointCallback
        yield file.with_name(f"{checkpoint[1]}_vecnormalize_{checkpoint[2]}.pkl")
    yield file.with_suffix("") / "vecnormalize.pkl"  # the RL Zoo's ENV.zip
    if needs_statistics and (file.stem == "best_model" or checkpoint):  # the Zoo has one ENV/ directory for these too
        yield from paths if len(paths := list(file.parent.glob("*-v[0-9]*/vecnormalize.pkl"))) == 1 else ()


def _read_observations(entry: Values) -> dict[str | None, np.ndarray]:
    pickled = inert_pickle.load_zip_entry(entry)
    is_dict = isinstance(pickled, dict) or pickled.name == "OrderedDict"
    batches = inert_pickle.get_entries(pickled) if is_dict else {None: pickled}
    arrays = {key: inert_pickle.read_array(batch) for key, batch in batches.items()}
    return {key: array.reshape(len(array), -1) for key, array in arrays.items()}


def _estimate_input_rms(file: Path, network: Network) -> np.ndarray:
    """Return the root mean square of each network input in training, or zeros if the zip has no Adam state.

    A first-layer weight's gradient is its bias's gradient times the input, and Adam stores the mean square of both.
    """
    weight = network.layers[0].weight
    with open_zip(file) as archive:
        for name in {"policy.optimizer.pth", "actor.optimizer.pth"} & set(archive.namelist()):
            moments = inert_pickle.read_state_dict(read_member(archive, name))
            squares = [array for key, array in moments.items() if key.endswith(".exp_avg_sq")]
            for weight_moment, bias_moment in itertools.pairwise(squares):
                if weight_moment.shape == weight.shape and bias_moment.shape == weight.shape[:1] and bias_moment.any():
                    return np.asarray(np.sqrt(weight_moment.sum(0, float) / bias_moment.sum(dtype=float)))
    return np.zeros(weight.shape[1])


def _detect_off_policy_normalization(file: Path, data: Values, network: Network) -> tuple[bool, bool]:
    """Return whether the network certainly, and whether it probably, saw normalized observations.

    Off-policy algorithms always set `_last_original_obs`: without VecNormalize, it is the step before `_last_obs`.
    `load(env=...)` sets `_last_obs` to None, which leaves only the evidence of Adam's moments.
    """
    originals = _read_observations(data["_last_original_obs"])
    last_inputs = _read_observations(data["_last_obs"]) if data.get("_last_obs") else {}
    bounds, is_certain, is_probable = read_bounds(data["observation_space"]), False, False
    ends = np.cumsum([entry.width for entry in network.inputs])
    for entry, rms in zip(network.inputs, np.split(_estimate_input_rms(file, network), ends), strict=False):
        if entry.key not in bounds or entry.cnn or entry.scaled:
            continue
        original, (low, high) = originals[entry.key], (bound.ravel() for bound in bounds[entry.key])
        if ((original < low) | (original > high)).any():  # the env violates its bounds, so they prove nothing
            continue
        if (last := last_inputs.get(entry.key)) is not None:
            if np.median(np.abs(last - original) / np.maximum(np.abs(last), 1e-6)) < 0.1:  # consecutive raw steps
                continue
            is_certain |= bool(((last < low) | (last > high)).any())
        is_certain |= bool((rms / 1.02 > np.maximum(-low, high)).any())
        if (nonzero := rms[rms > 0]).size and nonzero.min() > 0.5 and nonzero.max() < 4 * nonzero.min():
            is_certain |= bool((np.abs(original) > 10 * nonzero.max()).any())
            is_probable |= bool(nonzero.min() > 0.8)
    return is_certain, is_probable


def _find_normalization_evidence(file: Path, data: Values, network: Network) -> str | None:
    """Return the reason to believe that the model was trained on normalized observations, or None."""
    from ..config.zoo import read_saved_normalization  # imports Gymnasium, which our own models do not need

    if is_configured := read_saved_normalization(file):
        return "its config.yml has `normalize`, so it was trained under VecNormalize"
    is_certain = is_probable = False
    if data.get("_last_original_obs") and any(entry.space["type"] == "Box" for entry in network.inputs):
        is_certain = "buffer_size" not in data  # on-policy algorithms set it only under VecNormalize
        if not is_certain:
            with contextlib.suppress(UserError, AttributeError, KeyError):  # the entries are not arrays
                is_certain, is_probable = _detect_off_policy_normalization(file, data, network)
    if is_certain:
        return "it was trained under VecNormalize"
    if is_probable and is_configured is None:
        return "its training inputs were all of about unit size, so it may have been trained under VecNormalize"
    return None


def find_statistics(file: Path, data: Values, network: Network) -> Path | None:
    """Return the path of the model's VecNormalize statistics, or None. Refuse a model that may need missing ones."""
    evidence = _find_normalization_evidence(file, data, network)
    if path := next((path for path in _list_candidate_paths(file, bool(evidence)) if path.is_file()), None):
        log.info("Using the observation statistics in %s", path)
    elif evidence:
        raise UserError(
            f"{evidence}, and no statistics were found. Pass --vecnormalize FILE with the file from VecNormalize.save, "
            f"or --vecnormalize {NO_STATISTICS} if observations were not normalized. "
            "For a command without that option, `export` the model with it first"
        )
    return path
