"""Operators that look categories up. To look up a float that was computed is a decision."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import Undefined, require, require_defined
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.checks import truncate
from touchstone.oracle.graph.operators.family import Call, Steps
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


@OPERATORS.define("LabelEncoder", Rounding.IN_STEPS, since=2)
@OPERATORS.define("LabelEncoder", Rounding.IN_STEPS, since=4)
def label_encoder(
    x: Tensor,
    *,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Tensor | None = None,
    call: Call,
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
    call: Call,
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
