"""What a model declares about an input or output, and whether a value fits that.

The name of a dimension may be a formula of others, such as `past_sequence_length + 1`.
"""

import ast
import contextlib
import dataclasses
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.errors import InputError
from touchstone.cases.io.protos import Kind
from touchstone.numerics.values import Value, Values, columns, describe, dtype_name

# A size, the name of a dynamic size, or None for a dynamic size without a name.
Dimension = int | str | None

_LONGEST_FORMULA = 200
_ARITHMETIC: Mapping[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or output. `dtype` and `shape` are None where the model does not declare them.

    Attributes:
        has_default: Whether it is an input with an initializer, which needs no value.
        entries: For a map, or a sequence of maps, the types of the keys and of the values.
    """

    name: str
    kind: Kind = Kind.TENSOR
    dtype: np.dtype[Any] | None = None
    shape: tuple[Dimension, ...] | None = None
    has_default: bool = False
    entries: tuple[np.dtype[Any], np.dtype[Any]] | None = None

    @classmethod
    def of(cls, value: onnx.ValueInfoProto) -> "Port":
        def dtype_of(element: int) -> np.dtype[Any]:
            if element not in onnx.helper.get_all_tensor_dtypes():
                raise InputError(f"{value.name!r} has the unknown type {element}")
            return onnx.helper.tensor_dtype_to_np_dtype(element)

        declared = value.type.tensor_type
        dtype = dtype_of(declared.elem_type) if declared.elem_type else None
        shape = entries = None
        for each in (value.type.map_type, value.type.sequence_type.elem_type.map_type):
            if each.key_type:
                entries = dtype_of(each.key_type), dtype_of(each.value_type.tensor_type.elem_type)
        if declared.HasField("shape"):
            shape = tuple(map(_dimension, declared.shape.dim))
        return cls(value.name, Kind.of(value), dtype, shape, entries=entries)

    def __str__(self) -> str:
        if self.kind is not Kind.TENSOR:
            if not self.entries:
                return f"a {self.kind}"
            maps = "a map" if self.kind is Kind.MAP else "a sequence of maps"
            return f"{maps} from {' to '.join(map(dtype_name, self.entries))}"
        sizes = (
            ["..."] if self.shape is None else ["?" if d is None else str(d) for d in self.shape]
        )
        return f"{'' if self.dtype is None else dtype_name(self.dtype)}[{', '.join(sizes)}]"

    def fits_shape(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        sizes = zip(self.shape, shape, strict=False)
        fixed_agree = all(want == got for want, got in sizes if isinstance(want, int))
        return len(self.shape) == len(shape) and fixed_agree

    def fits(self, value: Value) -> bool:
        if self.entries:
            maps = [value] if self.kind is Kind.MAP else value
            return isinstance(maps, list) and all(map(self._fits_map, maps))
        if self.kind is not Kind.TENSOR:
            return self.kind is Kind.OPTIONAL or isinstance(value, list)
        if not isinstance(value, np.ndarray):
            return False
        return (self.dtype is None or self.dtype == value.dtype) and self.fits_shape(value.shape)

    def _fits_map(self, value: Value) -> bool:
        if not isinstance(value, dict):
            return False
        return not value or tuple(part.dtype for part in columns(value)) == self.entries


def inputs(model: onnx.ModelProto) -> list[Port]:
    return [Port.of(value) for value in graphs.real_inputs(model)]


def all_inputs(model: onnx.ModelProto) -> list[Port]:
    """The inputs, including those that have an initializer."""
    real = {value.name for value in graphs.real_inputs(model)}
    ports = map(Port.of, model.graph.input)
    return [dataclasses.replace(port, has_default=port.name not in real) for port in ports]


def required(ports: Sequence[Port]) -> list[Port]:
    return [port for port in ports if not port.has_default]


def outputs(model: onnx.ModelProto) -> list[Port]:
    return list({value.name: Port.of(value) for value in model.graph.output}.values())


def bind(values: Mapping[str, Value], ports: Sequence[Port], what: str) -> Values:
    """`values` in the order of `ports`, which they must match in names, types and shapes."""
    check_names(values, ports, what)
    ports = [port for port in ports if port.name in values or not port.has_default]
    for port in ports:
        if port.name not in values:
            raise InputError(f"{what} {port.name!r} is missing")
        if not port.fits(values[port.name]):
            found = describe(values[port.name])
            raise InputError(f"{what} {port.name!r} is {found}, but the model declares {port}")
    return {port.name: values[port.name] for port in ports}


def check_names(given: Mapping[str, object], ports: Sequence[Port], what: str) -> None:
    names = [port.name for port in ports]
    for name in given:
        if name not in names:
            shown = [port.name for port in required(ports)]
            raise InputError(f"the model has no {what} {name!r}; it has {shown}")


def _dimension(dimension: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:  # Some exporters write -1.
        return int(dimension.dim_value)
    return None if dimension.dim_param in ("", "?") else str(dimension.dim_param)


def is_formula(name: str, dimensions: Collection[str]) -> bool:
    """Whether a dimension's name is a formula of other `dimensions`, such as `2*s0`."""
    return evaluate_formula(name, dimensions, lambda other: 2) is not None


def evaluate_formula(
    name: str, dimensions: Collection[str], size_of: Callable[[str], int]
) -> int | None:
    """The size, if `name` is arithmetic on whole numbers and other `dimensions`."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(other) if other in dimensions:
                return size_of(other)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](value(left), value(right))
        raise ValueError(name)

    with contextlib.suppress(SyntaxError, ValueError, ZeroDivisionError):
        if len(name) <= _LONGEST_FORMULA and any(sign in name for sign in "+-*/"):
            return value(ast.parse(name.strip(), mode="eval").body)
    return None
