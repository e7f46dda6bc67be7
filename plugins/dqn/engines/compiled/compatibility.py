"""Checks that the kernels compute what torch would for a policy, and detects later changes to the policy."""

import contextlib
import operator
from collections.abc import Callable, Collection, Mapping
from itertools import chain, pairwise
from typing import Any

import torch
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import get_device
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn
from torch.optim import optimizer as optimizers

from sb3_lander import Declined, Network, describe_network

_ADAM_VARIANTS = operator.itemgetter("weight_decay", "amsgrad", "maximize", "differentiable")
_WITHOUT_SETTINGS = (nn.Linear, nn.Sequential, nn.Flatten, nn.ReLU, nn.Tanh, FlattenExtractor)
_TENSOR_PROPERTIES = operator.attrgetter("requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


def _list_hook_tables(policy: DQNPolicy) -> list[dict[int, object]]:
    owners = (*policy.modules(), policy.optimizer, nn.modules.module, optimizers)
    return [
        table
        for owner in owners
        for name, table in vars(owner).items()
        if name.endswith("_hooks") and isinstance(table, dict) and "state_dict" not in name
    ]


def check_compilable(policy: DQNPolicy) -> Network:
    """Return the network's description. Raise `Declined` if the kernels do not support it or its optimizer."""
    optimizer = policy.optimizer
    if policy.device.type != "cpu":
        raise Declined(f"the device is {policy.device}")
    network, online = describe_network(policy), list(policy.q_net.parameters())
    if repr(policy.q_net) != repr(policy.q_net_target):
        raise Declined("the target network has another shape")
    if any(part.cnn for part in network.inputs):
        raise Declined("it has convolutions")
    tensors = list(policy.parameters())
    spans = sorted((tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes) for tensor in tensors)
    if len(tensors) != 4 * len(network.layers) or any(a[1] > b[0] for a, b in pairwise(spans)):
        raise Declined("some weights are shared, or are not part of the layers")
    if not all(tensor.is_contiguous() for tensor in tensors):
        raise Declined("some weights are not contiguous")
    if not all(tensor.requires_grad for tensor in online):
        raise Declined("some weights are frozen")
    if any(_list_hook_tables(policy)) or any(any(_TENSOR_PROPERTIES(tensor)[1:]) for tensor in online):
        raise Declined("a module, a weight or the optimizer has a hook")
    group, *other_groups = optimizer.param_groups
    is_adam = type(optimizer) is torch.optim.Adam and not vars(optimizer).keys() & {"step", "zero_grad"}
    if not is_adam or other_groups or any(_ADAM_VARIANTS(group)):
        raise Declined("the optimizer is not plain Adam")
    if sorted(map(id, group["params"])) != sorted(map(id, online)):
        raise Declined("the optimizer does not hold exactly the network's weights")
    return network


def select_device(build_policy: Callable[[], Any], engine: str) -> torch.device:
    """Resolve `device="auto"`: the CPU if the compiled engine supports the policy, and otherwise SB3's choice."""
    if (device := get_device("auto")).type != "cpu" and engine != "torch":
        with contextlib.suppress(Declined):
            check_compilable(build_policy())
            return torch.device("cpu")
    return device


class ChangeDetector:
    """Detects a change to what `check_compilable` checked, or to a tensor's address. It runs before each update."""

    def __init__(self, policy: DQNPolicy) -> None:
        optimizer, modules = policy.optimizer, list(policy.modules())
        self._group = group = optimizer.param_groups[0]
        self._online, self._tensors = list(policy.q_net.parameters()), list(policy.parameters())
        tensor_hooks = (table for tensor in self._online for table in _TENSOR_PROPERTIES(tensor)[1:])
        self._hooks = _list_hook_tables(policy) + [table for table in tensor_hooks if table is not None]
        self._dicts: list[Mapping[Any, object]] = [vars(optimizer), optimizer.state]
        self._dicts += [vars(module) for module in modules if type(module) not in _WITHOUT_SETTINGS]
        self._dicts += [module._modules for module in modules if module._modules]
        self._containers: list[Collection[object]] = [optimizer.param_groups, group["params"]]
        self._containers += [module._parameters.values() for module in modules if module._parameters]
        self._containers += [state.values() for state in optimizer.state.values()]
        # A module without settings can change what it computes only by gaining an attribute.
        self._sized = self._containers + [vars(module) for module in modules if type(module) in _WITHOUT_SETTINGS]
        self._copies, self._contents = list(map(dict, self._dicts)), list(chain(*self._containers))
        self._properties = self._read_properties()

    def _read_properties(self) -> list[object]:
        layout = *map(torch.Tensor.data_ptr, self._tensors), *map(torch.Tensor.is_contiguous, self._tensors)
        return [_ADAM_VARIANTS(self._group), layout, *map(len, self._sized), *map(_TENSOR_PROPERTIES, self._online)]

    def is_unchanged(self) -> bool:
        try:  # unchanged containers hold identical objects, so comparing them runs no Python code
            if self._dicts != self._copies or self._read_properties() != self._properties or any(self._hooks):
                return False
        except RuntimeError, ValueError:  # a replaced tensor or array, whose comparison has no truth value
            return False
        return all(map(operator.is_, chain(*self._containers), self._contents, strict=True))
