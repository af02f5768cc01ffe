"""A graph that grows node by node, and knows the type and shape of each value."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases import graphs
from touchstone.hunt.knobs import InvalidChoices
from touchstone.numerics.values import Tensor, Values

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

UNKNOWN = -1  # A size that depends on the data.
MOST_ELEMENTS = 4096

_ML = "ai.onnx.ml"
_ML_OPSET = 3
_OLDEST_IR = 8  # The first with functions.
_SHORT = 16  # A tensor with no more elements may be a shape, whose values inference needs.


@dataclasses.dataclass(frozen=True)
class Value:
    """A tensor of the graph, or a sequence of such tensors."""

    name: str
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def element(self) -> int:
        return element_of(self.dtype)

    def sized(self, *shape: int) -> "Value":
        return dataclasses.replace(self, shape=shape)

    def declared(self, dims: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
        """Declares no sizes by default, or a runtime might turn a wrong shape into an error."""
        dims = [None] * self.rank if dims is None else dims
        return onnx.ValueInfoProto(name=self.name, type=_type(self.element, tuple(dims)))


class GrowingGraph:
    """Raises InvalidChoices for any node that ONNX's checker or its inference rejects."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self._count = 0
        self._inputs: dict[str, tuple[onnx.ValueInfoProto, Tensor]] = {}
        self._weights: list[onnx.TensorProto] = []
        self._known: dict[str, onnx.TensorProto] = {}
        self._sequences: dict[str, onnx.TypeProto] = {}

    def new(self, letter: str, dtype: DType, shape: Shape) -> Value:
        if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
            raise InvalidChoices(f"{shape} is too large")
        self._count += 1
        return Value(f"{letter}{self._count}", dtype, shape)

    def input(
        self,
        fed: Tensor,
        dims: Sequence[int | str | None] | None = None,
        default: Tensor | None = None,
    ) -> Value:
        value = self._holding("x", fed)
        self._inputs[value.name] = value.declared(fed.shape if dims is None else dims), fed
        if default is not None:
            self._weights.append(numpy_helper.from_array(default, value.name))
        return value

    def constant(self, tensor: Tensor, *, as_node: bool = False) -> Value:
        value = self._holding("c", tensor)
        stored = self._known.get(value.name) or numpy_helper.from_array(tensor, value.name)
        if as_node and (self.opset >= 9 or tensor.dtype.kind == "f"):
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=stored))
        else:
            self._weights.append(stored)
        return value

    def node(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        outputs: Sequence[bool] = (True,),
        like: Sequence[Value] = (),
    ) -> list[Value]:
        """The node's outputs.

        Args:
            outputs: Whether each has a name.
            like: The types and shapes of those that do, where inference cannot tell.
        """
        described = schema(op_type, self.opset)
        names = [x.name if x else "" for x in inputs]
        made = [str(place) if is_named else "" for place, is_named in enumerate(outputs)]
        node = helper.make_node(op_type, names, made, domain=described.domain or None, **attributes)
        given = [x for x in inputs if x]
        if like:
            values = [self.new("t", y.dtype, y.shape) for y in like]
        else:
            types = self._infer(described, node, given)
            values = [self._of_type(types.get(name), given) for name in made if name]
        named = iter(values)
        node.output[:] = [next(named).name if name else "" for name in made]
        self.nodes.append(node)
        return values

    @contextlib.contextmanager
    def apart(self) -> Iterator[list[onnx.NodeProto]]:
        """Within the block, new nodes go into the yielded list and not into the graph."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def body(
        self, make: Callable[..., Sequence[Value]], *formals: Value
    ) -> tuple[onnx.GraphProto, Sequence[Value]]:
        """A subgraph that takes values like `formals`, and its results."""
        with self.apart() as nodes:
            taken = [self.new("a", x.dtype, x.shape) for x in formals]
            results = list(make(*taken))
            own = {name for node in nodes for name in node.output}
            for place, y in enumerate(results):
                if y.name not in own or y in results[:place]:
                    (results[place],) = self.node("Identity", [y], {})
        inputs, outputs = [x.declared(x.shape) for x in taken], [y.declared() for y in results]
        return helper.make_graph(nodes, "body", inputs, outputs), results

    def finish(self, outputs: Sequence[Value]) -> tuple[onnx.ModelProto, Values]:
        """The model, without what its outputs do not need, and the inputs to feed it."""
        needed, nodes = {y.name for y in outputs}, list[onnx.NodeProto]()
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(graphs.names_read(node))
                nodes.insert(0, node)
        if not nodes:
            raise InvalidChoices("there is no node")
        fed = {name: each for name, each in self._inputs.items() if name in needed}
        model = onnx.ModelProto(functions=self.functions)
        model.graph.name = "generated"
        model.graph.node.extend(nodes)
        model.graph.input.extend(info for info, _ in fed.values())
        model.graph.output.extend(y.declared() for y in {y.name: y for y in outputs}.values())
        model.graph.initializer.extend(t for t in self._weights if t.name in needed)
        model.opset_import.add(domain="", version=self.opset)
        model.ir_version = max(helper.find_min_ir_version_for(model.opset_import), _OLDEST_IR)
        for domain in sorted({node.domain for node in graphs.all_nodes(model)} - {""}):
            model.opset_import.add(domain=domain, version=_ML_OPSET if domain == _ML else 1)
        return model, {name: tensor for name, (_, tensor) in fed.items()}

    def _holding(self, letter: str, tensor: Tensor) -> Value:
        value = self.new(letter, tensor.dtype, tensor.shape)
        if tensor.size <= _SHORT:
            self._known[value.name] = numpy_helper.from_array(tensor, value.name)
        return value

    def _infer(
        self, described: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Value]
    ) -> Mapping[str, onnx.TypeProto]:
        types = {x.name: self._sequences.get(x.name) or _type(x.element, x.shape) for x in inputs}
        known = {x.name: self._known[x.name] for x in inputs if x.name in self._known}
        try:
            return onnx.shape_inference.infer_node_outputs(described, node, types, known)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise InvalidChoices(str(error)) from error

    def _of_type(self, inferred: onnx.TypeProto | None, inputs: Sequence[Value]) -> Value:
        """A value of the inferred type. With no rank inferred, it takes the first input's shape."""
        if inferred is None:
            return self.new("t", inputs[0].dtype, inputs[0].shape)
        is_sequence = inferred.HasField("sequence_type")
        tensor = (inferred.sequence_type.elem_type if is_sequence else inferred).tensor_type
        shape = tuple(d.dim_value if d.HasField("dim_value") else UNKNOWN for d in tensor.shape.dim)
        if not tensor.elem_type or any(d.dim_value < 0 for d in tensor.shape.dim):
            raise InvalidChoices("an output has no type, or a negative size")
        shape = shape if tensor.HasField("shape") else (UNKNOWN,) * inputs[0].rank
        value = self.new("t", helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape)
        if is_sequence:
            self._sequences[value.name] = inferred
        return value


@functools.cache
def schema(op_type: str, opset: int) -> onnx.defs.OpSchema:
    for domain, version in (("", opset), (_ML, _ML_OPSET)):
        if onnx.defs.has(op_type, version, domain):
            found = onnx.defs.get_schema(op_type, version, domain)
            if not found.deprecated:
                return found
    raise InvalidChoices(f"opset {opset} has no {op_type}")


@functools.cache
def element_of(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


@functools.lru_cache(maxsize=4096)
def _type(element: int, dims: tuple[int | str | None, ...]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element, [None if d == UNKNOWN else d for d in dims])
