"""Operators that make or read maps. Runtimes give one row where the spec speaks of a vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from touchstone.numerics.floats import wide_dtype
from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require, require_defined
from touchstone.numerics.values import Map, Tensor, Value, as_map, columns
from touchstone.oracle.graph.operators.checks import one_of, truncate
from touchstone.oracle.graph.operators.family import Call
from touchstone.oracle.graph.operators.ml import parts

OPERATORS = parts.family()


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
    call: Call,
) -> Tensor:
    keys = parts.only(int64_vocabulary=int64_vocabulary, string_vocabulary=string_vocabulary)
    unknown = sorted(x.keys() - keys.tolist())
    require_defined(not unknown, f"its vocabulary lacks {unknown}")
    dtype = wide_dtype(call.output_dtype)
    return np.array([[x.get(key, "" if dtype.kind == "O" else 0) for key in keys.tolist()]], dtype)


@OPERATORS.define("CastMap", Rounding.PASSIVE)
def cast_map(x: Map, *, cast_to: str, map_form: str, max_map: int, call: Call) -> Any:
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
