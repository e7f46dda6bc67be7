"""Writes a live model as model.zip: portably if its network is described, and otherwise through its algorithm."""

import contextlib
from collections.abc import Iterator

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from ..config.schema import Config
from .algorithm_policy import save_through_algorithm
from .inspection import LIBRARY_MODULE_PREFIXES, describe_network, find_library_class
from .network import Declined, Layer, Network, Normalizer, Normalizers, Weights, drop_target_weights, fold_normalizer
from .sb3_reader import Manifest, build_manifest
from .sb3_writer import PortableWriter, convert_to_tensors

_CRITICS_FIRST_LAYERS = ("mlp_extractor.value_net.0", "value_net", *(f"critic.qf{index}.0" for index in range(10)))


def get_model_weights(model: BaseAlgorithm) -> dict[str, np.ndarray]:
    return drop_target_weights(
        {name: tensor.cpu().numpy().copy() for name, tensor in model.policy.state_dict().items()}
    )


@contextlib.contextmanager
def swap_weights(model: BaseAlgorithm, weights: Weights) -> Iterator[None]:
    """Load `weights` into the model, and restore its own on exit."""
    own = get_model_weights(model)
    model.policy.load_state_dict(convert_to_tensors(weights), strict=False)
    try:
        yield
    finally:
        model.policy.load_state_dict(convert_to_tensors(own), strict=False)


def get_model_normalizers(model: BaseAlgorithm, *, clipping: bool) -> Normalizers:
    if (wrapper := model.get_vec_normalize_env()) is None or not wrapper.norm_obs:
        return {}
    by_key = wrapper.obs_rms.items() if isinstance(wrapper.obs_rms, dict) else [(None, wrapper.obs_rms)]
    clip = wrapper.clip_obs if clipping else np.inf
    return {
        key: Normalizer(statistics.mean.copy(), np.sqrt(statistics.var + wrapper.epsilon), clip)
        for key, statistics in by_key
    }


def _is_from_library(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_from_library, value.values() if isinstance(value, dict) else value))
    if isinstance(value, type):
        return value.__module__.startswith(("torch.", *LIBRARY_MODULE_PREFIXES))
    return value is None or type(value) in (bool, int, float, str)


def describe_model(model: BaseAlgorithm) -> Network:
    """As `describe_network`, for a model whose `predict` adds nothing to its policy's."""
    predict = type(model).predict
    if "predict" in vars(model) or not (
        predict.__module__.startswith(LIBRARY_MODULE_PREFIXES) or hasattr(predict, "acts_as_its_policy")
    ):
        raise Declined("its algorithm has a `predict` of its own")
    return describe_network(model.policy)


class ModelWriter:
    def __init__(self, model: BaseAlgorithm, config: Config) -> None:
        self._model, self._config = model, config
        self._portable: PortableWriter | None = None

    def _build_manifest(self, step: int) -> Manifest:
        return build_manifest(self._config.task(), self._config.observation_names) | {"step": step}

    def write_portable(self, weights: Weights, normalizers: Normalizers, step: int) -> bytes:
        """Return a zip whose network takes raw observations. Raise `Declined` if no `Network` describes the model."""
        model = self._model
        network = describe_model(model)
        if self._portable is None:
            options = {"activation_fn": model.policy.activation_fn} | model.policy_kwargs
            options["net_arch"] = model.policy.net_arch
            if not _is_from_library(options):
                raise Declined("its policy_kwargs hold objects of its own")
            kind = find_library_class(type(model.policy))
            self._portable = PortableWriter(kind, options, model.observation_space, model.action_space, model.use_sde)
        if repr(self._portable.blank).partition("(")[2] != repr(model.policy).partition("(")[2]:
            raise Declined("its modules are not those that its policy_kwargs build")

        weights = dict(weights)
        if normalizers:
            if network.inputs[0].cnn or None not in normalizers:
                raise Declined("only the layer after one vector can hold VecNormalize's statistics")
            critics = [name for name in _CRITICS_FIRST_LAYERS if f"{name}.bias" in weights]
            for name in {network.layers[0].name, *(critics if "critic." in "".join(critics) else critics[:1])}:
                layer = fold_normalizer(Layer(weights[f"{name}.weight"], weights[f"{name}.bias"]), normalizers[None])
                weights |= {f"{name}.weight": layer.weight, f"{name}.bias": layer.bias}
        return self._portable(weights, self._build_manifest(step), getattr(model, "gamma", None))

    def write_through_algorithm(self, weights: Weights, normalizers: Normalizers, step: int) -> bytes:
        config = self._config.model_dump(mode="json", include={"seed", "algorithm", "env"})
        config["env"]["id"] = self._config.task()["env"]["id"]
        with swap_weights(self._model, weights):
            return save_through_algorithm(self._model, normalizers, self._build_manifest(step) | {"config": config})
