"""Contract checks for plugin authors. Each takes a factory and its options, and raises AssertionError if it fails."""

import inspect
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from .config.env_specs import DEFAULT_ENV
from .config.schema import get_options_model
from .core.episodes import Episode, random_action
from .core.object_state import capture_object, restore_object
from .datasets.demonstrations import validate_episode
from .evaluation.episodes import play
from .extensions.loss_terms import LossBatch, LossTerm
from .extensions.profile import EnvProfile
from .extensions.protocols import ProfileFactory, TabularSolver
from .extensions.registry import Component
from .loading.tasks import make_env


def _bind_options(kind: str, factory: Callable[..., object], options: dict[str, object]) -> Callable[..., Any]:
    """Validate `options` as in a config, and return `factory` with them bound."""
    assert inspect.getdoc(factory), f"factory {factory!r} must have a docstring, which is its help text"
    model = get_options_model(Component(kind, "checked", "testing", factory))
    model.model_json_schema()
    values = model.model_validate(options | ({"name": "checked"} if kind == "algorithm" else {}))
    return lambda *args, **kwargs: factory(*args, **{key: getattr(values, key) for key in options}, **kwargs)


def _run_random_episode(env: gym.Env, seed: int) -> Episode:
    env.action_space.seed(seed)
    return play(env, lambda observation: random_action(env), seed)


def _is_same_episode(first: Episode, second: Episode) -> bool:
    left, right = ((episode.observations, episode.actions, episode.rewards) for episode in (first, second))
    return data_equivalence(left, right, exact=True)


def check_wrapper(factory: Callable[..., object], *, env_id: str = DEFAULT_ENV, **options: object) -> None:
    """Check that a wrapper passes Gymnasium's checker, and that a seed and its restored state reproduce an episode."""
    wrap = _bind_options("wrappers", factory, options)
    check_env(wrap(gym.make(env_id)), skip_render_check=True, skip_close_check=True)
    original, restored = wrap(gym.make(env_id)), wrap(gym.make(env_id))
    _run_random_episode(original, 0)
    restore_object(restored, capture_object(original))
    expected, actual = _run_random_episode(original, 1), _run_random_episode(restored, 1)
    assert _is_same_episode(expected, actual), "the restored wrapper gave a different episode for seed 1"


def check_reward_term(factory: Callable[..., object], *, env: gym.Env | None = None, **options: object) -> None:
    """Check that a reward term returns finite values, and that a checkpoint captures all of its state."""
    create, env = _bind_options("rewards", factory, options), env or make_env({})
    original, restored = create(), create()
    first, second = (list(_run_random_episode(env, seed).steps()) for seed in (0, 1))
    assert all(math.isfinite(original(step)) for step in first), "the term returned NaN or infinity"
    restore_object(restored, capture_object(original))
    assert [*map(original, second)] == [*map(restored, second)], "the term has state that a checkpoint does not capture"


def check_demo_source(factory: Callable[..., object], *, env: gym.Env | None = None, **options: object) -> None:
    """Check that a source yields complete episodes that match the env's spaces, deterministically for a seed."""
    source, env = _bind_options("demos", factory, options), env or make_env({})
    first, second = ([validate_episode(episode, env) for episode in source(env, 7)] for _ in range(2))
    assert first, "the source yielded no episodes"
    assert all(episode.terminated or episode.truncated for episode in first), "the source yielded an unfinished episode"
    is_deterministic = len(first) == len(second) and all(map(_is_same_episode, first, second, strict=True))
    assert is_deterministic, "the source yielded different episodes for the same seed"


def check_algorithm(
    factory: type[BaseAlgorithm], *, env_id: str = "CartPole-v1", steps: int = 256, **options: object
) -> None:
    """Check that `learn` changes an SB3 algorithm's weights deterministically, and that `save` and `load` keep them."""
    assert issubclass(factory, BaseAlgorithm), f"factory must subclass SB3's BaseAlgorithm, got {factory!r}"

    def create_model() -> Any:
        return _bind_options("algorithm", factory, options)("MlpPolicy", gym.make(env_id), seed=0)

    first, second, untrained = create_model().learn(steps), create_model().learn(steps), create_model()
    with tempfile.TemporaryDirectory() as directory:
        first.save(Path(directory, "model.zip"))
        loaded = factory.load(Path(directory, "model.zip"))
    trained_weights, repeated_weights, initial_weights, loaded_weights = (
        model.policy.parameters_to_vector() for model in (first, second, untrained, loaded)
    )
    assert not np.array_equal(trained_weights, initial_weights), f"learn({steps}) did not change the weights"
    assert np.array_equal(trained_weights, repeated_weights), "the same seed gave different weights"
    assert np.array_equal(trained_weights, loaded_weights), "saving and loading changed the weights"


