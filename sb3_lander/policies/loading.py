"""Finds a stored policy and its VecNormalize statistics, and reads it as a NumpyPolicy."""

from pathlib import Path

from ..core.errors import UserError, as_user_error
from ..core.files import StrPath
from .network import attach_normalizers
from .npz import read_npz
from .numpy_policy import NumpyPolicy
from .sb3_reader import STATE_DICT_ERROR, build_numpy_policy, read_zip
from .vecnormalize import NO_STATISTICS, find_statistics, read_vecnormalize

_LEGACY_TORCH_MAGIC = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"


def _list_candidate_paths(source: StrPath) -> tuple[Path, ...]:
    # SB3 adds .zip to the name that it is given, so accept the name with or without it.
    return (path := Path(source).expanduser()) / "model.zip", path, Path(f"{path}.zip")


def is_stored(source: StrPath) -> bool:
    return any(path.exists() for path in _list_candidate_paths(source))


def find_model_file(source: StrPath) -> Path:
    for file in _list_candidate_paths(source):
        if file.is_file():
            return file
    problem = "this directory has no model.zip" if is_stored(source) else "there is no such run or model"
    raise UserError(f"{source}: {problem}")


def read_policy(file: Path, vecnormalize: StrPath | None = None) -> NumpyPolicy:
    """Raises `Declined` for a network that only its own algorithm can run."""
    with as_user_error(file):
        if file.suffix.lower() == ".onnx":
            raise UserError("an ONNX export is for other programs; here, give the run, or its .npz or .zip export")
        with file.open("rb") as stream:
            if stream.read(len(_LEGACY_TORCH_MAGIC)) == _LEGACY_TORCH_MAGIC:
                raise UserError(STATE_DICT_ERROR)
        saved = None if file.suffix.lower() == ".npz" else read_zip(file)
        policy = build_numpy_policy(saved) if saved else read_npz(file)
        if vecnormalize is None and saved and not saved.manifest:
            vecnormalize = find_statistics(file, saved.data, policy.network)
    if vecnormalize is None or str(vecnormalize) == NO_STATISTICS:
        return policy
    with as_user_error(vecnormalize):
        if policy.task:
            raise UserError(f"{file} already holds all of its preprocessing")
        normalized = NumpyPolicy(attach_normalizers(policy.network, read_vecnormalize(Path(vecnormalize).expanduser())))
    normalized.takes_masks = policy.takes_masks
    return normalized
