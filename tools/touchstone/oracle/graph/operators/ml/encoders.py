"""Operators that look up categories, and those that make or read maps.

Looking up a computed float is a decision, which can have near ties. Where the spec makes a vector
of a map, runtimes give a matrix of one row.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from touchstone.numerics.floats import wide_dtype
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import Undefined, require, require_defined
from touchstone.numerics.steps import Steps
from touchstone.numerics.values import Map, Tensor, Value, as_map, columns
from touchstone.oracle.graph.operators.checks import one_of, truncate
from touchstone.oracle.graph.operators.family import IN_STEPS, NodeCall
from touchstone.oracle.graph.operators.ml import parts

OPERATORS = parts.family()

_ABSENT = -1


@OPERATORS.define("CategoryMapper", Rounding.PASSIVE)
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int,
    default_string: str,
) -> Tensor:
    require_defined(len(cats_int64s) == len(cats_strings), "its two lists differ in length")
    if x.dtype == object:
        return np.array([*cats_int64s, default_int64])[_places(x, cats_strings)]
    return np.array([*cats_strings, default_string], object)[_places(x, cats_int64s)]


@OPERATORS.define("LabelEncoder", Rounding.PASSIVE)
def label_encoder_1(x: Tensor, *, classes_strings: Sequence[str] = (), **defaults: Any) -> Tensor:
    numbers = range(len(classes_strings))
    return category_mapper(x, cats_int64s=numbers, cats_strings=classes_strings, **defaults)


@OPERATORS.define("LabelEncoder", IN_STEPS, since=2)
@OPERATORS.define("LabelEncoder", IN_STEPS, since=4)
def label_encoder(
    x: Tensor,
    *,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Tensor | None = None,
    call: NodeCall,
    step: Steps,
    **lists: Any,
) -> Any:
    """`lists` are the `keys_*` and `values_*` of its version."""
    keys, values = (
        parts.only(**{name: each for name, each in lists.items() if name.startswith(role)})
        for role in ("keys_", "values_")
    )
    require_defined(keys.shape == values.shape, "its keys and values differ in number")
    identity = _by_bits if call.version == 2 else _by_value
    if call.version == 2:
        _require_distinct([*map(identity, keys.tolist())])
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    table = np.array(
        [*values, default if default_tensor is None else default_tensor.item()], values.dtype
    )

    def look_up(x: Tensor) -> Tensor:
        return _places(parts.as_held(x, call.input_dtype(0)), keys.tolist(), identity)

    return table[step(Rounding.EXACT, look_up, x)]


@OPERATORS.define("OneHotEncoder", Rounding.STEP)
def one_hot_encoder(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int,
    call: NodeCall,
) -> Tensor:
    categories: Sequence[Hashable] = cats_strings if x.dtype == object else cats_int64s
    require_defined(categories, "it has no categories of its input's type")
    _require_distinct(categories)
    if x.dtype == np.float64:
        x = truncate(parts.as_held(x, call.input_dtype(0)), np.dtype(np.int64))
    places = _places(x, categories)
    if not zeros and (unknown := x[places == _ABSENT].tolist()):
        raise Undefined(f"{unknown[0]!r} is none of its categories")
    return np.asarray(places[..., np.newaxis] == np.arange(len(categories)), float)


def _by_value(key: Hashable) -> Hashable:
    return None if key != key else key  # Any NaN finds any other.


def _by_bits(key: Hashable) -> Hashable:
    return (0, math.copysign(1, key)) if isinstance(key, float) and key == 0 else _by_value(key)


def _places(
    x: Tensor, keys: Sequence[Hashable], identity: Callable[[Hashable], Hashable] = _by_value
) -> Tensor:
    """Where each element is in `keys`. Of a key that is repeated, the last counts."""
    index = {identity(key): place for place, key in enumerate(keys)}
    found = [index.get(identity(item), _ABSENT) for item in x.ravel().tolist()]
    return np.array(found, np.int64).reshape(x.shape)


def _require_distinct(keys: Sequence[Hashable]) -> None:
    require(len(set(keys)) == len(keys), "the spec does not say which of two equal keys counts")


@OPERATORS.define("ZipMap", Rounding.PASSIVE)
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[Value]:
    keys = parts.only(
        classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings
    )
    rows = parts.rows(x)
    require_defined(rows.shape[1] == len(keys), f"{len(keys)} keys for {rows.shape[1]} columns")
    require(len(set(keys)) == len(keys), "the spec does not say which of two equal keys counts")
    return [as_map(keys, row) for row in rows]


@OPERATORS.define("DictVectorizer", Rounding.PASSIVE)
def dict_vectorizer(
    x: Map,
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
    call: NodeCall,
) -> Tensor:
    keys = parts.only(int64_vocabulary=int64_vocabulary, string_vocabulary=string_vocabulary)
    unknown = sorted(x.keys() - keys.tolist())
    require_defined(not unknown, f"its vocabulary lacks {unknown}")
    dtype = wide_dtype(call.output_dtype)
    return np.array([[x.get(key, "" if dtype.kind == "O" else 0) for key in keys.tolist()]], dtype)


@OPERATORS.define("CastMap", Rounding.PASSIVE)
def cast_map(x: Map, *, cast_to: str, map_form: str, max_map: int, call: NodeCall) -> Any:
    one_of("cast_to", cast_to, ("TO_FLOAT", "TO_INT64", "TO_STRING"))
    one_of("map_form", map_form, ("DENSE", "SPARSE"))
    keys, values = columns(x)
    is_text = call.input_dtype(0).kind == "O"
    if cast_to == "TO_STRING":
        require(is_text, "the spec does not say how to write a float")
        values = values.astype(object)
    elif cast_to == "TO_FLOAT":
        values = parts.as_held(values.astype(float), call.output_dtype)
    else:
        values = values.astype(np.int64) if is_text else truncate(values, call.output_dtype)
    if map_form == "DENSE":
        return values[np.newaxis]
    require_defined(((keys >= 0) & (keys < max_map)).all(), f"a key is not below {max_map}")
    require(cast_to != "TO_STRING" or len(keys) == max_map, "the spec gives no string for a gap")
    row = np.zeros((1, max_map), values.dtype)
    row[0, keys] = values
    return row
