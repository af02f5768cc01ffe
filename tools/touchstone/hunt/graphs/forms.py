"""How an operator takes its arguments in one opset, as its schema says."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.hunt.graphs import graph
from touchstone.hunt.graphs.graph import DType, Value
from touchstone.hunt.knobs import InvalidChoices
from touchstone.numerics.values import Tensor

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_FLOAT = onnx.defs.OpSchema.AttrType.FLOAT
_PLAIN_TYPES = {"f": "float32", "i": "int64", "b": "bool"}
# These operators change meaning with their count of outputs, so they get no unnamed extra one.
_COUNT_OUTPUTS = ("BatchNormalization",)
# Optional attributes that are never left out, since other arguments' shapes follow from them.
_NEEDED_ALL_THE_SAME = {"hidden_size", "direction", "group", "strides", "num_outputs", "block_size"}


class Form:
    """One version of an operator.

    Attributes:
        most_inputs: How many inputs it has with all the optional ones; 0 if none is optional.
        most_outputs: The same, for its outputs.
    """

    def __init__(self, schema: onnx.defs.OpSchema) -> None:
        inputs, outputs = schema.inputs, schema.outputs
        self.most_inputs = len(inputs) * any(x.option == _OPTIONAL for x in inputs)
        has_spare = outputs[-1].option == _OPTIONAL and schema.name not in _COUNT_OUTPUTS
        self.most_outputs = len(outputs) * has_spare
        self.gives_sequence = all(name.startswith("seq") for name in outputs[0].types)
        self.optional_attributes = {n for n, a in schema.attributes.items() if not a.required}
        self.optional_attributes -= _NEEDED_ALL_THE_SAME
        self._attributes = {name: each.type for name, each in schema.attributes.items()}
        self._places = {x.name.lower(): place for place, x in enumerate(inputs)}
        self._variables = [x.type_str for x in inputs]
        self._first_types = frozenset(inputs[0].types if inputs else ())

    def takes(self, dtype: DType) -> bool:
        """Whether the operator's first input may have the type `dtype`."""
        name = onnx.TensorProto.DataType.Name(graph.element_of(dtype)).lower()
        return f"tensor({name})" in self._first_types

    def bind(
        self, operands: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[list[Value | Tensor | None], dict[str, Any]]:
        """Sorts arguments into a node's inputs and attributes. None is an input left out."""
        inputs, attributes = dict(enumerate(operands)), {}
        for name, value in keywords.items():
            if value is None:
                continue
            if name in self._attributes and not isinstance(value, Value):
                attributes[name] = float(value) if self._attributes[name] == _FLOAT else value
            elif name in self._places:
                inputs[self._places[name]] = value
            else:
                raise InvalidChoices(f"this version takes no {name}")
        given = {place: x for place, x in inputs.items() if x is not None}
        bound = {self._variable(at): x.dtype for at, x in given.items() if hasattr(x, "dtype")}
        return [
            _typed(given.get(place), bound.get(self._variable(place)))
            for place in range(max(given, default=-1) + 1)
        ], attributes

    def _variable(self, place: int) -> str:
        return str(self._variables[min(place, len(self._variables) - 1)])


@functools.cache
def of(op_type: str, opset: int) -> Form:
    return Form(graph.schema(op_type, opset))


def _typed(given: Any, dtype: DType | None) -> Value | Tensor | None:
    """Plain numbers take the type of the operands that they must agree with."""
    if given is None or isinstance(given, Value):
        return given
    plain = np.asarray(given)
    if hasattr(given, "dtype"):
        return plain
    return plain.astype(dtype or _PLAIN_TYPES[plain.dtype.kind if plain.size else "i"])
