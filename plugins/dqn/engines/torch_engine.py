"""The engine for any policy, optimizer or device. It backpropagates with torch's autograd."""

import math
from collections.abc import Callable

import numpy as np
import torch
from stable_baselines3.common.utils import obs_as_tensor, polyak_update
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_lander import Declined, describe_network

from ..action_heads import select_greedy_actions
from ..losses import Losses, TransitionBatch, compute_losses_and_gradient
from ..networks import Networks, compute_gains, get_last_layer
from ..normalization import Scales, apply_standardized_step, standardize_gradient
from ..replay.buffer import Observations, map_observations
from ..replay.sampling import Batches
from .protocol import UpdateRequest

type Parameters = list[torch.nn.Parameter]
_IMAGE_AXES = 5  # batch_count, batch_size, channels, height and width


def _move_channels_last(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.stack(np.unstack(array, axis=2), -1), -1, 2) if array.ndim == _IMAGE_AXES else array


def _convert_to_channels_last(batches: Batches, policy: DQNPolicy) -> Batches:
    """Return the images in channels-last memory format, except for a custom network, in which a `view` would fail."""
    parts = batches.observations.values() if isinstance(batches.observations, dict) else [batches.observations]
    if policy.device.type != "cpu" or all(part.ndim != _IMAGE_AXES for part in parts):
        return batches
    try:
        describe_network(policy)
    except Declined:
        return batches
    return Batches(*(map_observations(_move_channels_last, item) for item in batches[:2]), *batches[2:])  # type: ignore[call-arg]


def _can_fuse(optimizer: torch.optim.Optimizer) -> bool:
    if type(optimizer) is not torch.optim.Adam or len(optimizer.param_groups) != 1:
        return False
    group = optimizer.param_groups[0]
    if group["fused"] is not None or group["foreach"] is not None or group["differentiable"] or group["capturable"]:
        return False
    return all(
        item.is_cpu and item.dtype == torch.float32 and not item.is_sparse and item.is_contiguous()
        for tensor in group["params"]
        if tensor.grad is not None
        for item in (tensor, tensor.grad, *optimizer.state.get(tensor, {}).values())
    )


def _step_fused(optimizer: torch.optim.Optimizer) -> None:
    """Call `optimizer.step()`, fused if it is Adam. The setting is reset, because `save` would store it."""
    if not _can_fuse(optimizer):
        optimizer.step()
        return
    optimizer.param_groups[0]["fused"] = True
    try:
        optimizer.step()
    finally:
        optimizer.param_groups[0]["fused"] = None


class TorchEngine:
    name, supports_overlap = "torch", False

    def __init__(self, networks: Networks, scales: Scales, observation_scale: float, value_scale: float) -> None:
        self._networks, self._scales, self._gain_factors = networks, scales, (observation_scale, value_scale)

    def is_current(self) -> bool:
        return True

    def release_threads(self) -> None:
        pass

    def select_greedy_actions(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        if masks is not None:
            return select_greedy_actions(self._networks.compute_q_values(observations), masks)
        return self._networks.policy.predict(observations, deterministic=False)[0]  # as DQN calls it in training

    def sync_target(self, tau: float) -> None:
        networks = self._networks
        polyak_update(networks.q_net.parameters(), networks.q_net_target.parameters(), tau)
        polyak_update(networks.batch_norm_stats, networks.batch_norm_stats_target, 1.0)

    def start_update(self, request: UpdateRequest, overlap: bool) -> Callable[[], Losses]:
        (policy := self._networks.policy).set_training_mode(True)
        parameters, gains = list(policy.parameters()), compute_gains(self._networks.q_net, *self._gain_factors)
        request = request._replace(batches=_convert_to_channels_last(request.batches, policy))
        count, td_total, margin_total = len(request.batches.indices), 0.0, 0.0
        for index in range(count):
            td_loss, margin_loss = self._backpropagate(request, index)
            td_total, margin_total = td_total + td_loss, margin_total + margin_loss
            if math.isfinite(td_loss):
                self._step_optimizer(parameters, gains, request.max_grad_norm)
        policy.set_training_mode(False)
        return lambda: (td_total / count, margin_total / count)

    def _backpropagate(self, request: UpdateRequest, index: int) -> Losses:
        (policy, q_net, q_net_target, *_), (batches, config, _, loss_terms) = self._networks, request
        inputs = (map_observations(lambda array: array[index], stacked) for stacked in batches[:2])
        observations, next_observations = (obs_as_tensor(arrays, policy.device) for arrays in inputs)
        with torch.no_grad():
            next_q_target = q_net_target(next_observations)
            next_q_online = q_net(next_observations) if config.double_q else next_q_target
        q = q_net(observations)

        shape = batches.indices.shape[1], int(policy.action_space.n)  # type: ignore[attr-defined]
        tensors = (tensor.detach().float().cpu().contiguous() for tensor in (q, next_q_target, next_q_online))
        q_array, target_array, online_array = (tensor.numpy().reshape(shape) for tensor in tensors)
        gradient, batch = np.empty(shape, np.float32), TransitionBatch(*(array[index] for array in batches.transitions))
        losses = compute_losses_and_gradient(q_array, target_array, online_array, batch, config, gradient)
        if loss_terms and math.isfinite(sum(losses)):
            loss_terms.add_gradients(q_array, batches.transitions, index, config.value_scale, gradient)
        if not math.isfinite(sum(losses) + gradient.sum()):
            return math.nan, math.nan
        policy.optimizer.zero_grad()
        q.backward(torch.from_numpy(gradient).to(q))
        return losses

    def _step_optimizer(self, parameters: Parameters, gains: dict[torch.Tensor, float], max_grad_norm: float) -> None:
        first_layer = self._normalize_gradients(parameters)
        torch.nn.utils.clip_grad_norm_(parameters, max_grad_norm)
        raw_layer = [tensor.detach().cpu().clone() for tensor in first_layer]
        for tensor in first_layer:
            tensor.data.zero_()  # so that it holds only the optimizer's step afterwards
        previous_values = [tensor.detach().clone() for tensor in gains]
        _step_fused(self._networks.policy.optimizer)
        for (amplified, gain), previous in zip(gains.items(), previous_values, strict=True):
            amplified.data.lerp_(previous, 1 - gain)
        if first_layer:
            weight, bias, weight_step, bias_step = (tensor.detach().cpu().numpy() for tensor in raw_layer + first_layer)
            apply_standardized_step(weight, bias, weight_step, bias_step, self._scales)
            for tensor, updated in zip(first_layer, raw_layer, strict=True):
                tensor.data.copy_(updated)

    def _normalize_gradients(self, parameters: Parameters) -> Parameters:
        """Convert the gradients to those of the normalized network. Return the first layer if it is standardized."""
        if (value_scale := self._scales.value) != 1:
            last_layer = set(get_last_layer(self._networks.q_net))
            for tensor in parameters:
                if tensor.grad is not None and tensor not in last_layer:
                    tensor.grad.div_(value_scale)
        gradients = [tensor.grad for tensor in parameters[:2] if tensor.grad is not None]
        if not len(self._scales.mean) or len(gradients) < 2:
            return []
        weight_gradient, bias_gradient = (gradient.cpu() for gradient in gradients)
        standardize_gradient(weight_gradient.numpy(), bias_gradient.numpy(), self._scales)
        gradients[0].copy_(weight_gradient)
        return parameters[:2]
