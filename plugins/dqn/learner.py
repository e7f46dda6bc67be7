"""The update loop that pre-training, offline and online training share: sample batches, then call the engine."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, override

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_lander import Declined, unpack_state

from .demonstrations import Demonstrations, DemonstrationSchedule
from .engines.compiled.engine import CompiledEngine
from .engines.protocol import Engine, UpdateRequest
from .engines.torch_engine import TorchEngine
from .exploration import NoveltyBonus
from .loss_terms import LossTerms
from .losses import LossConfig, Losses
from .networks import Networks
from .normalization import ScaleEstimator
from .replay.buffer import extend_buffer
from .replay.mirroring import MirrorAugmentation
from .replay.priorities import Priorities
from .replay.sampling import Batches, Sampler, concatenate_batches

_MAX_FEATURES_PER_REQUEST = 1 << 18  # bounds the memory of the batches that are sampled at once
# Offline, a wide margin with a low weight suppresses actions that the log lacks, but yields to the TD loss.
_OFFLINE_MARGIN_FACTOR, _OFFLINE_MARGIN_WEIGHT = 5.0, 0.03
_UNBIASED_OFFLINE_MARGIN_WEIGHT = 0.12  # the squared loss has larger gradients than Huber's
_OFFLINE_TAU, _OFFLINE_WEIGHT_DECAY = 0.01, 0.35  # per update
_COMPONENTS = ("scale_estimator", "priorities", "novelty", "demonstration_schedule")


class LearnerConfig(NamedTuple):
    """The current values of MarginDQN's attributes of the same names."""

    loss: str
    caution: float
    double_q: bool
    value_bounds: tuple[float, float] | None
    advantage_learning: float
    observation_scale: float
    value_scale: float
    demo_share: float
    demos_in_replay: bool
    margin: float
    margin_weight: float
    margin_decay_steps: int | None
    auto_demos: bool
    auto_scale: bool
    priority_exponent: float
    novelty_bonus: float
    novelty_fraction: float
    engine: str
    gamma: float
    max_grad_norm: float
    buffer_size: int
    learning_starts: int


