"""`init_from`: a run that starts from a stored policy."""

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from ..config.schema import Config
from ..core import plain_state
from ..core.errors import UserError, as_user_error
from ..core.seeds import isolate_global_generators
from ..evaluation.runner import collect_observations
from ..loading.policies import load_policy
from ..policies.algorithm_policy import AlgorithmPolicy
from ..policies.inspection import describe_network
from ..policies.model_writer import get_model_weights
from ..policies.network import Declined, Network, Weights, add_target_weights, fold_network_normalizers
from ..policies.numpy_policy import NumpyPolicy
from ..policies.sb3_writer import convert_to_tensors


def _describe_layers(network: Network) -> str:
    cnn = "a CNN, " * any(item.cnn for item in network.inputs)
    return f"{cnn}net_arch {network.hidden_widths}, activation_fn {network.activation} and gives {network.outputs}"


def _copy_acting_layers(source: NumpyPolicy, network: Network) -> Weights:
    stored_network = fold_network_normalizers(source.network)
    if _describe_layers(stored_network) != _describe_layers(network) or not all(
        layer.name for layer in network.all_layers
    ):
        raise UserError(f"the model has {_describe_layers(stored_network)}; this run's has {_describe_layers(network)}")
    return {
        f"{target.name}.{part}": getattr(layer, part)
        for target, layer in zip(network.all_layers, stored_network.all_layers, strict=True)
        for part in ("weight", "bias")
    }


def _copy_own_state(source: BaseAlgorithm, model: BaseAlgorithm) -> None:
    """What a plugin's modules hold outside their state dict, and the algorithm's other modules."""
    plain_state.restore_submodules(model.policy, plain_state.capture_submodules(source.policy, "policy"))
    in_policy = set(source.policy.modules())
    modules = {
        name: item for name, item in vars(source).items() if isinstance(item, nn.Module) and item not in in_policy
    }
    plain_state.restore_attributes(model, {name: plain_state.capture(item, name) for name, item in modules.items()})


def _check_actions_match(source: AlgorithmPolicy, model: BaseAlgorithm, config: Config) -> None:
    with isolate_global_generators():
        observations = collect_observations(source, config, 200)
        with isolate_global_generators():
            actions = AlgorithmPolicy(model, {}).act(observations)
        if not np.allclose(actions, source.act(observations), 1e-3, 1e-3):
            raise UserError(
                "its actions depend on its algorithm's state as well as on its modules; extend it with `resume`"
            )


def load_initial_weights(model: BaseAlgorithm, config: Config) -> None:
    """Copy all the weights of a model like this one, or else the layers that choose the action."""
    assert config.init_from is not None
    with as_user_error("init_from"):
        source, weights = load_policy(config.init_from), get_model_weights(model)
        if mismatch := source.mismatch(model):
            raise UserError(mismatch)
        if isinstance(source, AlgorithmPolicy):
            if source.normalizers:
                raise UserError("its network takes standardised observations, which its own layers cannot hold")
            weights = get_model_weights(source.model)
            _copy_own_state(source.model, model)
        else:
            assert isinstance(source, NumpyPolicy)
            stored = {name: array for name, array in (source.weights or {}).items() if name in weights}
            is_compatible = all(name in stored and stored[name].shape == array.shape for name, array in weights.items())
            try:
                network = describe_network(model.policy)
            except Declined:
                if not is_compatible:
                    raise
            else:
                if not is_compatible or _describe_layers(network) != _describe_layers(source.network):
                    stored = dict(_copy_acting_layers(source, network))
            weights |= stored
        model.policy.load_state_dict(convert_to_tensors(add_target_weights(weights, list(model.policy.state_dict()))))
        if isinstance(source, AlgorithmPolicy):
            _check_actions_match(source, model, config)
    if hasattr(model, "pretrained"):
        model.pretrained = True
