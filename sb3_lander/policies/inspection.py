"""Verifies that a live torch policy computes nothing but its description."""

import functools
from collections.abc import Iterator

import torch
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from .network import (
    EXTRACTORS,
    STRIDES,
    Declined,
    Network,
    NetworkSettings,
    PolicyFamily,
    describe_weights,
    get_policy_family,
)
from .spaces import describe_space

LIBRARY_MODULE_PREFIXES = ("torch.nn.modules.", "stable_baselines3.", "sb3_contrib.")
_METHODS = ("forward", "predict", "_predict", "extract_features", "obs_to_tensor")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_state_dict_hooks")


def find_library_class(kind: type) -> type:
    """Return the class itself, or its library base class if it overrides only the constructor."""
    for base in kind.__mro__:
        if base.__module__.startswith(LIBRARY_MODULE_PREFIXES):
            return base
        if any(name != "__init__" and hasattr(value, "__get__") for name, value in vars(base).items()):
            break
    return kind


def _check_unmodified(name: str, module: nn.Module) -> None:
    kind = find_library_class(type(module))
    if not kind.__module__.startswith(LIBRARY_MODULE_PREFIXES):
        raise Declined(f"{name} is a class of its own, {kind.__name__}")
    if any(getattr(module, hooks) for hooks in _HOOKS):
        raise Declined(f"{name} has a hook, as pruning and spectral norm add")
    for method in filter(None, (getattr(kind, method_name, None) for method_name in _METHODS)):
        if not method.__module__.startswith(LIBRARY_MODULE_PREFIXES):
            raise Declined(f"a method of {kind.__name__} was replaced by `{method.__name__}`")
    for attribute in vars(module):
        if callable(getattr(kind, attribute, None)):
            raise Declined(f"`{attribute}` of {name} was replaced")


def _iter_leaves(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the leaf modules in the order in which they are applied."""
    kind = find_library_class(type(module))
    if kind in (nn.Sequential, nn.ModuleDict) or kind.__name__ in EXTRACTORS:
        for child in module._modules.values():  # `children` would skip a module that occurs twice
            yield from _iter_leaves(child) if child is not None else ()
    else:
        yield module


def _get_signature(leaf: nn.Module) -> str:
    """Return a value that identifies a module's computation, apart from its weights."""
    if isinstance(leaf, nn.Conv2d):
        return f"Conv2d{leaf.stride}" if leaf.padding == (0, 0) and leaf.dilation == (1, 1) else repr(leaf)
    return "Linear" if find_library_class(type(leaf)) is nn.Linear else repr(leaf)


@functools.cache
def _get_default_signature(name: str, *arguments: float) -> str:
    return repr(getattr(nn, name)(*arguments))


def _iter_expected_signatures(network: Network, ends_in_tanh: bool) -> Iterator[str]:
    for part in network.inputs:
        for stride in STRIDES if part.cnn else ():
            yield from (f"Conv2d{stride, stride}", _get_default_signature("ReLU"))
        yield from (
            (_get_default_signature("Flatten"), "Linear", _get_default_signature("ReLU"))
            if part.cnn
            else [_get_default_signature("Flatten")]
        )
    yield from ["Linear", _get_default_signature(network.activation)] * (len(network.layers) - 1) + ["Linear"]
    if network.mean_limit < float("inf"):
        yield _get_default_signature("Hardtanh", -network.mean_limit, network.mean_limit)
    if ends_in_tanh:
        yield _get_default_signature("Tanh")


def _find_acting_modules(policy: BasePolicy, family: PolicyFamily) -> tuple[list[nn.Module], list[nn.Module]]:
    modules = dict(policy.named_modules(remove_duplicate=False))
    extractor = next(modules[name] for name in family.extractors if name in modules)
    trunk = [leaf for name in family.trunk if name in modules for leaf in _iter_leaves(modules[name])]
    return list(_iter_leaves(extractor)), trunk


def describe_network(policy: BasePolicy) -> Network:
    """Return the `Network` of an SB3 policy. Raise `Declined` for a custom module, a hook or a replaced method.

    On the CPU, the returned arrays share memory with the policy's parameters.
    """
    for name, module in policy.named_modules():
        _check_unmodified(f"`{name}`" if name else "the policy", module)
    if any(getattr(nn.modules.module, f"_global{hooks}") for hooks in _HOOKS[:2]):
        raise Declined("torch has a hook on every module")
    distribution = getattr(policy, "action_dist", None)
    if distribution and not find_library_class(type(distribution)).__module__.startswith(LIBRARY_MODULE_PREFIXES):
        raise Declined("it has an action distribution of its own")
    if any(tensor.dtype != torch.float32 for tensor in policy.parameters()):
        raise Declined("some weights are not float32")

    family = get_policy_family(find_library_class(type(policy)).__module__)
    extractor, trunk = _find_acting_modules(policy, family)
    actor = policy.get_submodule(family.extractors[0].rpartition(".")[0])
    assert isinstance(actor, BasePolicy)
    settings = NetworkSettings(
        type(trunk[1]).__name__ if sum(isinstance(leaf, nn.Linear) for leaf in trunk) > 1 else None,
        actor.normalize_images,
        policy.squash_output,
        getattr(actor, "clip_mean", 0.0),
    )
    weights = {name: tensor.cpu().numpy() for name, tensor in policy.state_dict().items()}
    spaces = describe_space(actor.observation_space), describe_space(policy.action_space, with_bounds=True)
    network = describe_weights(family, weights, *spaces, settings)
    if list(map(_get_signature, extractor + trunk)) != list(
        _iter_expected_signatures(network, family.trunk == ("actor.mu",))
    ):
        raise Declined("the network is not a plain MLP with one activation, at its default settings")
    return network
