"""MarginDQN: the options, and the SB3 methods that delegate to the learner."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, override

import numpy as np
import torch
from gymnasium import spaces
from pydantic import ConfigDict, Field, validate_call
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_lander import LossTerm, Mirror, UserError, unpack_state

from . import migrations
from .action_heads import DiscreteHead, MaskTracker, select_greedy_actions
from .demonstrations import Demonstration, Demonstrations, store_demonstrations
from .engines.compiled.compatibility import select_device
from .exploration import EpsilonGreedy
from .learner import Learner
from .loss_terms import LossTerms
from .networks import compute_checksum, compute_gains
from .predictability import measure_action_predictability
from .replay.buffer import Observations, extend_buffer
from .replay.mirroring import MirrorAugmentation
from .training_loop import TrainingLoopDQN

Fraction = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
_OFFLINE_UPDATES, _FULLY_REGULARIZED_SIZE = 15_000, 20_000
_STATE_VERSION, _STATE_KEYS = 1, ("version", "deferred_updates", "offline_start", "learner", "masks", "exploration")


class MarginDQN(TrainingLoopDQN):
    """SB3's DQN with a compiled update, and a large-margin loss for learning from demonstrations.

    With only DQN's arguments it computes DQN's update. Values and margins are in the env's reward units.

    :param loss: the loss on the TD error; `unbiased` is `squared` with targets that estimate the expected return
    :param caution: the factor on the Huber delta where Q exceeds its target, so that rare large losses count
    :param double_q: select the next action with the online network
    :param value_bounds: the lowest and highest possible return; the bootstrapped value is clipped to them
    :param advantage_learning: the fraction of the action gap that is subtracted from the target
    :param observation_scale: learn as if observations were multiplied by this; the network takes them raw
    :param value_scale: learn as if rewards were divided by this; Q-values stay in reward units
    :param exploration_decay: multiply epsilon by this after each episode, in place of the linear schedule
    :param pretrain_steps: updates on the demonstrations before the first env step; None derives it from their size
    :param demo_share: the fraction of each online batch that is sampled from the demonstrations
    :param demos_in_replay: with a `demo_share` of 0, sample them as if they were in the replay buffer
    :param margin: how far the expert action's Q-value must exceed the others
    :param margin_weight: the weight of the margin loss
    :param margin_decay_steps: env steps over which that weight decays to 0; None keeps it constant
    :param auto_demos: pre-train with the offline update, and derive the decay of the margin and of `demo_share`
    :param auto_scale: measure both scales and the bounds from the data; `margin` is then in value-scale units
    :param priority_exponent: the exponent of prioritized replay; 0 samples uniformly
    :param novelty_bonus: the reward for a new observation, relative to the value scale
    :param novelty_fraction: the fraction of training over which that bonus decays to 0
    :param action_masks: exclude the actions that the env masks from acting and from targets
    :param overlap: run each iteration's updates on a second core during the next rollout (compiled engine only)
    :param engine: `auto` selects the compiled engine wherever it applies
    """

    not_in_checkpoints: tuple[str, ...] = (
        *("_learner", "_head", "_masks", "_step_masks", "_exploration", "_offline_start", "_continues_offline"),
        *("_deferred_updates", "_started_updates", "_may_defer", "_is_learning", "_is_device_auto", "_logged_engine"),
        *migrations.LEGACY_ATTRIBUTES,
    )
    options_added_later: ClassVar[dict[str, object]] = migrations.MARGIN_DQN_FINGERPRINT_DEFAULTS

    @validate_call(config=ConfigDict(allow_inf_nan=False))
    def __init__(
        self,
        *args: Any,
        loss: Literal["huber", "squared", "unbiased"] = "huber",
        caution: Annotated[float, Field(ge=1)] = 1.0,
        double_q: bool = False,
        value_bounds: tuple[float, float] | None = None,
        advantage_learning: Fraction = 0.0,
        observation_scale: Positive = 1.0,
        value_scale: Positive = 1.0,
        exploration_decay: Annotated[float, Field(gt=0, le=1)] | None = None,
        pretrain_steps: Annotated[int, Field(ge=0)] | None = 2000,
        demo_share: Fraction = 0.0,
        demos_in_replay: bool = False,
        margin: NonNegative = 0.8,
        margin_weight: NonNegative = 1.0,
        margin_decay_steps: Annotated[int, Field(gt=0)] | None = None,
        auto_demos: bool = False,
        auto_scale: bool = False,
        priority_exponent: Annotated[float, Field(ge=0, le=1)] = 0.0,
        novelty_bonus: NonNegative = 0.0,
        novelty_fraction: Annotated[float, Field(gt=0, le=1)] = 0.2,
        action_masks: bool = False,
        overlap: bool = False,
        engine: Literal["auto", "compiled", "torch"] = "auto",
        **kwargs: Any,
    ) -> None:
        if value_bounds is not None and value_bounds[0] >= value_bounds[1]:
            raise ValueError(f"value_bounds must be [lowest, highest], got {list(value_bounds)}")
        if auto_scale and (scales := (observation_scale, value_scale)) != (1, 1):
            raise ValueError(f"auto_scale measures observation_scale and value_scale, so both must be 1, got {scales}")
        self.loss, self.caution, self.double_q, self.exploration_decay = loss, caution, double_q, exploration_decay
        self.value_bounds, self.advantage_learning = value_bounds, advantage_learning
        self.observation_scale, self.value_scale, self.auto_scale = observation_scale, value_scale, auto_scale
        self.pretrain_steps, self.demo_share, self.demos_in_replay = pretrain_steps, demo_share, demos_in_replay
        self.margin, self.margin_weight, self.margin_decay_steps = margin, margin_weight, margin_decay_steps
        self.auto_demos, self.priority_exponent = auto_demos, priority_exponent
        self.novelty_bonus, self.novelty_fraction = novelty_bonus, novelty_fraction
        self.action_masks, self.overlap, self.engine, self.pretrained = action_masks, overlap, engine, False

        self._learner, self._masks, self._exploration = Learner(), MaskTracker(), EpsilonGreedy()
        self._offline_start = 0  # `_n_updates` when `learn_offline` began
        self._continues_offline = True  # whether the next `learn_offline` continues from there or starts anew
        arguments = inspect.signature(DQN).bind_partial(*args).arguments | kwargs
        self._is_device_auto = arguments.get("device", "auto") == "auto"
        super().__init__(*args, **kwargs)

    @override
    def _setup_model(self) -> None:
        for space in self.observation_space, self.action_space:
            if isinstance(space, spaces.Discrete) and space.start != 0:
                raise ValueError(f"SB3's networks require Discrete spaces with start=0, got {space}; use a wrapper")
        space, n_steps = self.observation_space, self.n_steps
        if self._is_device_auto:
            arguments: Any = space, self.action_space, lambda _: 0.0
            self.device = select_device(lambda: self.policy_class(*arguments, **self.policy_kwargs), self.engine)
        is_dict = self.replay_buffer_class in (None, DictReplayBuffer) and isinstance(space, spaces.Dict)
        # SB3 rejects n_steps for a Dict space, and warns for a loaded model, whose buffer arguments include it.
        self.n_steps = 1 if is_dict or "n_steps" in self.replay_buffer_kwargs else n_steps
        super()._setup_model()
        self.n_steps, self._head = n_steps, DiscreteHead(self.action_space)  # type: ignore[arg-type]
        if self.replay_buffer and (buffer := extend_buffer(self.replay_buffer)) and is_dict:
            buffer.n_steps = n_steps
        self._learner.feature_count = spaces.flatdim(space) if space.is_np_flattenable else 1
        self._learner.scale_estimator.initial_checksum = compute_checksum(self.q_net)
        for network in self.q_net, self.q_net_target:
            for tensor, gain in compute_gains(network, self.observation_scale, self.value_scale).items():
                tensor.data.mul_(gain)
        self._get_learner().get_engine()

    @property
    def engine_name(self) -> str:
        """`compiled` or `torch`."""
        return self._get_learner().get_engine().name

    def release_threads(self) -> None:
        """Stop the thread that `overlap` uses, so that the process can fork. It restarts when it is next needed."""
        self._finish_updates()
        if self._learner.engine:
            self._learner.engine.release_threads()

    def state_dict(self) -> dict[str, Any]:
        """Return the training state other than the options, the networks, the replay buffer and SB3's attributes."""
        states = self._learner.state_dict(), self._masks.state_dict(), self._exploration.state_dict()
        values = _STATE_VERSION, self._deferred_updates, self._offline_start
        return dict(zip(_STATE_KEYS, (*values, *states), strict=True))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `state_dict`. An unknown version, an unknown key or a missing key is an error."""
        if state.get("version") != _STATE_VERSION:
            raise UserError(f"MarginDQN's state has version {state.get('version')}, expected {_STATE_VERSION}; upgrade")
        _, self._deferred_updates, self._offline_start, learner, masks, exploration = unpack_state(state, *_STATE_KEYS)
        self._learner.load_state_dict(learner)
        self._masks.load_state_dict(masks)
        self._exploration.load_state_dict(exploration)
        self._continues_offline = True  # resuming a finished offline run must not start another

    def load_legacy_state(self, attributes: Mapping[str, Any]) -> None:
        migrations.migrate_options(vars(self))
        self.load_state_dict(migrations.migrate_state(attributes, self.state_dict()))

    @override
    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *MarginDQN.not_in_checkpoints, *self.not_in_checkpoints]

    @override
    def save(self, *args: Any, **kwargs: Any) -> None:
        """As DQN's. The zip also holds the measured scales, as JSON."""
        offline_start = self._offline_start if self._continues_offline else None
        self._saved_state = {"scales": self._learner.scale_estimator.export_scales(), "offline_start": offline_start}
        try:
            super().save(*args, **kwargs)
        finally:
            del self._saved_state

    @classmethod
    @override
    def load(
        cls, path: Any, env: GymEnv | None = None, device: torch.device | str = "auto", *args: Any, **kwargs: Any
    ) -> Self:
        """As DQN's. With `device="auto"`, a model that the compiled engine supports stays on the CPU."""
        is_auto = device == "auto"
        model = super().load(path, env, "cpu" if is_auto else device, *args, _is_device_auto=is_auto, **kwargs)
        if (saved := vars(model).pop("_saved_state", None)) is None:
            migrations.migrate_options(vars(model))
        scales, offline_start = unpack_state(saved, "scales", "offline_start") if saved else (None, None)
        model._offline_start, model._continues_offline = offline_start or 0, offline_start is not None
        if scales:
            model._learner.scale_estimator.import_scales(scales)
            model._learner.discard_engine()
        return model

    @override
    def load_replay_buffer(self, *args: Any, **kwargs: Any) -> None:
        super().load_replay_buffer(*args, **kwargs)
        self._learner.invalidate_statistics()

    def set_demonstrations(self, episodes: Iterable[Demonstration]) -> None:
        """Set the episodes that `learn` pre-trains on and mixes into its batches. `save` does not store them."""
        space = self.observation_space
        demonstrations = store_demonstrations(episodes, space, self._head, self.env, with_masks=self.action_masks)
        # With auto_demos, targets have one step: a longer return would include the expert's later mistakes.
        demonstrations.buffer.n_steps = 1 if self.auto_demos else self.n_steps
        demonstrations.buffer.gamma, self._learner.demonstrations = self.gamma, demonstrations
        self._learner.demonstration_schedule.start_step = self.num_timesteps
        self._learner.invalidate_statistics()

    def set_loss_terms(self, terms: Mapping[str, tuple[float, LossTerm]]) -> None:
        """Add losses, as a mapping from the log name to (weight, term). `save` does not store them."""
        self._learner.loss_terms = LossTerms(terms) if terms else None

    def set_mirror(self, mirror: Mirror) -> None:
        """Replace half of each batch by its mirror image. `save` does not store this."""
        if self._vec_normalize_env is not None:
            raise ValueError("set_mirror requires raw observations, but the env has VecNormalize")
        self._learner.mirror = MirrorAugmentation(mirror, self.observation_space, self._head.output_count)

    def _require_demonstrations(self, method: str) -> Demonstrations:
        if self._learner.demonstrations is None:
            raise ValueError(f"call set_demonstrations before {method}")
        return self._learner.demonstrations

    def pretrain(self) -> None:
        """Train on the demonstrations alone, then copy the result to the target network. `learn` calls this."""
        demonstrations, normalizer = self._require_demonstrations("pretrain"), self._vec_normalize_env
        if normalizer is not None and normalizer.norm_obs and not isinstance(normalizer.obs_rms, dict):
            normalizer.obs_rms.update(demonstrations.buffer.observations[:, 0])
        (learner := self._get_learner()).update_statistics(1 - (remaining := self._current_progress_remaining))
        count = demonstrations.compute_pretraining_updates() if self.pretrain_steps is None else self.pretrain_steps
        if self.auto_demos:
            self._train_offline(self._n_updates, count)
            self._current_progress_remaining = remaining
        else:  # sync the target network after as many updates as in online training
            rollout_steps = self.train_freq.frequency * self.n_envs  # type: ignore[union-attr]
            updates_per_step = self.gradient_steps / rollout_steps if self.gradient_steps > 0 else 1
            sync_interval = max(round(max(self.target_update_interval, self.n_envs) * updates_per_step), 1)
            learner.pretrain(count, self.batch_size, sync_interval, self.tau)
        learner.get_engine().sync_target(1.0)
        self.pretrained, self._continues_offline = True, False

    def learn_offline(self, on_round: Callable[[float], None] | None = None) -> Self:
        """Train on the demonstrations alone, for `pretrain_steps` updates, or 15,000 if that is None.

        `on_round` gets the completed fraction before each 16 updates. After an interruption, the next call continues.
        """
        buffer, expert_actions, lacks_reward = self._require_demonstrations("learn_offline")
        buffer.n_steps, regularization = 1, 1.0
        self._get_learner().update_statistics(1 - self._current_progress_remaining)
        self._rebuild_engine()
        if not self._continues_offline:
            self._offline_start, self._continues_offline = self._n_updates, True
        if self.loss == "unbiased" and lacks_reward is None:  # a log of random actions must not be imitated
            regularization = measure_action_predictability(buffer, expert_actions, self._head.output_count)
            regularization *= min((_FULLY_REGULARIZED_SIZE / buffer.size()) ** 0.5, 1)  # the bias vanishes with data
        self._train_offline(self._offline_start, self.pretrain_steps or _OFFLINE_UPDATES, regularization, on_round)
        self.pretrained, self._continues_offline = True, False
        return self

    @override
    def learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Self:
        """As DQN's. With demonstrations, the first call pre-trains."""
        self._is_learning, self._continues_offline = True, False
        try:
            return super().learn(total_timesteps, *args, **kwargs)
        finally:
            self._is_learning = self._may_defer = False
            self.release_threads()

    @override
    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        result = super()._setup_learn(*args, **kwargs)
        if self._learner.demonstrations and self.pretrain_steps != 0 and not self.pretrained:
            self.pretrain()
        return result

    @override
    def predict(
        self,
        observation: Observations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """As DQN's, but only among the actions that `action_masks` allows."""
        if action_masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        masks = np.atleast_2d(action_masks).astype(bool)
        if not deterministic and np.random.rand() < self.exploration_rate:
            actions = np.array(list(map(self._head.sample_action, masks)))
        else:
            actions = select_greedy_actions(self._get_networks().compute_q_values(observation), masks)
        return actions if self.policy.is_vectorized_observation(observation) else actions.squeeze(0), state

    # Tells the host that this override computes the policy's own greedy action, so the model can be exported.
    predict.acts_as_its_policy = True  # type: ignore[attr-defined]
    _builtin_predict = predict  # `_sample_action` compares with this to detect a subclass's override
