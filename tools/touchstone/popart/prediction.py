"""What PopART will do with a converted model, going by its source."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import numpy_helper

from touchstone.cases import graphs
from touchstone.popart.graph import attributes, opset_of
from touchstone.popart.operators import VERSIONS

_NEVER_LOWERED = {("Greater", 1), ("GRU", 3)}
_COORDINATE_MODES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh")  # Those that both ONNX and PopART have.
_LENGTHS, _PEEPHOLES = 4, 7  # Positions among a recurrent layer's inputs.


class _Tensors:
    """What a converted model declares. Its names are unique, even across subgraphs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        bodies = [body for node in graphs.all_nodes(model) for body in graphs.subgraphs(node)]
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.ranks = {name: len(tensor.dims) for name, tensor in self.constants.items()} | {
            value.name: len(value.type.tensor_type.shape.dim)
            for graph in (model.graph, *bodies)
            for value in (*graph.input, *graph.value_info, *graph.output)
        }


def refusal(model: onnx.ModelProto) -> str | None:
    """Why PopART will refuse the model, if it will."""
    if not model.graph.node:
        return "the model has no operator, which leaves PopART nothing to compute"
    tensors = _Tensors(model)
    reasons = (r for n in graphs.all_nodes(model) for r in _refusals(n, opset_of(model), tensors))
    return "; ".join(dict.fromkeys(reasons)) or None


def ignored(model: onnx.ModelProto) -> str | None:
    """An attribute or input that PopART would ignore, and so run a different model."""
    tensors = _Tensors(model)
    for node in graphs.all_nodes(model):
        for what in _ignores(node, tensors):
            return f"PopART's {node.op_type} ignores {what}"
    return None


def _ignores(node: onnx.NodeProto, tensors: _Tensors) -> Iterator[str]:
    given = attributes(node)
    match node.op_type:
        case "Resize" if given.get("mode") == "cubic":
            yield from _other_than(given, cubic_coeff_a=-0.75)
        case "IsInf":
            yield from _other_than(given, detect_negative=1, detect_positive=1)
        case "GRU" | "RNN" if _has_input(node, _LENGTHS):
            yield "sequence_lens"
        case _ if given.get("broadcast") and "axis" in given:  # Opset 6, before numpy's rule.
            wide, narrow = (tensors.ranks[name] for name in node.input)
            if narrow and given["axis"] % wide != wide - narrow:
                yield f"axis={given['axis']}"


def _refusals(node: onnx.NodeProto, opset: int, tensors: _Tensors) -> Iterator[str]:
    operator = node.op_type
    version = onnx.defs.get_schema(operator, opset).since_version
    if operator not in VERSIONS:
        yield f"PopART has no {operator}"
    elif version not in VERSIONS[operator] or (operator, version) in _NEVER_LOWERED:
        yield f"PopART has no {operator}-{version}"
    else:
        yield from (f"PopART's {operator} has no {what}" for what in _lacks(node, tensors))


def _lacks(node: onnx.NodeProto, tensors: _Tensors) -> Iterator[str]:
    """The features of a node that PopART lacks, among those that `workarounds` may leave."""
    given = attributes(node)
    is_dilated = any(step != 1 for step in given.get("dilations", []))
    match node.op_type:
        case "MaxPool":
            yield from _other_than(given, storage_order=0)
            if is_dilated:
                yield "dilations"
            if len(node.output) > 1:
                yield "Indices output"
        case "ConvTranspose" if is_dilated:
            yield "dilations"
        case "Resize":
            mode = given.get("coordinate_transformation_mode", "half_pixel")
            if mode not in _COORDINATE_MODES:
                yield f"coordinate_transformation_mode={mode}"
            yield from _other_than(given, exclude_outside=0)
        case "Upsample":
            yield from _other_than(given, mode="nearest")
        case "GRU" | "LSTM" | "RNN":
            yield from _recurrent_lacks(node, given)
        case "ArgMax" | "ArgMin" if tensors.ranks.get(node.input[0]) == 0:
            yield "scalar input"
        case "BatchNormalization" if tensors.ranks.get(node.input[0], 3) < 3:
            yield "input of a rank below 3"
        case "Dropout" if not 0 <= given.get("ratio", 0.5) < 1:
            yield f"ratio={given['ratio']}"
        case "Tile" if not numpy_helper.to_array(tensors.constants[node.input[1]]).all():
            yield "repeat of 0"


def _recurrent_lacks(node: onnx.NodeProto, given: dict[str, Any]) -> Iterator[str]:
    yield from _other_than(given, direction="forward", input_forget=0)
    yield from (name for name in ("activation_alpha", "activation_beta", "clip") if name in given)
    if _has_input(node, _PEEPHOLES):
        yield "peepholes"
    names = given.get("activations", [])
    if names and node.op_type == "GRU":
        yield "choice of activations"
    elif unknown := [name for name in names if name not in _ACTIVATIONS]:
        yield f"activation {unknown[0]}"
    elif node.op_type == "LSTM" and len(set(names[1:3])) > 1:
        yield "separate activations for the cell and the output"


def _other_than(given: dict[str, Any], **usual: object) -> Iterator[str]:
    return (
        f"{name}={given[name]}" for name in usual if given.get(name, usual[name]) != usual[name]
    )


def _has_input(node: onnx.NodeProto, position: int) -> bool:
    return any(node.input[position : position + 1])
