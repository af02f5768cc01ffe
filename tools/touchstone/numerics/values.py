"""The values that models take and give, in the one form that all of Touchstone uses.

A tensor is a numpy array: types that numpy lacks come from ml_dtypes, and strings are `str` in an
object array. A sequence is a list. An optional is its content, or None. A map is a dict from
`int` or `str` to numpy scalars of one type, or to `str`.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Tensor: TypeAlias = npt.NDArray[Any]
Map: TypeAlias = dict[Any, Any]
Value: TypeAlias = "Tensor | Map | list[Value] | None"
Values: TypeAlias = "dict[str, Value]"


@functools.cache  # numpy works out a type's name in Python, each time.
def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is a real floating-point type. Most of ml_dtypes' are not of kind "f"."""
    return dtype.name.startswith(("float", "bfloat"))


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OUS" else dtype.name


def describe(value: Value) -> str:
    """A value's type and shape, such as `float32[1, 8]`."""
    if value is None:
        return "an empty optional"
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    if isinstance(value, dict):
        types = " to ".join(dtype_name(part.dtype) for part in columns(value))
        return f"a map of {len(value)} from {types}" if value else "an empty map"
    return f"{dtype_name(value.dtype)}{list(value.shape)}"


def leaves(values: Mapping[str, Value]) -> Iterator[tuple[str, Tensor]]:
    """Every tensor in `values` with its label: its name, or `name[2]` inside a sequence.

    A map gives its keys and then its values. So does a table, with a row of values for each map.
    """
    for name, value in values.items():
        if table := as_table(value):
            yield from zip((f"{name} keys", name), table, strict=True)
        elif isinstance(value, list):
            yield from leaves({f"{name}[{i}]": item for i, item in enumerate(value)})
        elif value is not None and not isinstance(value, dict):
            yield name, value


def is_identical(these: Mapping[str, Value], those: Mapping[str, Value]) -> bool:
    """Whether `those` have each of `these` values too, to the bit."""

    def bits(values: Mapping[str, Value]) -> list[object]:
        return [
            (label, describe(x), x.tolist() if x.dtype.kind == "O" else x.tobytes())
            for label, x in leaves(values)
        ]

    return bits(these) == bits({name: those.get(name) for name in these})


def repeated(tensor: Tensor, axis: int) -> Tensor:
    """The elements whose value comes more than once in their line along `axis`."""
    lines = np.moveaxis(tensor.astype(float) if is_float(tensor.dtype) else tensor, axis, -1)
    order = np.argsort(lines, axis=-1)
    ordered = np.take_along_axis(lines, order, -1)
    twice, found = np.zeros(lines.shape, bool), np.zeros(lines.shape, bool)
    twice[..., 1:] = ordered[..., 1:] == ordered[..., :-1]
    twice[..., :-1] |= twice[..., 1:]
    np.put_along_axis(found, order, twice, -1)
    return np.moveaxis(found, -1, axis)


def as_map(keys: Tensor, values: Tensor) -> Map:
    return dict(zip(keys.tolist(), values, strict=True))


def columns(entries: Map) -> tuple[Tensor, Tensor]:
    """A map's keys in ascending order, and their values."""
    keys = sorted(entries)
    return _vector(keys, np.int64), _vector([entries[key] for key in keys], np.float32)


def as_table(value: Value) -> tuple[Tensor, Tensor] | None:
    """The `columns` of a map, or of a sequence of maps that have the same keys, as ZipMap's do."""
    if isinstance(value, dict):
        return columns(value) if value else None
    if not (isinstance(value, list) and value and isinstance(first := value[0], dict) and first):
        return None
    rows = [row for row in value if isinstance(row, dict) and row.keys() == first.keys()]
    if len(rows) < len(value):
        return None
    keys = sorted(first)
    cells = _vector([row[key] for row in rows for key in keys], np.float32)
    return _vector(keys, np.int64), cells.reshape(len(rows), len(keys))


def _vector(items: list[Any], if_empty: type) -> Tensor:
    if not items:
        return np.zeros(0, if_empty)
    return np.array(items, object if isinstance(items[0], str) else None)
