"""SB3's training loop (collect a rollout, then train), with the updates delegated to a `Learner`."""

import logging
import operator
from collections.abc import Callable
from typing import Any, override

import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import GymEnv, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from .action_heads import DiscreteHead, MaskTracker, read_reset_masks
from .exploration import EpsilonGreedy
from .learner import Learner, LearnerConfig
from .networks import Networks
from .replay.buffer import Observations, TransitionBuffer, cut_n_step_returns, extend_buffer
from .stepping import select_step_function

log = logging.getLogger(__name__)

_NETWORK_ATTRIBUTES = *Networks._fields[:-1], "_vec_normalize_env"
_read_learner_inputs = operator.attrgetter(*LearnerConfig._fields, *_NETWORK_ATTRIBUTES, "replay_buffer")
_OFFLINE_UPDATES_PER_ITERATION = 16


class TrainingLoopDQN(DQN):
    """The base class of MarginDQN, which documents and sets the options.

    With `overlap`, `train` only adds to `_deferred_updates`. The next `collect_rollouts` starts those updates on
    another thread, steps the env meanwhile, and waits for them in `_finish_updates`.
    """

    loss: str
    exploration_decay: float | None
    action_masks: bool
    overlap: bool
    pretrained: bool
    _builtin_predict: Callable[..., object]
    _learner: Learner
    _head: DiscreteHead
    _masks: MaskTracker
    _exploration: EpsilonGreedy
    _step_masks: tuple[np.ndarray, np.ndarray] | None = None  # of the transitions that are about to be stored
    _deferred_updates = 0  # with `overlap`, these start with the next rollout
    _started_updates = 0  # not yet counted in `_n_updates`
    _may_defer = _is_learning = False
    _logged_engine = ""

    def _get_networks(self) -> Networks:
        return Networks(*(getattr(self, name) for name in _NETWORK_ATTRIBUTES))

    def _get_learner(self) -> Learner:
        """Return the learner, configured with the current attributes. A callback may have changed any of them."""
        learner, values = self._learner, _read_learner_inputs(self)
        if learner.configured_with != values:  # this runs on every step, so nothing is built unless a value changed
            learner.configure(
                LearnerConfig._make(values[: len(LearnerConfig._fields)]), self._get_networks(), values[-1]
            )
            learner.configured_with = values
        learner.step, learner.total_steps = self.num_timesteps, self._total_timesteps
        return learner

    @override
    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._masks.current = None

    def _log_engine(self) -> None:
        self._logged_engine = self._learner.engine_description
        log.info(message := f"MarginDQN engine: {self._logged_engine}")
        if self.verbose and hasattr(self, "_logger"):
            self.logger.info(message)

    def _rebuild_engine(self) -> None:
        self._learner.discard_engine()
        self._get_learner().get_engine()
        self._log_engine()

    @override
    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        last_observations, schedule = self._last_obs, self._learner.demonstration_schedule
        result = super()._setup_learn(*args, **kwargs)
        schedule.start_step = min(schedule.start_step, self.num_timesteps)
        self.policy.set_training_mode(False)
        self._rebuild_engine()
        self._start_collection(was_reset=self._last_obs is not last_observations)
        self._learner.check_buffer(has_masks=self._masks.current is not None)
        self._update_current_progress_remaining(self.num_timesteps, max(self._total_timesteps, 1))
        if self.exploration_decay is not None:
            self._update_exploration_rate()
        return result

    def _start_collection(self, was_reset: bool) -> None:
        """Read the env's first masks, and allocate the buffers' masks if any of them has some."""
        assert self.env is not None and self.replay_buffer is not None
        if was_reset:
            self._exploration.exploring_envs = None
            if self._should_cut_returns(self.replay_buffer):
                cut_n_step_returns(self.replay_buffer, list(range(self.n_envs)))
        if was_reset or self._masks.current is None or not (self.action_masks and self.num_timesteps):
            self._masks.current = read_reset_masks(self.env) if self.action_masks else None
            self.has_seen_masks = self._masks.current is not None  # `load_policy` reads this from the zip
        demonstrations = self._learner.demonstrations
        buffers = list(filter(None, (extend_buffer(self.replay_buffer), demonstrations and demonstrations.buffer)))
        if self._masks.current is not None or any(buffer.masks is not None for buffer in buffers):
            for buffer in buffers:
                buffer.allocate_masks(self._head.output_count)

    def _should_cut_returns(self, buffer: ReplayBuffer) -> bool:
        """Return whether n-step returns end before an exploratory action, which would bias the greedy value."""
        return self.loss == "unbiased" and getattr(buffer, "n_steps", 1) > 1 and buffer.handle_timeout_termination

    @override
    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout can overshoot, which would make a linear learning rate negative.
        self._current_progress_remaining = max(1 - num_timesteps / total_timesteps, 0.0)

    @override
    def _update_learning_rate(self, optimizers: Any) -> None:
        # SB3's version evaluates the schedule twice, and this runs before every update.
        self.logger.record("train/learning_rate", learning_rate := self.lr_schedule(self._current_progress_remaining))
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate

    def _update_exploration_rate(self) -> None:
        if self.exploration_decay is None:
            self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        else:
            decayed = self.exploration_initial_eps * self.exploration_decay**self._episode_num
            self.exploration_rate = max(decayed, self.exploration_final_eps)

    @override
    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self._get_learner().get_engine().sync_target(self.tau)
        self._update_exploration_rate()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    @override
    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        is_warming_up, masks = self.num_timesteps < learning_starts and not self.pretrained, self._masks.current
        if not is_warming_up and self.predict != self._builtin_predict:  # the user overrode `predict`
            options: dict[str, Any] = {} if masks is None else {"action_masks": masks}
            actions, _ = self.predict(self._last_obs, deterministic=False, **options)  # type: ignore[arg-type]
            return actions, actions
        if (exploring_envs := self._exploration.exploring_envs) is None:
            exploring_envs = self._exploration.sample_exploring_envs(n_envs, self.exploration_rate, is_warming_up)
        self._exploration.exploring_envs = None
        if len(exploring_envs) < n_envs:
            engine = self._learner.engine or self._get_learner().get_engine()
            actions = engine.select_greedy_actions(self._last_obs, masks)
        else:
            actions = np.empty(n_envs, np.int64)
        for env in exploring_envs:
            actions[env] = self._head.sample_action(None if masks is None else masks[env])
        return actions, actions

    @override
    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observations,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self._learner.register_transitions(replay_buffer)
        if isinstance(replay_buffer, TransitionBuffer) and replay_buffer.masks is not None:
            replay_buffer.set_masks(self._step_masks)
        if self._vec_normalize_env is not None or True in dones.tolist():
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        else:  # there is nothing to unnormalize or replace, so SB3's deep copy is not needed
            replay_buffer.add(self._last_obs, new_obs, buffer_action, reward, dones, infos)  # type: ignore[arg-type]
            self._last_original_obs, self._last_obs = self._last_obs, new_obs
        # Cutting a return flags the transition just stored, and a checkpoint never rewrites a stored transition.
        # So the envs that explore in the next step are sampled now, and `_sample_action` uses that choice.
        if self._should_cut_returns(replay_buffer):
            is_warming_up = self.num_timesteps < self.learning_starts and not self.pretrained
            exploring_envs = self._exploration.sample_exploring_envs(self.n_envs, self.exploration_rate, is_warming_up)
            cut_n_step_returns(replay_buffer, exploring_envs)

    @override
    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, *args: Any, **kwargs: Any) -> RolloutReturn:
        self._may_defer = False
        if self.policy.training:
            self.policy.set_training_mode(False)
        callback.on_rollout_start()
        count, self._deferred_updates = self._deferred_updates, 0
        if count and self.replay_buffer and self.replay_buffer.size():  # a callback may have emptied the buffer
            (learner := self._get_learner()).get_engine()
            learner.update_online(count, self.batch_size, overlap=True)
            self._started_updates = count
        try:
            rollout = self._run_rollout(env, callback, *args, **kwargs)
        finally:
            if self._started_updates:
                self._finish_updates()
        if rollout.continue_training:
            callback.on_rollout_end()
        # Only the updates that `learn` requests next can overlap, and only if another rollout follows.
        self._may_defer = self.overlap and self._is_learning and self.num_timesteps < self._total_timesteps
        return rollout

    def _run_rollout(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """Run the loop of SB3's `collect_rollouts`. Callbacks read these locals, so they keep SB3's names."""
        counts_steps, n_envs = train_freq.unit == TrainFrequencyUnit.STEP, env.num_envs
        if train_freq.frequency < 1 or (n_envs > 1 and not counts_steps):
            raise ValueError(f"train_freq must be at least 1, and in steps with several envs, got {train_freq}")
        step_env, continue_training = select_step_function(env), True
        num_collected_steps = num_collected_episodes = 0
        while (num_collected_steps if counts_steps else num_collected_episodes) < train_freq.frequency:
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, n_envs)
            new_obs, rewards, dones, infos = step_env(env, actions)
            self._step_masks = None if self._masks.current is None else self._masks.advance(env, dones, infos)
            self.num_timesteps += n_envs
            num_collected_steps += 1
            callback.update_locals(locals())
            if not callback.on_step():
                return RolloutReturn(num_collected_steps * n_envs, num_collected_episodes, continue_training=False)

            self._update_info_buffer(infos, dones)
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for idx, done in enumerate(dones.tolist()):  # noqa: B007
                if done:
                    num_collected_episodes += 1
                    self._episode_num += 1
                    if self.exploration_decay is not None:
                        self._update_exploration_rate()
                    if log_interval is not None and self._episode_num % log_interval == 0:
                        self.dump_logs()
        return RolloutReturn(num_collected_steps * n_envs, num_collected_episodes, continue_training)

    @override
    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if self._started_updates:
            self._finish_updates()
        self._update_learning_rate(self.policy.optimizer)
        if not (learner := self._get_learner()).update_statistics(1 - self._current_progress_remaining):
            return
        engine, may_defer, self._may_defer = learner.get_engine(), self._may_defer, False
        if self._is_learning and learner.engine_description != self._logged_engine:
            self._log_engine()
        if may_defer and engine.supports_overlap and batch_size == self.batch_size:
            self._deferred_updates += gradient_steps
        elif gradient_steps > 0:
            learner.update_online(gradient_steps, batch_size)
            self._finish_updates(gradient_steps)

    def _train_offline(
        self, start: int, total: int, regularization: float = 1.0, on_round: Callable[[float], None] | None = None
    ) -> None:
        """Train on the demonstrations until `_n_updates` is `start + total`. `on_round` gets the fraction done."""
        if not hasattr(self, "_logger"):
            self._logger = Logger(None, [])  # `set_logger` would prevent a later `learn` from creating its own
        while (completed := self._n_updates - start) < total:
            if on_round:
                on_round(completed / total)
            self._current_progress_remaining = 1 - completed / total
            self._update_learning_rate(self.policy.optimizer)
            count = min(_OFFLINE_UPDATES_PER_ITERATION, total - completed)
            self._get_learner().update_offline(count, self.batch_size, regularization)
            self._finish_updates(count)

    def _finish_updates(self, count: int = 0) -> None:
        """Wait for overlapped updates. Count and log them, and the `count` synchronous ones."""
        count, self._started_updates = count + self._started_updates, 0
        if not count:
            return
        losses, record = self._learner.collect_losses(), self.logger.record
        self._n_updates += count
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        record("train/loss", sum(losses.values()))
        if self._learner.demonstrations or self._learner.loss_terms or self._masks.current is not None:
            for name, mean in losses.items():
                record(f"train/{name}", mean)