def check_callback(factory: Callable[..., object], **options: object) -> None:
    """Check that the factory returns a new SB3 callback on each call."""
    create = _bind_options("callbacks", factory, options)
    assert isinstance(callback := create(), BaseCallback), f"factory must return a BaseCallback, got {callback!r}"
    assert callback is not create(), "factory must return a new callback on each call, got the same instance"


def check_tabular_solver(solver: TabularSolver) -> None:
    """Check that a solver returns a row of floats for each state, and rejects a negative state index."""
    table = solver(3, 2, [[0, 1, 1.0, 1, 0], [1, 0, 2.0, 0, 1]], 0.5, 0.9)
    assert [[type(value) for value in row] for row in table] == [[float] * 2] * 3, f"expected 3x2 floats, got {table}"
    try:
        solver(3, 2, [[-1, 0, 1.0, 1, 0]], 0.5, 0.9)
    except ValueError:
        return
    raise AssertionError("solver must raise ValueError for the negative state -1")


def check_env_profile(factory: ProfileFactory, *, env_id: str = DEFAULT_ENV) -> None:
    """Check that a profile matches `env_id` but not every env, and has valid action names, outcomes and positions."""
    profile = _bind_options("profiles", factory, {})(env := gym.make(env_id))
    assert isinstance(profile, EnvProfile), f"factory must return an EnvProfile for {env_id}, got {profile!r}"
    assert factory(gym.Env()) is None, "factory must return None for an unrelated env"
    names, space = profile.action_names, env.action_space
    assert len(names) in (0, getattr(space, "n", 0)), f"action_names must be empty or match {space}, got {names}"
    for seed in range(3):
        terminated = _run_random_episode(env, seed).terminated
        outcome = profile.outcome and profile.outcome(terminated)
        assert outcome is None or outcome in profile.outcomes, f"outcome {outcome!r} is not in {profile.outcomes}"
        assert np.isfinite(profile.position() if profile.position else ()).all(), "position returned NaN or infinity"


def check_loss_term(
    factory: Callable[..., object],
    *,
    reference: Callable[[torch.Tensor, LossBatch], torch.Tensor] | None = None,
    **options: object,
) -> None:
    """Check a loss term's gradient, with and without action masks.

    If `reference` implements the same loss in torch, the loss and the gradient are compared with autograd's. Otherwise
    the gradient is compared with finite differences by torch's `gradcheck`.
    """
    term, generator = _bind_options("losses", factory, options)(), np.random.default_rng(0)
    q, actions = torch.tensor(generator.normal(size=(6, 4)), requires_grad=True), generator.integers(4, size=6)
    for masks in None, (generator.random((6, 4)) < 0.5) | np.eye(4, dtype=bool)[actions]:
        batch = LossBatch(actions, np.where(np.arange(6) < 3, actions, -1), generator.normal(size=6), masks, 0.7)
        if reference is None:
            assert torch.autograd.gradcheck(
                lambda q, batch=batch: _LossTermFunction.apply(q, term, batch), q, raise_exception=False
            ), "invalid loss term: its gradient is not the finite-difference gradient of its loss"
        else:
            (loss, gradient), expected = term(q.detach().numpy(), batch), reference(q, batch)
            assert math.isclose(loss, expected.item(), rel_tol=1e-6), f"expected the loss {expected.item()}, got {loss}"
            assert np.allclose(gradient, torch.autograd.grad(expected, q)[0]), (
                "invalid loss term: its gradient is not autograd's"
            )


class _LossTermFunction(torch.autograd.Function):
    """An autograd function whose backward pass returns the gradient that a loss term computed."""

    @staticmethod
    @override
    def forward(context: Any, q: torch.Tensor, term: LossTerm, batch: LossBatch) -> torch.Tensor:
        loss, context.gradient = term(q.detach().numpy(), batch)
        return torch.tensor(loss, dtype=q.dtype)

    @staticmethod
    @override
    def backward(context: Any, *output_gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return output_gradients[0] * torch.tensor(context.gradient), None, None
