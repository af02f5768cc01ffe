"""A graph for PopART under construction, and the drafts of its nodes.

The graph has one old opset, known shapes, and no 64-bit data.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, shape_inference

from touchstone.cases import graphs
from touchstone.cases.rewriting import Unfit
from touchstone.numerics.values import Tensor
from touchstone.popart.operators import NEWEST_OPSET, PARAMETERS

# Maps the names in a source graph or a function to those in a `DeviceGraph`.
Scope = dict[str, str]

_NARROWER = {TensorProto.INT64: TensorProto.INT32, TensorProto.UINT64: TensorProto.UINT32}
_DEVICE_TYPES = {
    *(TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BOOL),
    *(TensorProto.INT8, TensorProto.INT16, TensorProto.INT32),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32),
}
_LARGEST_PARAMETER = 1024  # Shape inference gets no copy of larger constants.

STANDARD_DOMAINS = ("", "ai.onnx")


@dataclasses.dataclass(frozen=True)
class TensorType:
    element: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorType":
        return cls(helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.element)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def proto(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(self.element, self.shape)

    def on_device(self) -> "TensorType":
        return TensorType(device_element(self.element), self.shape)


def device_element(element: int) -> int:
    narrowed: int = _NARROWER.get(element, element)  # type: ignore[call-overload]
    if narrowed not in _DEVICE_TYPES:
        raise Unfit(f"PopART has no {TensorProto.DataType.Name(element)} tensors")
    return narrowed


def narrow(tensor: Tensor, what: str) -> Tensor:
    """The same values in the type that the device has for them."""
    narrowed = tensor.astype(TensorType.of(tensor).on_device().dtype, copy=False)
    if narrowed.dtype != tensor.dtype and (lost := tensor[narrowed != tensor]).size:
        raise Unfit(f"{what} holds {lost[0]}, and PopART's integers have 32 bits")
    return narrowed


class DeviceGraph:
    """Nodes that are valid at `opset`, and what is known of every tensor.

    Attributes:
        types: Each tensor's type in the source model. `on_device` gives its type in this graph.
        constants: The values that are known before the model runs.
        initializers: The constants that a node reads, in the type that the node needs.
    """

    def __init__(self, opset: int, reserved_names: Iterable[str]) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.types: dict[str, TensorType] = {}
        self.constants: dict[str, Tensor] = {}
        self.initializers: dict[str, Tensor] = {}
        self._taken = set(reserved_names)
        self._node_names: set[str] = set()

    def fresh_name(self, hint: str) -> str:
        names = (f"{hint}_{number}" for number in itertools.count(len(self._taken)))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def define(self, name: str, value: Tensor) -> str:
        self.constants[name], self.types[name] = value, TensorType.of(value)
        return name

    def constant(self, value: Any, dtype: Any) -> str:
        return self.define(self.fresh_name("constant"), np.asarray(value, dtype))

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node of one output, and gives that output's name."""
        output = self.fresh_name(operator)
        self.add(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def take(self, source: str, indices: Iterable[int], axis: int) -> str:
        """Selects indices along an axis with Gather, which unlike Slice is alike in every opset."""
        places = np.fromiter(indices, np.int32)
        if (value := self.constants.get(source)) is not None:
            return self.constant(value.take(places, axis), value.dtype)
        return self.apply("Gather", source, self.constant(places, np.int32), axis=axis)

    def pad(self, source: str, before: Sequence[int], after: Sequence[int]) -> str:
        """Pads every axis but the first two with zeros."""
        pads = [0, 0, *before, 0, 0, *after]
        if self.opset < 11:
            return self.apply("Pad", source, pads=pads)
        return self.apply("Pad", source, self.constant(pads, np.int64))

    def add(self, node: onnx.NodeProto) -> None:
        """Adds a node, with its 64-bit constants and results narrowed."""
        parameters = PARAMETERS.get(node.op_type, [])
        types, values = {}, {}
        for position, name in enumerate(node.input):
            if name in self.constants:
                node.input[position] = name = self._initializer(name, position in parameters)
                values[name] = self.initializers[name]
                types[name] = TensorType.of(values[name])
            elif name:
                types[name] = self.types[name].on_device()
        self._append(node)
        for name, found in infer(node, self.opset, types, values).items():
            self.types[name] = found.on_device()
            if found != self.types[name]:
                # PopART gives 32-bit indices where ONNX says 64; after a cast, both agree.
                wide = node.output[list(node.output).index(name)] = self.fresh_name(name)
                cast = helper.make_node("Cast", [wide], [name], to=self.types[name].element)
                self.nodes.append(cast)

    def add_control_flow(self, node: onnx.NodeProto) -> None:
        """Adds a node whose bodies are already converted. The caller knows its types."""
        for position, name in enumerate(node.input):
            if name in self.constants:
                node.input[position] = self._initializer(name, is_parameter=False)
        self._append(node)

    def proto(
        self,
        name: str,
        nodes: Sequence[onnx.NodeProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
    ) -> onnx.GraphProto:
        """Some of the nodes as a graph, without initializers."""

        def declare(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
            return [helper.make_value_info(n, self.types[n].on_device().proto()) for n in names]

        # PopART's DepthToSpace and SpaceToDepth read their input's shape from these.
        inner = [n for node in nodes for n in node.output if n in self.types and n not in outputs]
        ends = declare(inputs), declare(outputs)
        return helper.make_graph(nodes, name, *ends, value_info=declare(inner))

    def _append(self, node: onnx.NodeProto) -> None:
        if node.name in self._node_names:  # A body may be lowered more than once.
            node.name = self.fresh_name(node.name)
        if node.name:
            self._node_names.add(node.name)
        self.nodes.append(node)

    def _initializer(self, name: str, is_parameter: bool) -> str:
        value = self.constants[name]
        if not is_parameter:
            narrowed = narrow(value, f"the constant {name!r}")
            if narrowed.dtype != value.dtype:
                name, value = self.define(self.fresh_name(name), narrowed), narrowed
        self.initializers[name] = value
        return name


@dataclasses.dataclass
class NodeDraft:
    """A node that is being rewritten, before it is added to `graph`.

    The inputs that `PARAMETERS` lists for its operator are constants of `graph`.

    Attributes:
        version: The version of its operator in the source model.
        results: The types of its outputs in the source model.
    """

    graph: DeviceGraph
    name: str
    operator: str
    version: int
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    results: Mapping[str, TensorType]

    @property
    def input_type(self) -> TensorType:
        return self.graph.types[self.inputs[0]]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.results[self.outputs[0]].shape

    def input(self, position: int) -> str:
        """The name of an input, which is empty if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def parameter(self, position: int) -> Tensor | None:
        return self.graph.constants[name] if (name := self.input(position)) else None

    def lacks(self, what: str) -> Unfit:
        return Unfit(f"{self.operator} has no {what} at opset {self.graph.opset}")

    def copy(self) -> "NodeDraft":
        return dataclasses.replace(
            self, inputs=[*self.inputs], outputs=[*self.outputs], attributes={**self.attributes}
        )

    def become(self, operator: str, *inputs: str, **attributes: Any) -> None:
        """Changes the node's operator, inputs and attributes, and keeps its outputs."""
        self.operator, self.inputs, self.attributes = operator, list(inputs), attributes

    def then(self, operator: str, **attributes: Any) -> None:
        """Adds the node to the graph as it is, and turns this draft into a reader of its output."""
        between = self.graph.fresh_name(self.operator)
        dataclasses.replace(self, outputs=[between]).finish()
        self.name = ""
        self.become(operator, between, **attributes)

    def finish(self) -> None:
        """Adds the node to the graph, unless a rewrite has given all its outputs to others."""
        if not any(self.outputs):
            return
        declared = onnx.defs.get_schema(self.operator, self.graph.opset).attributes
        ends = _trimmed(self.inputs), _trimmed(self.outputs)
        node = helper.make_node(self.operator, *ends, self.name)
        node.attribute.extend(
            helper.make_attribute(name, value, attr_type=int(declared[name].type))  # type: ignore[call-overload]
            for name, value in self.attributes.items()
        )
        self.graph.add(node)


def infer(
    node: onnx.NodeProto, opset: int, types: Mapping[str, TensorType], values: Mapping[str, Tensor]
) -> dict[str, TensorType]:
    """The types of those outputs of `node` whose shapes follow from its inputs."""
    names = [name for name in node.input if name]
    small = [name for name in names if name in values and values[name].size <= _LARGEST_PARAMETER]
    try:
        inferred = shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opset),
            node,
            {"": onnx.TypeProto()} | {name: types[name].proto() for name in names},
            {name: numpy_helper.from_array(values[name], name) for name in small},
            opset_imports=[helper.make_opsetid("", opset)],
        )
    except (onnx.checker.ValidationError, shape_inference.InferenceError) as error:
        cause = str(error).strip().partition("\n")[0]
        if found := re.search(r"unsupported type: tensor\((\w+)\)", cause):
            raise Unfit(f"{node.op_type} takes no {found[1]} at opset {opset}") from error
        raise Unfit(f"this {node.op_type} is not valid at opset {opset}: {cause}") from error
    tensors = {name: proto.tensor_type for name, proto in inferred.items() if name}
    return {
        name: TensorType(tensor.elem_type, tuple(size.dim_value for size in tensor.shape.dim))
        for name, tensor in tensors.items()
        if tensor.HasField("shape") and all(d.HasField("dim_value") for d in tensor.shape.dim)
    }


def opset_of(owner: onnx.ModelProto | onnx.FunctionProto, default: int = NEWEST_OPSET) -> int:
    return next((i.version for i in owner.opset_import if i.domain in STANDARD_DOMAINS), default)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: _as_text(value) for name, value in values.items()}


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    return value.decode() if isinstance(value, bytes) else value


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on. PopART would refuse the others before it pruned them."""
    model = onnx.ModelProto()
    model.graph.node.extend(nodes)
    return [nodes[index] for index in graphs.Graph(model).ancestors(outputs)]


def _trimmed(names: list[str]) -> list[str]:
    return _trimmed(names[:-1]) if names and not names[-1] else names