class Learner:
    """Samples batches, builds the `LossConfig`, and has the engine apply the updates. It never sees the model.

    Call `configure` before any other method that trains or acts.
    """

    def __init__(self) -> None:
        self.scale_estimator, self.priorities, self.novelty = ScaleEstimator(), Priorities(), NoveltyBonus()
        self.demonstration_schedule, self.transition_count = DemonstrationSchedule(), 0
        self.demonstrations: Demonstrations | None = None
        self.loss_terms: LossTerms | None = None
        self.mirror: MirrorAugmentation | None = None
        self.engine: Engine | None = None
        self.engine_description, self.feature_count = "", 1
        self.configured_with: tuple[object, ...] = ()  # the caller's raw values, with which it detects changes
        self.step = self.total_steps = 0  # env steps, which the caller keeps current
        # The update in progress: a function that waits for its losses, its batches, and its demonstration count.
        self._pending: tuple[Callable[[], Losses], Batches, int] | None = None
        self._losses: list[Losses] = []

    def configure(self, config: LearnerConfig, networks: Networks, buffer: ReplayBuffer) -> None:
        if self.engine and not all(map(operator.is_, networks, self._networks, strict=True)):
            self.discard_engine()
        self._networks: Networks = networks
        self._loss_config_key: object = None
        self._config, self._buffer = config, buffer
        self._samplers = [Sampler(config.gamma, networks.normalizer) for _ in range(2)]  # demonstrations, replay

    @override
    def __getstate__(self) -> dict[str, Any]:
        # An engine and a sampler hold views of their own memory, so a copy builds new ones.
        return vars(self) | {"engine": None, "_pending": None, "_loss_config_key": None, "configured_with": ()}

    def state_dict(self) -> dict[str, Any]:
        states = {name: getattr(self, name).state_dict() for name in _COMPONENTS}
        return states | {"transition_count": self.transition_count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.transition_count, *states = unpack_state(state, "transition_count", *_COMPONENTS)
        for name, component_state in zip(_COMPONENTS, states, strict=True):
            getattr(self, name).load_state_dict(component_state)
        self.discard_engine()

    @property
    def value_scale(self) -> float:
        return self._config.value_scale * self.scale_estimator.scales.value

    def get_engine(self) -> Engine:
        """Return the compiled engine if it supports the networks as they are now, and otherwise the torch engine."""
        if self.engine and self.engine.is_current():
            return self.engine
        self._complete_request()
        self.discard_engine()
        arguments = self._networks, self.scale_estimator.scales, self._config.observation_scale, self.value_scale
        try:
            if self._config.engine == "torch":
                raise Declined("engine='torch' was requested")
            self.engine, self.engine_description = CompiledEngine(*arguments), "compiled"
        except Declined as reason:
            if self._config.engine == "compiled":
                raise ValueError(f"the compiled engine cannot be used, because {reason}") from None
            self.engine, self.engine_description = TorchEngine(*arguments), f"torch, because {reason}"
        return self.engine

    def discard_engine(self) -> None:
        if self.engine:
            self.engine.release_threads()
        self.engine = None

    def check_buffer(self, *, has_masks: bool) -> None:
        buffer, config = extend_buffer(self._buffer), self._config
        needs_direct_sampling = has_masks or config.priority_exponent or config.novelty_bonus
        if needs_direct_sampling and not (buffer and buffer.supports_direct_sampling(self._networks.normalizer)):
            raise ValueError(
                "action_masks, priority_exponent and novelty_bonus require one of SB3's own replay buffers "
                f"without optimize_memory_usage, got {type(self._buffer).__name__}"
            )

    def register_transitions(self, buffer: ReplayBuffer) -> None:
        """Call this before `buffer.add`."""
        self.transition_count += buffer.n_envs
        if len(levels := self.priorities.levels):
            levels[buffer.pos * buffer.n_envs : (buffer.pos + 1) * buffer.n_envs] = 0  # new: the highest priority

    def invalidate_statistics(self) -> None:
        """Call this when the demonstrations or the replay buffer were replaced."""
        self.scale_estimator.is_stale = self.scale_estimator.measured_count > 0
        self.demonstration_schedule = DemonstrationSchedule(self.demonstration_schedule.start_step)
        self.novelty = NoveltyBonus()
        self.priorities.resize(0)

    def update_statistics(self, progress: float) -> bool:
        """Update the scales, the expert comparison and the bonus, at the fraction `progress` of training.

        Return False if `auto_scale` is still waiting for `learning_starts` transitions, as it is after `load`.
        """
        config, buffer, demonstrations, count = self._config, self._buffer, self.demonstrations, self.transition_count
        if not (config.auto_scale or config.auto_demos or config.priority_exponent or config.novelty_bonus):
            return True
        estimator, schedule = self.scale_estimator, self.demonstration_schedule
        if config.auto_scale:
            if not (demonstrations or buffer.full or buffer.pos * buffer.n_envs >= config.learning_starts):
                return False
            buffers = ([buffer] if buffer.size() else []) + ([demonstrations.buffer] if demonstrations else [])
            if estimator.update(buffers, count, self._networks, config.gamma, config.loss == "unbiased"):
                self.discard_engine()
        if config.auto_demos and demonstrations and demonstrations.lacks_reward is None and self.compute_margin_scale():
            schedule.compare_returns(count, buffer, demonstrations.buffer, config.gamma)
        self.priorities.resize(buffer.buffer_size * buffer.n_envs if config.priority_exponent else 0)
        is_exploring = buffer.size() > 0 and (demonstrations is None or schedule.has_matched_expert)
        weight = config.novelty_bonus * max(1 - progress / config.novelty_fraction, 0) * self.value_scale * is_exploring
        self.novelty.update(weight, count, buffer, self._networks, estimator.scales)
        return True

    def compute_margin_scale(self) -> float:
        """Return the factor on `margin_weight`, which decays from 1 to 0."""
        config, schedule, steps = self._config, self.demonstration_schedule, self._config.margin_decay_steps
        if steps is None and config.auto_demos and self.demonstrations:
            if schedule.has_matched_expert:
                return 0
            steps = self.demonstrations.compute_margin_decay_steps(self.total_steps - schedule.start_step)
        return max(1 - (self.step - schedule.start_step) / steps, 0) if steps else 1

    def count_demonstrations(self, batch_size: int) -> int:
        """Return the number of demonstration transitions in an online batch."""
        config, online_count = self._config, self.transition_count
        if self.demonstrations is None or not (config.demo_share or config.demos_in_replay):
            return 0
        fraction, size = config.demo_share, self.demonstrations.buffer.size()
        if not fraction:  # they count as the oldest transitions of the replay buffer, which are overwritten first
            remaining = min(size, config.buffer_size - online_count)
            return round(batch_size * remaining / (remaining + online_count)) if remaining > 0 else 0
        if config.auto_demos:  # decay to the fraction that they would have in the replay buffer
            fraction = min(fraction, max(fraction * self.compute_margin_scale(), size / (size + online_count)))
        return max(round(fraction * batch_size), 1)

    def update_online(self, count: int, batch_size: int, *, overlap: bool = False) -> None:
        """Train on the replay buffer and the demonstrations. Call `get_engine` first."""
        margin_scale = self.compute_margin_scale() if self._config.demo_share else 0.0
        if (key := (margin_scale, self.engine)) != self._loss_config_key:  # new scales always bring a new engine
            self._loss_config, self._loss_config_key = self._build_loss_config(margin_scale), key
        demo_count = self.count_demonstrations(batch_size) if self.demonstrations else 0
        self._update(self._loss_config, count, batch_size, demo_count, overlap)

    def update_offline(self, count: int, batch_size: int, regularization: float) -> None:
        """Train on demonstrations only. `regularization`, from 0 to 1, scales the margin loss and the weight decay."""
        weight = _UNBIASED_OFFLINE_MARGIN_WEIGHT if self._config.loss == "unbiased" else _OFFLINE_MARGIN_WEIGHT
        engine, config = self.get_engine(), self._build_loss_config(weight * regularization, _OFFLINE_MARGIN_FACTOR)
        self._update(config, count, batch_size, batch_size, overlap=False)
        # AdamW's decay. It skips the first layer, whose magnitude depends on the units of the observations.
        learning_rate = self._networks.policy.optimizer.param_groups[0]["lr"]
        for matrix in [tensor for tensor in self._networks.q_net.parameters() if tensor.ndim > 1][1:]:
            if matrix.requires_grad:
                matrix.data.mul_(1 - _OFFLINE_WEIGHT_DECAY * (count * regularization) * learning_rate)
        engine.sync_target(1 - (1 - _OFFLINE_TAU) ** count)

    def pretrain(self, count: int, batch_size: int, sync_interval: int, tau: float) -> None:
        """Train on demonstrations only, with the online margin, and a target sync every `sync_interval` updates."""
        engine, loss_config = self.get_engine(), self._build_loss_config(self.compute_margin_scale())
        for start in range(0, count, sync_interval):
            self._update(loss_config, min(sync_interval, count - start), batch_size, batch_size, overlap=False)
            engine.sync_target(tau)
        self._losses.clear()

    def _build_loss_config(self, weight_factor: float, margin_factor: float = 1.0) -> LossConfig:
        config, scales = self._config, self.scale_estimator.scales
        lowest, highest = config.value_bounds or (scales.lowest, scales.highest)
        return LossConfig(
            squared=config.loss != "huber",
            value_scale=float(self.value_scale),
            double_q=config.double_q,
            lowest_value=float(lowest),
            highest_value=float(highest),
            advantage_learning=float(config.advantage_learning),
            margin=float(config.margin * scales.value * margin_factor),
            margin_weight=float(config.margin_weight * weight_factor),
            caution=float(config.caution),
            invalid_action_margin=self.scale_estimator.are_masks_predictable,
        )

    def _update(self, loss_config: LossConfig, count: int, batch_size: int, demo_count: int, overlap: bool) -> None:
        """Take `count` gradient steps. With `overlap`, the last request stays pending until `collect_losses`."""
        assert self.engine
        max_count = max(_MAX_FEATURES_PER_REQUEST // (batch_size * self.feature_count), 1)
        for start in range(0, count, max_count):
            batches = self._sample_batches(min(max_count, count - start), demo_count, batch_size - demo_count)
            request = UpdateRequest(batches, loss_config, self._config.max_grad_norm, self.loss_terms)
            stays_pending = overlap and self.engine.supports_overlap and start + max_count >= count
            self._pending = self.engine.start_update(request, stays_pending), batches, demo_count
            if not stays_pending:
                self._complete_request()

    def _sample_batches(self, count: int, demo_count: int, replay_count: int) -> Batches:
        (demo_sampler, replay_sampler), parts = self._samplers, []
        if demo_count and self.demonstrations:
            parts.append(self.demonstrations.sample(demo_sampler, (count, demo_count)))
        if replay_count:
            weights = self.priorities.levels, self.novelty.bonuses, self.novelty.weight
            parts.append(replay_sampler.sample(self._buffer, (count, replay_count), weights))
        batches = concatenate_batches(*parts) if len(parts) == 2 else parts[0]
        if self.mirror:
            self.mirror.apply(batches)
        return batches

    def _complete_request(self) -> None:
        """Wait for the pending update, check that its loss is finite, and update the priorities."""
        if self._pending:
            (get_losses, batches, demo_count), self._pending = self._pending, None
            if not math.isfinite(sum(losses := get_losses())):
                raise FloatingPointError(
                    f"the loss or its gradient is not finite at step {self.step:,}: "
                    "lower learning_rate, or set value_bounds"
                )
            self._losses.append(losses)
            if (exponent := self._config.priority_exponent) and demo_count < batches.indices.shape[1]:
                self.priorities.update(batches.indices, batches.transitions.td_errors, demo_count, exponent)

    def collect_losses(self) -> dict[str, float]:
        """Wait for a pending update, and return the mean losses since the last call, by their log names."""
        self._complete_request()
        losses, self._losses = self._losses, []
        td_loss, margin_loss = losses[0] if len(losses) == 1 else np.mean(losses, 0).tolist()
        term_losses = self.loss_terms.pop_means() if self.loss_terms else {}
        return term_losses | {"td_loss": td_loss, "margin_loss": margin_loss}
