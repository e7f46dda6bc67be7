"""Moves a torch MLP and its Adam state into the kernels' memory, so that torch and the kernels share the values."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch

from sb3_lander import Declined, feature_encoder

from ...losses import Losses
from ...networks import Networks, compute_gains
from ...normalization import Scales
from ...replay.buffer import Observations, flatten_batch_axes
from ...replay.sampling import Batches
from ..protocol import UpdateRequest
from . import activations, kernels, layout
from .compatibility import ChangeDetector, check_compilable


class CompiledEngine:
    name, supports_overlap = "compiled", True

    def __init__(self, networks: Networks, scales: Scales, observation_scale: float, value_scale: float) -> None:
        """Raise `Declined` for networks that the kernels do not support."""
        description = check_compilable(policy := networks.policy)
        if networks.q_net is not policy.q_net or networks.q_net_target is not policy.q_net_target:
            raise Declined("the model's networks are not its policy's")
        online, target = list(policy.q_net.parameters()), list(policy.q_net_target.parameters())
        gains, self._space = compute_gains(policy.q_net, observation_scale, value_scale), policy.observation_space
        self._feature_count, self._encode = description.layers[0].weight.shape[1], feature_encoder(description)
        is_vector = description.observation_space["type"] in ("Box", "MultiBinary")
        self._needs_encoding = not is_vector or description.inputs[0].scaled
        sizes = [self._feature_count, *(len(layer.bias) for layer in description.layers)]
        activation = activations.NAMES.index(description.activation)
        self._network = network = layout.allocate_network(
            sizes, activation, [gains.get(tensor, 1.0) for tensor in online]
        )
        self._slots = list(network.parameters[:, : network.layers[-1]["end"]])
        self._update_workspace = self._action_workspace = layout.allocate_workspace(network, 0)
        self._executor: ThreadPoolExecutor | None = None

        for slot, tensors in (layout.ONLINE, online), (layout.TARGET, target):
            for tensor, view in zip(tensors, layout.get_tensor_views(network, slot), strict=True):
                tensor.data = torch.from_numpy(view).copy_(tensor.data)
        for tensor, view in zip(online, layout.get_tensor_views(network, layout.GRADIENT), strict=True):
            tensor.grad = torch.from_numpy(view).copy_(torch.as_tensor(0.0) if tensor.grad is None else tensor.grad)
        for key, views in {
            "step": [network.adam_steps[index, ...] for index in range(len(online))],
            "exp_avg": layout.get_tensor_views(network, layout.FIRST_MOMENT),
            "exp_avg_sq": layout.get_tensor_views(network, layout.SECOND_MOMENT),
        }.items():
            for tensor, view in zip(online, views, strict=True):
                state = policy.optimizer.state[tensor]
                state[key] = torch.from_numpy(view).copy_(torch.as_tensor(state.get(key, 0.0)))
        self._scales, self._optimizer, self._change_detector = scales, policy.optimizer, ChangeDetector(policy)

    def is_current(self) -> bool:
        return self._change_detector.is_unchanged()

    def release_threads(self) -> None:
        if self._executor:
            self._executor.shutdown()
            self._executor = None

    def _encode_inputs(self, observations: Observations, *shape: int) -> np.ndarray:
        """Return the first layer's inputs. The reshape rejects observations of the wrong size."""
        if self._needs_encoding:
            observations = self._encode(flatten_batch_axes(observations, self._space))
        return np.ascontiguousarray(observations, np.float32).reshape(*shape, self._feature_count)

    def select_greedy_actions(self, observations: Observations, masks: np.ndarray | None) -> np.ndarray:
        count = len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
        if self._action_workspace.q.shape[1] != count:
            self._action_workspace = layout.allocate_workspace(self._network, count)
            self._empty_masks = np.zeros((count, 0), bool)
        actions, inputs = np.empty(count, np.int64), self._encode_inputs(observations, count)
        masks = self._empty_masks if masks is None else masks
        kernels.select_greedy_actions(self._network, self._action_workspace, inputs, masks, actions)
        return actions

    def sync_target(self, tau: float) -> None:
        if tau == 1:
            self._slots[layout.TARGET][:] = self._slots[layout.ONLINE]
        else:
            kernels.apply_polyak_update(self._slots[layout.ONLINE], self._slots[layout.TARGET], float(tau))

    def start_update(self, request: UpdateRequest, overlap: bool) -> Callable[[], Losses]:
        if not overlap:
            return self._prepare_update(layout.ONLINE, request)
        for slot in layout.ONLINE, layout.TARGET:  # update copies: the rollout reads the first and writes the second
            self._slots[layout.BACKGROUND + slot][:] = self._slots[slot]
        get_losses = self._prepare_update(layout.BACKGROUND, request)
        # With one core, or with loss terms that need the GIL, the same work runs at the end of the rollout.
        if numba.config.NUMBA_NUM_THREADS > 1 and not request.loss_terms:
            get_losses = self._run_in_thread(get_losses)

        def finish_update() -> Losses:
            losses = get_losses()
            self._slots[layout.ONLINE][:] = self._slots[layout.BACKGROUND]
            return losses

        return finish_update

    def _prepare_update(self, slot: int, request: UpdateRequest) -> Callable[[], Losses]:
        """Return a function that runs the kernel. Everything that needs the GIL happens beforehand."""
        batches, config, max_grad_norm, loss_terms = request
        inputs, next_inputs, transitions, indices = batches
        count, batch_size = shape = indices.shape
        if self._update_workspace.q.shape[1] != batch_size:
            self._update_workspace = layout.allocate_workspace(self._network, batch_size)
        is_flat = not self._needs_encoding and inputs.ndim == next_inputs.ndim == 3
        if not (is_flat and inputs.dtype == next_inputs.dtype == np.float32):
            inputs, next_inputs = self._encode_inputs(inputs, *shape), self._encode_inputs(next_inputs, *shape)
            batches = Batches(inputs, next_inputs, transitions, indices)
        group, workspace = self._optimizer.param_groups[0], self._update_workspace
        adam = kernels.AdamConfig(*map(float, (group["lr"], *group["betas"], group["eps"], max_grad_norm)))
        arguments = self._network, slot, workspace, batches, (config, adam, self._scales)

        def run_update() -> Losses:
            td_loss, margin_loss = kernels.update_network(*arguments, 0, 1 if loss_terms else 2 * count)
            for index in range(count) if loss_terms else ():
                if loss_terms and math.isfinite(td_loss):
                    loss_terms.add_gradients(workspace.q[0], transitions, index, config.value_scale, workspace.q[3])
                    losses = kernels.update_network(*arguments, 2 * index + 1, min(2 * index + 3, 2 * count))
                    td_loss, margin_loss = td_loss + losses[0], margin_loss + losses[1]
            return td_loss / count, margin_loss / count

        return run_update

    def _run_in_thread(self, function: Callable[[], Losses]) -> Callable[[], Losses]:
        def signal_and_run() -> Losses:
            started.release()
            return function()

        (started := threading.Lock()).acquire()
        self._executor = self._executor or ThreadPoolExecutor(1, "margin-dqn")
        future = self._executor.submit(signal_and_run)
        started.acquire()  # yields the GIL now; otherwise the thread would wait 5 ms for it
        return future.result
