"""`export`: a policy as a portable zip, ONNX or .npz, checked against its source before it is written."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

from ..config.document import Overrides
from ..config.schema import Config
from ..core.archives import open_zip, read_member
from ..core.episodes import Observation
from ..core.errors import UserError
from ..core.files import StrPath, check_output_path, replace_atomically
from ..core.records import Task
from ..envs.building import build_env
from ..evaluation.runner import collect_observations
from ..loading.tasks import load_policy_and_task
from ..policies.loading import find_model_file, read_policy
from ..policies.npz import write_npz
from ..policies.numpy_policy import NumpyPolicy
from ..policies.sb3_reader import MANIFEST
from ..policies.spaces import describe_space
from .onnx_writer import run_onnx, write_onnx

CHECKED_OBSERVATIONS = 10_000
_TOLERANCE = 1e-4  # relative to the largest value


def _replace_task(file: Path, task: Task) -> bytes:
    """Return a zip that sb3-lander wrote, with its stored task replaced by the overridden one."""
    with open_zip(file) as source, zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
        for name in source.namelist():
            member = read_member(source, name)
            if name == MANIFEST:
                member = json.dumps(json.loads(member) | {"task": task}, indent=1).encode()
            copy.writestr(zipfile.ZipInfo(name), member)
    return content.getvalue()


def _compute_outputs(policy: NumpyPolicy, observations: Observation) -> np.ndarray:
    return policy.q_values(observations) if "n" in policy.action_space else policy.act(observations)


def _convert(policy: NumpyPolicy, file: Path, config: Config, out: Path) -> None:
    observations = collect_observations(policy, config, CHECKED_OBSERVATIONS)
    with build_env(config) as env:
        match out.suffix.lower():
            case ".onnx":
                write_onnx(
                    out, policy.network, config.task(), describe_space(env.observation_space), policy.observation_names
                )
            case ".npz":
                write_npz(out, policy.network, config.task(), policy.observation_names)
            case _:
                from .zip_conversion import convert_to_portable_zip

                out.write_bytes(convert_to_portable_zip(policy, file, env, config.task()))
    if out.suffix.lower() == ".onnx":
        actual = run_onnx(out, policy.network, observations, masked=bool(config.env.action_masks))
    else:
        actual = _compute_outputs(read_policy(out), observations)
    if policy.action_space["type"] in ("MultiDiscrete", "MultiBinary"):
        error, size = policy.compute_regret(observations, actual).max(), 1.0
    else:
        error, size = (
            np.abs(actual - (expected := _compute_outputs(policy, observations))).max(),
            np.abs(expected).max(),
        )
    if not error <= _TOLERANCE * max(size, 1):
        is_clipped = any(part.normalizer for part in policy.network.inputs)
        hint = "; only a ReLU zip can hold VecNormalize's clipping, so use .onnx or .npz" * is_clipped
        raise UserError(f"the export's values differ from the source's by {error:.3g}, so it was not written{hint}")


def export(
    source: StrPath,
    out: StrPath,
    overrides: Overrides = (),
    *,
    vecnormalize: StrPath | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a run's or model's policy to `out`, in the format that its suffix names."""
    path, file = check_output_path(out, (".zip", ".onnx", ".npz"), overwrite), find_model_file(source)
    policy, config = load_policy_and_task(source, overrides, vecnormalize, requires_env=False)
    with replace_atomically(path) as temporary:
        if path.suffix.lower() == file.suffix.lower() == ".zip" and policy.task:
            temporary.write_bytes(_replace_task(file, config.task()))
        elif isinstance(policy, NumpyPolicy):
            _convert(policy, file, config, temporary)
        else:
            raise UserError(f"only its own algorithm can act with the network of {source}; export it as .zip")
    return path
