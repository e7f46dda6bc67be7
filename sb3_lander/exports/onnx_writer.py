"""Writes a `Network` as an ONNX graph from the observation to `action` and, for discrete actions, `q_values`."""

import json
import math
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core.archives import build_format_header
from ..core.episodes import MASK_KEY, Observation
from ..core.errors import UserError, require
from ..core.records import Task
from ..policies.network import STRIDES, Input, Layer, Network
from ..policies.spaces import Space, get_category_counts, get_space_shape

_OPSET, _IR_VERSION = 17, 8  # onnxruntime rejects the newest IR version
_OPERATORS = {"ReLU": "Relu", "LeakyReLU": "LeakyRelu", "Tanh": "Tanh", "Sigmoid": "Sigmoid", "ELU": "Elu"}


def _get_input_name(part: Input) -> str:
    return "observation" if part.key is None else f"observation.{part.key}"


def _get_action_dtype(space: Space) -> DTypeLike:
    return np.int64 if get_category_counts(space) else np.float32


class _Graph:
    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx")
        self.nodes: list[object] = []
        self.constants: list[object] = []

    def add_constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def apply(self, operator: str, *inputs: str, output: str | None = None, **attributes: object) -> str:
        output = output or f"value_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_declaration(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> object:
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, kind, ["batch", *shape])

    def as_floats(self, x: str) -> str:
        return self.apply("Cast", x, to=self.onnx.TensorProto.FLOAT)

    def apply_linear(self, x: str, layer: Layer) -> str:
        return self.apply("Gemm", x, self.add_constant(layer.weight), self.add_constant(layer.bias), transB=1)

    def activate(self, x: str, activation: str) -> str:
        apply, constant = self.apply, self.add_constant
        if activation == "SiLU":
            return apply("Mul", x, apply("Sigmoid", x))
        if activation == "GELU":
            doubled_cdf = apply("Add", apply("Erf", apply("Mul", x, constant(0.5**0.5))), constant(1))
            return apply("Mul", apply("Mul", x, constant(0.5)), doubled_cdf)
        return apply(_OPERATORS[activation], x)

    def encode(self, part: Input, env_space: Space) -> str:
        apply, constant, x = self.apply, self.add_constant, _get_input_name(part)
        if counts := get_category_counts(part.space):
            entries = constant(np.repeat(np.arange(len(counts)), counts), np.int64)
            values = constant(np.concatenate([np.arange(count) for count in counts]), np.int64)
            return self.as_floats(apply("Equal", apply("Gather", apply("Flatten", x), entries, axis=1), values))
        x = self.as_floats(x)
        if get_space_shape(env_space) != get_space_shape(part.space):
            x = apply("Transpose", x, perm=[0, 3, 1, 2])
        if part.normalizer:
            mean, std, clip = (
                constant(part.normalizer.mean),
                constant(part.normalizer.std),
                constant(part.normalizer.clip),
            )
            x = apply("Clip", apply("Div", apply("Sub", x, mean), std), apply("Neg", clip), clip)
        if part.scaled:
            x = apply("Div", x, constant(255))
        for (weight, bias, _), stride in zip(part.cnn, STRIDES, strict=False):
            x = apply("Relu", apply("Conv", x, constant(weight), constant(bias), strides=[stride] * 2))
        x = apply("Flatten", x)
        return apply("Relu", self.apply_linear(x, part.cnn[-1])) if part.cnn else x

    def choose(self, x: str, network: Network) -> str:
        apply, constant, space = self.apply, self.add_constant, network.action_space
        if counts := get_category_counts(space):
            axes = constant([1], np.int64)
            ranges = ((constant([end], np.int64) for end in ends) for ends in pairwise([0, *np.cumsum(counts)]))
            return apply(
                "Concat", *(apply("ArgMax", apply("Slice", x, *ends, axes), axis=1) for ends in ranges), axis=1
            )
        if space["type"] != "Box":
            return self.as_floats(apply("Greater", x, constant(0)))
        low, high = np.array([space["low"], space["high"]])
        if math.isfinite(network.mean_limit):
            x = apply("Clip", x, constant(-network.mean_limit), constant(network.mean_limit))
        if network.squashed:
            return apply("Add", apply("Mul", apply("Tanh", x), constant((high - low) / 2)), constant((high + low) / 2))
        return apply("Min", apply("Max", x, constant(low)), constant(high))


def write_onnx(
    path: Path, network: Network, task: Task, observation_space: Space, observation_names: list[str] | None = None
) -> None:
    """`observation_space` is the env's, whose dtypes the inputs take and whose images may have their channels last."""
    graph, (first, *rest) = _Graph(), network.layers
    env_spaces = [
        observation_space if part.key is None else observation_space["spaces"][part.key] for part in network.inputs
    ]
    if "n" in observation_space:  # index the weights instead of building a one-hot vector
        x = graph.apply(
            "Add",
            graph.apply("Gather", graph.add_constant(first.weight.T), "observation"),
            graph.add_constant(first.bias),
        )
    else:
        x = graph.apply_linear(
            graph.apply("Concat", *map(graph.encode, network.inputs, env_spaces, strict=True), axis=1), first
        )
    for layer in rest:
        x = graph.apply_linear(graph.activate(x, network.activation), layer)

    actions, outputs = network.action_space, []
    if "n" in actions:
        outputs.append(
            graph.add_declaration(graph.apply("Identity", x, output="q_values"), np.float32, (actions["n"],))
        )
    shape = graph.add_constant([-1, *get_space_shape(actions)], np.int64)
    masks = []
    if task["env"].get("action_masks"):
        if not get_category_counts(actions):
            raise UserError("ONNX cannot hold the masks of MultiBinary actions; export it as .npz")
        masks.append(graph.add_declaration(MASK_KEY, np.bool, (sum(get_category_counts(actions)),)))
        x = graph.apply("Where", MASK_KEY, x, graph.add_constant(-np.inf))
    graph.apply("Reshape", graph.choose(x, network), shape, output="action")
    outputs.append(graph.add_declaration("action", _get_action_dtype(actions), get_space_shape(actions)))
    inputs = [
        graph.add_declaration(_get_input_name(part), space.get("dtype", "int64"), get_space_shape(space))
        for part, space in zip(network.inputs, env_spaces, strict=True)
    ]
    helper = graph.onnx.helper
    onnx_graph = helper.make_graph(graph.nodes, "policy", inputs + masks, outputs, graph.constants)
    model = helper.make_model(onnx_graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    names = {"observation_names": observation_names} if observation_names else {}
    helper.set_model_props(model, {"sb3_lander": json.dumps(build_format_header("onnx", 1) | {"task": task} | names)})
    graph.onnx.checker.check_model(model)
    path.write_bytes(model.SerializeToString())


def run_onnx(path: Path, network: Network, observations: Observation, *, masked: bool = False) -> np.ndarray:
    """Return the graph's first output. Use onnxruntime if it is installed, or else ONNX's reference evaluator."""
    try:
        from onnxruntime import InferenceSession
    except ModuleNotFoundError:
        session = require("onnx.reference", "onnx").ReferenceEvaluator(path.read_bytes())
    else:
        session = InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    onnx = require("onnx", "onnx")
    dtypes = {
        declared.name: onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        for declared in onnx.load(path).graph.input
    }
    feed = {
        name: np.asarray(observations if part.key is None else observations[part.key], dtypes[name])
        for part in network.inputs
        for name in [_get_input_name(part)]
    }
    if masked:
        feed[MASK_KEY] = np.ones((len(next(iter(feed.values()))), sum(get_category_counts(network.action_space))), bool)
    return np.asarray(session.run(None, feed)[0])
