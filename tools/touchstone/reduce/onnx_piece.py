"""A small ONNX model with its inputs, and the ways to alter its tensors and its names."""

import contextlib
import copy
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases import graphs
from touchstone.cases.case import Case, Format
from touchstone.cases.graphs import declare
from touchstone.goldens import golden
from touchstone.numerics.values import Tensor, Values
from touchstone.reduce import pieces
from touchstone.reduce.pieces import NodeLabel

# By message, the fields that hold a name, and how its replacement starts.
_NAMES = {
    "FunctionProto": {"input": "t", "output": "t"},
    "GraphProto": {"name": "g"},
    "NodeProto": {"name": "n", "input": "t", "output": "t"},
    "Dimension": {"dim_param": "d"},
    "TensorProto": {"name": "t"},
    "ValueInfoProto": {"name": "t"},
}
_REMARKS = ("doc_string", "metadata_props", "denotation")

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


def local_names(model: onnx.ModelProto) -> Iterator[str]:
    """The names of a model's nodes, and of the tensors that they read and write."""
    for node in graphs.all_nodes(model):
        yield from filter(None, (node.name, *node.input, *node.output))


def with_neutral_names(original: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, str]]:
    """A copy with numbers for names and no remarks, and the new name of each tensor."""
    model = copy.deepcopy(original)
    given: dict[str, dict[str, str]] = {prefix: {} for prefix in "dgnt"}

    def new(prefix: str, name: str) -> str:
        return name and given[prefix].setdefault(name, f"{prefix}{len(given[prefix])}")

    def visit(message: Any) -> None:
        prefixes = _NAMES.get(message.DESCRIPTOR.name, {})
        for field, value in message.ListFields():
            if field.name in _REMARKS:
                message.ClearField(field.name)
            elif field.name in prefixes and isinstance(value, str):
                setattr(message, field.name, new(prefixes[field.name], value))
            elif field.name in prefixes:
                value[:] = [new(prefixes[field.name], name) for name in value]
            elif field.message_type:
                for inner in [value] if hasattr(value, "DESCRIPTOR") else value:
                    visit(inner)

    visit(model)
    _rename_functions(model)
    return model, given["t"]


def _rename_functions(model: onnx.ModelProto) -> None:
    names = {(f.domain, f.name): f"f{index}" for index, f in enumerate(model.functions)}
    for node in graphs.all_nodes(model):
        node.op_type = names.get((node.domain, node.op_type), node.op_type)
    for function in model.functions:
        function.name = names[function.domain, function.name]


@dataclasses.dataclass(frozen=True)
class OnnxPiece:
    """See `pieces.Piece`."""

    model: onnx.ModelProto
    inputs: Values

    @property
    def nodes(self) -> list[NodeLabel]:
        return [describe_node(node) for node in self.model.graph.node]

    def tensors(self) -> dict[str, Tensor]:
        fed = {name: x for name, x in self.inputs.items() if isinstance(x, np.ndarray)}
        return fed | {key: numpy_helper.to_array(tensor) for key, tensor in _weights(self.model)}

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> "OnnxPiece":
        model, before = copy.deepcopy(self.model), self.tensors()
        for key, tensor in _weights(model):
            if key in tensors:
                tensor.CopyFrom(numpy_helper.from_array(tensors[key], tensor.name))
        piece = OnnxPiece(model, {name: tensors.get(name, x) for name, x in self.inputs.items()})
        if all(tensor.shape == before[key].shape for key, tensor in tensors.items()):
            return piece
        del model.graph.value_info[:]
        for info in model.graph.input:
            if info.name in tensors:
                info.CopyFrom(declare(info.name, tensors[info.name]))
        for info in model.graph.output:
            for dimension in info.type.tensor_type.shape.dim:
                dimension.Clear()
        return piece

    def given(self, values: Values) -> "OnnxPiece":
        """A copy in which `values` replace the inputs and weights of the same names."""
        own = self.tensors()
        return self.with_tensors(
            {name: x for name, x in values.items() if name in own and isinstance(x, np.ndarray)}
        )

    def with_computed(self, names: Collection[str]) -> "OnnxPiece":
        """A copy in which those inputs come from a Gather, which no optimiser sees through."""
        model, inputs = copy.deepcopy(self.model), dict(self.inputs)
        for info in model.graph.input:
            if info.name in names and isinstance(x := inputs.get(name := info.name), np.ndarray):
                stacked, first = f"{name} stacked", f"{name} index"
                del inputs[name]
                inputs |= {stacked: x[np.newaxis]}
                info.CopyFrom(declare(stacked, inputs[stacked]))
                index = numpy_helper.from_array(np.array(0, np.int64))
                model.graph.node.insert(0, helper.make_node("Gather", [stacked, first], [name]))
                model.graph.node.insert(0, helper.make_node("Constant", [], [first], value=index))
        return OnnxPiece(model, inputs)

    def kept_apart(self) -> "OnnxPiece":
        """A copy whose nodes read each float output times a fed 1, so that none can be fused."""
        model, inputs = copy.deepcopy(self.model), dict(self.inputs)
        types = {info.name: info.type.tensor_type.elem_type for info in model.graph.output}
        nodes = []
        for node in model.graph.node:
            for index, name in enumerate(node.input):
                if types.get(name) in _FLOATS:
                    node.input[index], one = f"{name} apart", f"{name} one"
                    if one not in inputs:
                        inputs[one] = np.ones((), helper.tensor_dtype_to_np_dtype(types[name]))
                        model.graph.input.append(declare(one, inputs[one]))
                        nodes.append(helper.make_node("Mul", [name, one], [node.input[index]]))
            nodes.append(copy.deepcopy(node))
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        return OnnxPiece(model, inputs)

    def with_inferred_outputs(self) -> "OnnxPiece":
        with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return OnnxPiece(onnx.shape_inference.infer_shapes(self.model), self.inputs)
        return self

    def renamed(self) -> "OnnxPiece":
        model, names = with_neutral_names(self.model)
        return OnnxPiece(model, {names[name]: value for name, value in self.inputs.items()})

    def draft(self, folder: Path) -> Case:
        path = folder / Format.ONNX.file_name
        path.write_bytes(self.model.SerializeToString())
        outputs = tuple(dict.fromkeys(info.name for info in self.model.graph.output))
        operators = graphs.operators(self.model)
        return Case(pieces.NAME, {Format.ONNX: path}, (self.inputs,), outputs, operators=operators)

    def complete(self, draft: Case) -> Case:
        return golden.onnx_answers(draft)


def describe_node(node: onnx.NodeProto) -> NodeLabel:
    return NodeLabel(node.op_type, graphs.name_of(node), graphs.module_of(node))


def _weights(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Every stored tensor. Those in attributes and subgraphs may lack a name, or share one."""
    named = {tensor.name for tensor in model.graph.initializer}
    for index, tensor in enumerate(graphs.all_tensors(model)):
        yield tensor.name if tensor.name in named else f"tensor {index}", tensor
        named.discard(tensor.name)
