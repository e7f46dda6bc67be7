"""Builds everything that a run trains: the envs, the model, the callbacks and the demonstrations."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from threadpoolctl import threadpool_limits

from ..config.schema import Config
from ..core.episodes import Episode
from ..core.errors import as_user_error
from ..datasets import demonstrations
from ..extensions.faults import register_owner
from ..extensions.protocols import TakesDemonstrations
from ..policies.algorithms import build_model
from ..storage.run_directory import Run
from .dataset import RunDataset, load_dataset
from .envs import ReplayableEnv, build_training_env
from .initial_weights import load_initial_weights
from .symmetry import configure_mirror


class TrainingSetup(NamedTuple):
    config: Config
    model: BaseAlgorithm
    envs: list[ReplayableEnv]
    callbacks: list[BaseCallback]
    dataset: RunDataset
    held_out_episodes: list[Episode]


def _build_callback(config: Config, name: str) -> BaseCallback:
    with as_user_error(f"callbacks.{name}"):
        if not isinstance(callback := config.bind("callbacks", name)(), BaseCallback):
            raise TypeError(f"its factory must return an SB3 callback, got {type(callback).__name__}")
    register_owner(config.registry.get("callbacks", name), callback)
    return callback


@contextlib.contextmanager
def set_up_training(config: Config, run: Run | None, *, with_demonstrations: bool = True) -> Iterator[TrainingSetup]:
    """Yield the setup under the config's thread count. `run` is the run that is resumed, if any."""
    with contextlib.ExitStack() as exit_stack:
        exit_stack.callback(torch.set_num_threads, torch.get_num_threads())
        exit_stack.enter_context(threadpool_limits(config.threads))
        torch.set_num_threads(config.threads)
        # Without an env, the log gives the spaces. With one, an invalid model is reported before any recording.
        dataset, config = (RunDataset([]), config) if config.has_env else load_dataset(config, run)
        with as_user_error("env"):
            vec_env, envs = build_training_env(config, run.checkpoints if run else None)
        exit_stack.callback(vec_env.close)
        model, callbacks = build_model(config, vec_env), [_build_callback(config, name) for name in config.callbacks]
        if config.mirror:
            configure_mirror(config, model, envs[0].recorder)
        has_checkpoint = run is not None and any(run.checkpoints.glob("state-*"))
        if config.init_from and (config.init_from.exists() or not has_checkpoint):  # a checkpoint replaces its weights
            load_initial_weights(model, config)
        if config.has_env and with_demonstrations:
            dataset, config = load_dataset(config, run)
        training_episodes, held_out_episodes = dataset.split(config)
        if training_episodes:
            assert isinstance(model, TakesDemonstrations)
            shaped_episodes = demonstrations.apply_reward_terms(training_episodes, config)
            with as_user_error("demos"):
                model.set_demonstrations(shaped_episodes)
        yield TrainingSetup(config, model, envs, callbacks, dataset, held_out_episodes)
