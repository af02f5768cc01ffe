"""Calls an operator's kernel for one node, with its attributes, and types the results."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.numerics.floats import wide_dtype, widen
from touchstone.numerics.refusals import Undefined, require
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Value
from touchstone.oracle.graph.operators.family import Kernel, NodeCall, Operator
from touchstone.oracle.graph.protos import Type, Typed, plain_value, read_attributes

_Types = tuple[Type | None, ...]
# The keywords of a kernel that the evaluator fills in.
_NOT_ATTRIBUTES = ("call", "step")


class KernelNode:
    """A node with its attributes read, and its types inferred, only once."""

    def __init__(self, kernel: Kernel, attributes: Mapping[str, Any], version: int) -> None:
        self._kernel = functools.partial(kernel, **attributes)
        self._version = version
        self._takes_call, self.takes_steps = (name in _keywords(kernel) for name in _NOT_ATTRIBUTES)
        self._inferred: dict[_Types, tuple[_Types, NodeCall]] = {}

    def call(self, inputs: Sequence[Typed]) -> NodeCall:
        return self._typed(inputs)[1]

    def __call__(self, inputs: Sequence[Typed], steps: Steps | None = None) -> list[Typed]:
        output_types, call = self._typed(inputs)
        offered = ({"call": call} if self._takes_call else {}) | ({"step": steps} if steps else {})
        result = self._kernel(*(item.value for item in inputs), **offered)
        results = result if isinstance(result, tuple) else (result,)
        return [
            Typed(type_ and _conform(results[index], type_), type_)
            for index, type_ in enumerate(output_types)
        ]

    def _typed(self, inputs: Sequence[Typed]) -> tuple[_Types, NodeCall]:
        given = tuple(item.type for item in inputs)
        if given not in self._inferred:
            made = self._infer(given)
            dtypes = (
                [type_.dtype if type_ else None for type_ in types] for types in (given, made)
            )
            self._inferred[given] = made, NodeCall(self._version, *dtypes)
        return self._inferred[given]

    def _infer(self, input_types: _Types) -> _Types:
        raise NotImplementedError


class VendorNode(KernelNode):
    """A node of an operator that the onnx package lacks. The operator's record gives its types."""

    def __init__(self, node: onnx.NodeProto, operator: Operator) -> None:
        self._node, self._rule = node, operator.types
        self._attributes = {each.name: plain_value(each) for each in node.attribute}
        for name in self._attributes:
            is_known = name in _keywords(operator.kernel) and name not in _NOT_ATTRIBUTES
            require(is_known, f"its attribute {name!r} is not implemented")
        super().__init__(operator.kernel, self._attributes, operator.since)

    def _infer(self, input_types: _Types) -> _Types:
        assert self._rule
        given = [type_.dtype if type_ else None for type_ in input_types]
        dtypes = self._rule(given, self._attributes)
        return tuple(
            Type(np.dtype(dtypes[min(index, len(dtypes) - 1)])) if name else None
            for index, name in enumerate(self._node.output)
        )


class SchemaNode(KernelNode):
    """A node of an operator that has a schema in the onnx package."""

    def __init__(
        self,
        node: onnx.NodeProto,
        schema: onnx.defs.OpSchema,
        opsets: Mapping[str, int],
        operator: Operator,
    ) -> None:
        super().__init__(operator.kernel, read_attributes(node, schema), schema.since_version)
        self._node = node
        self._schema = schema
        self._opsets = opsets
        self._ranks = [rule for rule in _rank_rules(schema, operator) if rule[0] < len(node.input)]

    def __call__(self, inputs: Sequence[Typed], steps: Steps | None = None) -> list[Typed]:
        for position, name, allowed in self._ranks:
            if isinstance(x := inputs[position].value, np.ndarray) and x.ndim not in allowed:
                due = "be 1-D" if 0 not in allowed else "have at most one axis"
                raise Undefined(f"{name} must {due}, but its shape is {list(x.shape)}")
        return super().__call__(inputs, steps)

    def _infer(self, input_types: _Types) -> _Types:
        """Asks ONNX for the output types, which also checks the node against its schema."""
        node = onnx.NodeProto()
        node.CopyFrom(self._node)
        # Inside a function, an input can have a name and yet be absent.
        node.input[:] = [f"x{i}" if type_ else "" for i, type_ in enumerate(input_types)]
        node.output[:] = [f"y{i}" for i in range(len(node.output))]
        node.domain = self._schema.domain
        inferred = onnx.shape_inference.infer_node_outputs(
            self._schema,
            node,
            {f"x{i}": type_.to_proto() for i, type_ in enumerate(input_types) if type_},
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in self._opsets.items()],
        )
        return tuple(
            self._output_type(index, inferred.get(f"y{index}"), input_types) if name else None
            for index, name in enumerate(self._node.output)
        )

    def _output_type(self, index: int, inferred: onnx.TypeProto | None, inputs: _Types) -> Type:
        if inferred and inferred.WhichOneof("value") and inferred != _UNTYPED_TENSOR:
            return Type.from_proto(inferred)
        # Some schemas infer nothing, or nothing without shapes, but tie the type to an input's.
        formal = self._schema.outputs[min(index, len(self._schema.outputs) - 1)]
        for parameter, type_ in zip(self._schema.inputs, inputs, strict=False):
            if type_ and parameter.type_str == formal.type_str:
                return type_
        require(len(formal.types) == 1, f"the type of output {formal.name} cannot be inferred")
        (only,) = formal.types
        name = only.removeprefix("tensor(").removesuffix(")").upper()
        element = onnx.TensorProto.DataType.Value(name)
        return Type.from_proto(onnx.helper.make_tensor_type_proto(element, None))


_UNTYPED_TENSOR = onnx.helper.make_tensor_type_proto(onnx.TensorProto.UNDEFINED, None)


def _rank_rules(
    schema: onnx.defs.OpSchema, operator: Operator
) -> Iterator[tuple[int, str, tuple[int, ...]]]:
    """The position, the name and the allowed ranks of each input whose rank the spec fixes.

    Without this check, numpy would broadcast or flatten an input of another rank.
    """
    for position, formal in enumerate(schema.inputs):
        if formal.name in operator.scalar_inputs.split():
            yield position, formal.name, (0, 1)
        elif formal.name in ("axes", *operator.vector_inputs.split()):
            yield position, formal.name, (1,)


@functools.cache
def _keywords(kernel: Kernel) -> set[str]:
    parameters = inspect.signature(kernel).parameters.values()
    return {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}


def _conform(result: Any, type_: Type) -> Value:
    """A kernel's result as a widened value of `type_`. Another kind of element is refused."""
    if result is None or isinstance(result, list | dict):
        return widen(result)
    expected = wide_dtype(type_.dtype)
    tensor = np.asarray(result, object if expected.kind == "O" else None)
    if tensor.dtype != expected:
        require(
            tensor.dtype == type_.dtype or (tensor.dtype.kind in "biu" and expected.kind in "iu"),
            f"its kernel gives {tensor.dtype} for {type_.dtype}",
        )
        tensor = tensor.astype(expected)
    if expected.kind == "O":
        require(all(isinstance(item, str) for item in tensor.flat), "it has no value for strings")
    return tensor
