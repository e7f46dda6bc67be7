"""Loads a network that `Network` cannot describe, by rebuilding its algorithm."""

from pathlib import Path

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from ..config.document import Document, Overrides, parse_overrides
from ..config.resolve import resolve
from ..config.schema import Config
from ..core.errors import as_user_error
from ..core.seeds import isolate_global_generators
from ..envs.building import build_env
from ..policies.algorithm_policy import load_algorithm_policy
from ..policies.algorithms import build_model
from ..policies.policy import Policy
from ..policies.sb3_reader import SavedModel, read_zip
from ..storage.manifest import flatten_config
from ..storage.run_directory import Run
from ..storage.stored_code import bind_stored_code

_ALGORITHM_KEYS = ("plugins", "seed", "env", "wrappers", "algorithm")


def build_algorithm_policy(saved: SavedModel, config: Config) -> Policy:
    config = config.model_copy(update={"algorithm": dict(config.algorithm)})
    if "buffer_size" in config.algorithm:  # inference needs no replay buffer
        config.algorithm["buffer_size"] = 1
    with isolate_global_generators():
        env: VecEnv = DummyVecEnv([lambda: build_env(config)])
        try:
            policy = load_algorithm_policy(
                build_model(config, VecNormalize(env) if config.env.normalize else env), saved
            )
        finally:
            env.close()
    policy.task, policy.takes_masks = config.task(), bool(config.env.action_masks)
    policy.observation_names = saved.manifest.get("observation_names") if saved.manifest else None
    return policy


def load_custom_network(file: Path, overrides: Overrides) -> Policy | None:
    """Return the policy, or None if neither the file nor its run directory stores the algorithm's config."""
    if file.suffix.lower() == ".npz":
        return None
    with as_user_error(file):
        saved, run = read_zip(file), Run(file.parent)
    if is_run_model := run.exists() and file == run.model:
        document = run.read_config()
    elif saved.manifest and "config" in saved.manifest:
        document = Document.from_mapping({**saved.manifest["task"], **saved.manifest["config"]}, str(file), stored=True)
    else:
        return None
    # The algorithm is built on the task that it was trained on. Of the overrides, only those that name code apply.
    file_names = {
        (".".join(keys), Path(value).name) for keys, value in flatten_config(document.data) if isinstance(value, str)
    }
    code_overrides = {
        key: value
        for key, value in parse_overrides(overrides).items()
        if key == "plugins" or (key, Path(str(value)).name) in file_names
    }
    bind_stored_code(document := document.override(code_overrides), run.path if is_run_model else None, _ALGORITHM_KEYS)
    config = resolve(document, _ALGORITHM_KEYS)
    with as_user_error(file):
        return build_algorithm_policy(saved, config)
