"""Tests the selected policy, and records what a report needs."""

import functools
import logging
import platform
from collections.abc import Iterable
from importlib.metadata import version
from typing import cast

from ..config.schema import Config
from ..core.files import write_bytes
from ..envs.building import build_env
from ..evaluation.actors import PolicyActor
from ..evaluation.episodes import iterate_episode
from ..evaluation.runner import run_episodes, run_source_episodes
from ..evaluation.scoring import get_test_seeds
from ..evaluation.statistics import Evaluation, compute_paired_difference
from ..extensions.profile import Point, Scene
from ..policies.policy import Policy
from ..storage.episode_log import write_table
from ..storage.result import Result, Trajectory
from .candidates import load_candidate
from .setup import TrainingSetup
from .trainer import Trainer

_LIBRARIES = ("sb3-lander", "stable-baselines3", "gymnasium", "torch", "numpy", "numba")
_TRAJECTORY_COUNT, _STEPS_PER_POINT = 10, 6


def _round_points(points: Iterable[Point]) -> list[Point]:
    return [(float(f"{x:.4g}"), float(f"{y:.4g}")) for x, y in points]


def _record_trajectories(policy: Policy, config: Config) -> list[Trajectory]:
    trajectories = []
    with build_env(config) as env:
        if (get_position := env.profile.position) is None:
            return []
        for seed in get_test_seeds(config)[:_TRAJECTORY_COUNT]:
            episode = iterate_episode(env, PolicyActor(env, policy), seed)
            next(episode)
            outlines = list(map(_round_points, env.profile.outlines() if env.profile.outlines else ()))
            path = [get_position(), *(get_position() for _ in episode)]
            trajectories.append(Trajectory(path=_round_points(path[::_STEPS_PER_POINT] + path[-1:]), outlines=outlines))
    return trajectories


def _evaluate_expert(config: Config) -> Evaluation | None:
    """Run the test episodes with the first demonstration source that is marked `is_tested`."""
    for name in config.demos:
        if getattr((source := config.bind("demos", name)).func, "is_tested", False):
            noiseless_source = functools.partial(source, episodes=config.evaluation.test_episodes, noise=0.0)
            return run_source_episodes(noiseless_source, config, get_test_seeds(config).start)
    return None


def run_final_evaluation(trainer: Trainer, setup: TrainingSetup) -> None:
    run, config, dataset, profile = trainer.run, setup.config, setup.dataset, setup.envs[0].recorder.profile
    training_seconds, content, test = trainer.episode_logger.seconds, trainer.selector.selected_content, None
    assert content is not None
    policy = load_candidate(content, config).policy
    if config.has_env:
        logging.getLogger(__name__).info(f"Testing on {config.evaluation.test_episodes:,} episodes")
        test = run_episodes(policy, config, get_test_seeds(config))
    result = Result(
        versions={"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        test=test.figures() if test else None,
        teacher=dataset.teacher,
        pretrained=trainer.pretrained_figures,
        solved_score=profile.solved_score,
        budget=[config.steps, config.episodes],
        steps=setup.model.num_timesteps,
        episodes=len(trainer.episode_logger),
        chosen_step=trainer.selector.selected_step,
        engine=getattr(setup.model, "engine_name", None),
        training_seconds=training_seconds,
        validation=[],
        progress=trainer.episode_logger.progress_rows,
        trajectories=_record_trajectories(policy, config),
        scene=profile.scene or Scene(),
        action_names=list(profile.action_names),
    )
    result |= cast(Result, trainer.mode.get_result_fields() | trainer.selector.get_result_fields())
    if dataset.metadata and dataset.metadata.reports:
        result["logs"] = dataset.metadata.reports
    if test and (expert_test := _evaluate_expert(config)):
        result["teacher_test"], result["lead"] = expert_test.figures(), compute_paired_difference(test, expert_test)
    write_bytes(run.model, content)
    if test:
        write_table(run.test_episodes, test.rows)
    run.write_result(result)
