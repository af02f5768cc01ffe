"""Small faults, each seeded into a copy of an ONNX model."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.explain import testing as planting
from touchstone.numerics.values import Values

T = TypeVar("T")


class NotApplicable(Exception):
    """The model has nothing of the kind that a fault changes."""


# Changes a model in place, given its healthy outputs.
Fault: TypeAlias = Callable[[onnx.ModelProto, Values, np.random.Generator], None]


def scale_weight(
    factor: float, model: onnx.ModelProto, _: Values, rng: np.random.Generator
) -> None:
    """Scales one float constant, other than the ones that set a Resize's shape."""
    geometry = {
        name for node in model.graph.node if node.op_type == "Resize" for name in node.input[1:]
    }
    weights = [tensor for name, tensor in _float_constants(model).items() if name not in geometry]
    planting.scale_constant(_one_of(weights, rng), factor)


def scale_matrix(
    factor: float, model: onnx.ModelProto, _: Values, rng: np.random.Generator
) -> None:
    """Scales the weights of one linear layer; in a quantised model, their scale."""
    constants = _float_constants(model)
    matrices = [
        name
        for node in model.graph.node
        if node.op_type in ("MatMul", "MatMulInteger")
        for name in [node.input[1].replace("_quantized", "_scale")]
        if name in constants
    ]
    planting.scale_constant(constants[_one_of(matrices, rng)], factor)


def scale_attribute(model: onnx.ModelProto, _: Values, rng: np.random.Generator) -> None:
    attributes = [a for node in model.graph.node for a in node.attribute if a.HasField("f")]
    attribute = _one_of(attributes, rng)
    attribute.f *= 10 if attribute.name == "epsilon" else 1.001


def scale_element(
    factor: float, model: onnx.ModelProto, outputs: Values, rng: np.random.Generator
) -> None:
    shapes = {
        name: y.shape
        for name, y in outputs.items()
        if isinstance(y, np.ndarray) and y.dtype == np.float32 and y.size
    }
    name = _one_of(list(shapes), rng)
    factors = np.ones(shapes[name], np.float32)
    factors.flat[rng.integers(factors.size)] = factor
    if not any(name in node.output for node in model.graph.node):
        raise NotApplicable
    planting.apply_operator(model.graph, name, "Mul", factors)


def float16_step(model: onnx.ModelProto, _: Values, rng: np.random.Generator) -> None:
    """Rounds the result of one node through float16."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    floats = {
        info.name
        for info in (*graph.value_info, *graph.output)
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    }
    results = [name for node in model.graph.node if node.input for name in node.output]
    planting.round_to_float16(model.graph, _one_of([x for x in results if x in floats], rng))


def change_epsilon(
    every: bool, model: onnx.ModelProto, _: Values, rng: np.random.Generator
) -> None:
    """Puts torch's default, 1e-5, in place of the 1e-12 of a BERT's layer norms."""
    epsilons = [
        tensor
        for tensor in _float_constants(model).values()
        if not tensor.dims and numpy_helper.to_array(tensor) == np.float32(1e-12)
    ]
    chosen = _one_of(epsilons, rng)
    for tensor in epsilons if every else [chosen]:
        planting.change_constant(tensor, lambda _: np.array(1e-5))


def tanh_gelu(model: onnx.ModelProto, _: Values, rng: np.random.Generator) -> None:
    """Replaces each erf(z) as the tanh form of GELU does, whose x is z * sqrt(2)."""
    erfs = [(node.input[0], node.output[0]) for node in model.graph.node if node.op_type == "Erf"]
    _one_of(erfs, rng)
    linear = 2 / np.sqrt(np.pi)
    for z, result in erfs:
        a, b, square, cubic, factor, inner = (f"{result}_fault_{i}" for i in range(6))
        nodes = [
            planting.constant(a, np.array(linear, np.float32)),
            planting.constant(b, np.array(linear * 2 * 0.044715, np.float32)),
            helper.make_node("Mul", [z, z], [square]),
            helper.make_node("Mul", [square, b], [cubic]),
            helper.make_node("Add", [cubic, a], [factor]),
            helper.make_node("Mul", [factor, z], [inner]),
            helper.make_node("Tanh", [inner], [result]),
        ]
        planting.insert_after(model.graph, result, f"{result}_unused", nodes)


SMALL: dict[str, Fault] = {
    **{f"weight x {f}": functools.partial(scale_weight, f) for f in (1.001, 1.0001, 1.00001)},
    "float16 step": float16_step,
    "one element x 1.0001": functools.partial(scale_element, 1.0001),
    "attribute x 1.001": scale_attribute,
}
# Every one of these must be caught on a float32 encoder.
REQUIRED: dict[str, Fault] = {
    "tanh GELU": tanh_gelu,
    "every epsilon 1e-5": functools.partial(change_epsilon, True),
    "float16 step": float16_step,
}
ENCODER: dict[str, Fault] = {
    **REQUIRED,
    "one epsilon 1e-5": functools.partial(change_epsilon, False),
    **{f"weight x {f}": functools.partial(scale_matrix, f) for f in (1.001, 1.0001, 1.00001)},
    "one element x 1.0001": functools.partial(scale_element, 1.0001),
}


def _one_of(items: Sequence[T], rng: np.random.Generator) -> T:
    if not items:
        raise NotApplicable
    return items[int(rng.integers(len(items)))]


def _float_constants(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {
        n.output[0]: n.attribute[0].t for n in model.graph.node if n.op_type == "Constant"
    }
    return {name: t for name, t in constants.items() if t.data_type == onnx.TensorProto.FLOAT}
