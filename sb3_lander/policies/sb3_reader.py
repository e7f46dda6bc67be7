"""Opens an SB3 zip, ours or a third party's, from its JSON text and its weights. None of its pickles is run."""

import json
import re
from pathlib import Path
from typing import IO, NamedTuple, NotRequired, TypedDict

from ..core.archives import check_format, open_zip, read_member
from ..core.errors import UserError
from ..core.records import Task, Values
from . import inert_pickle
from .network import EXTRACTORS, Declined, NetworkSettings, Weights, describe_weights, get_policy_family
from .numpy_policy import NumpyPolicy
from .stored_spaces import read_space

MANIFEST, STATE, KIND, VERSION = "sb3_lander.json", "sb3_lander.npz", "model", 2
_TEXT_LIMIT = 64 << 20


class Manifest(TypedDict):
    """The content of sb3_lander.json in a model zip."""

    task: Task
    step: NotRequired[int]
    observation_names: NotRequired[list[str]]
    config: NotRequired[Values]  # the keys that build the algorithm, for a custom network


def build_manifest(task: Task, observation_names: list[str] | None) -> Manifest:
    return Manifest(task=task, observation_names=observation_names) if observation_names else Manifest(task=task)


class SavedModel(NamedTuple):
    data: Values
    manifest: Manifest | None
    weights: Weights
    state: bytes | None  # for a custom network, the algorithm's state other than its weights


def read_zip(file: Path | IO[bytes]) -> SavedModel:
    with open_zip(file) as archive:
        names, manifest = archive.namelist(), None
        if "data" not in names and any(name.endswith("data.pkl") for name in names):
            raise UserError(STATE_DICT_ERROR)
        data = json.loads(read_member(archive, "data", _TEXT_LIMIT))
        if MANIFEST in names:
            check_format(manifest := json.loads(read_member(archive, MANIFEST, _TEXT_LIMIT)), KIND, VERSION)
        weights = inert_pickle.read_state_dict(read_member(archive, "policy.pth"))
        return SavedModel(data, manifest, weights, read_member(archive, STATE) if STATE in names else None)


STATE_DICT_ERROR = (
    "it is a bare torch file, which does not say what spaces and activation its weights go with; "
    "pass the .zip from SB3's `model.save`"
)


def _read_settings(options: Values) -> NetworkSettings:
    if ":serialized:" in options and not options.keys() - {":serialized:", ":type:"}:
        raise Declined("its policy_kwargs are stored only as a pickle, so its activation is unknown")
    known = {f"<class 'stable_baselines3.common.torch_layers.{name}'>" for name in EXTRACTORS}
    if (extractor := options.get("features_extractor_class", min(known))) not in known:
        raise Declined(f"it has a features extractor of its own, {extractor}")
    activation = re.sub(r"^<class 'torch\.nn\.modules\.activation\.(\w+)'>$", r"\1", options.get("activation_fn", ""))
    return NetworkSettings(activation, **{key: options[key] for key in NetworkSettings._fields[1:] if key in options})


def build_numpy_policy(saved: SavedModel) -> NumpyPolicy:
    data, manifest = saved.data, saved.manifest
    if manifest and "config" in manifest:
        raise Declined(f"only the algorithm `{manifest['config']['algorithm']['name']}` can act with it")
    family = get_policy_family(str(data["policy_class"].get("__module__")))
    spaces = read_space(data["observation_space"]), read_space(data["action_space"], with_bounds=True)
    network = describe_weights(family, saved.weights, *spaces, _read_settings(data.get("policy_kwargs") or {}))
    policy = NumpyPolicy(network, manifest and manifest["task"], saved.weights)
    if manifest:
        policy.observation_names = manifest.get("observation_names")
    else:
        policy.takes_masks = "maskable" in data["policy_class"]["__module__"] or data.get("has_seen_masks") is True
    return policy
