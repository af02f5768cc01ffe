"""One node of a standard operator: which kernel runs it, and what types it gives."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.cases.values import Value
from touchstone.oracle.graph.attributes import read_attributes
from touchstone.oracle.graph.errors import require
from touchstone.oracle.graph.operators.family import Call, Kernel
from touchstone.oracle.graph.types import Type, Typed, wide_dtype, widen

_Types = tuple[Type | None, ...]


class KernelNode:
    """A node that a kernel computes, with its attributes read and its types inferred only once."""

    def __init__(
        self,
        node: onnx.NodeProto,
        schema: onnx.defs.OpSchema,
        opsets: Mapping[str, int],
        kernel: Kernel,
    ) -> None:
        self._node = node
        self._schema = schema
        self._opsets = opsets
        self._kernel = functools.partial(kernel, **read_attributes(node, schema))
        self._takes_call = _takes_call(kernel)
        self._inferred: dict[_Types, tuple[_Types, Call]] = {}

    def __call__(self, inputs: Sequence[Typed]) -> list[Typed]:
        input_types = tuple(item.type for item in inputs)
        if input_types not in self._inferred:
            self._inferred[input_types] = self._infer(input_types)
        output_types, call = self._inferred[input_types]
        values = [item.value for item in inputs]
        result = self._kernel(*values, call=call) if self._takes_call else self._kernel(*values)
        results = result if isinstance(result, tuple) else (result,)
        return [
            Typed(type_ and _conform(results[index], type_), type_)
            for index, type_ in enumerate(output_types)
        ]

    def _infer(self, input_types: _Types) -> tuple[_Types, Call]:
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
        output_types = tuple(
            self._output_type(index, inferred.get(f"y{index}"), input_types) if name else None
            for index, name in enumerate(self._node.output)
        )
        return output_types, Call(
            self._schema.since_version,
            [type_.dtype if type_ else None for type_ in input_types],
            [type_.dtype if type_ else None for type_ in output_types],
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


@functools.cache
def _takes_call(kernel: Kernel) -> bool:
    return "call" in inspect.signature(kernel).parameters


def _conform(result: Any, type_: Type) -> Value:
    """A kernel's result as a wide value. The wrong kind of element is a fault of the kernel."""
    if result is None or isinstance(result, list):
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
