"""How values cross between the harness and a child. docs/adding-a-backend.md is the specification.

Both sides use this module, so it needs only numpy and runs on Python 3.8.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from touchstone.numerics.values import Value, Values

VERSION = 1


def encode_sets(
    sets: Sequence[Mapping[str, Value]], folder: Path, prefix: str, *, relative: bool = False
) -> list[Any]:
    """The JSON for some input or output sets, whose tensors this writes into `folder`."""
    numbers = itertools.count()

    def store(content: bytes) -> str:
        path = folder / f"{prefix}_{next(numbers)}.bin"
        path.write_bytes(content)
        return path.name if relative else str(path)

    return [[{"name": name, **_encode(v, store)} for name, v in each.items()] for each in sets]


def decode_sets(sets: Sequence[Sequence[Mapping[str, Any]]]) -> list[Values]:
    decoded = [{item["name"]: _decode(item) for item in each} for each in sets]
    if list(map(len, decoded)) != list(map(len, sets)):
        raise ValueError("a name is used twice in one set")
    return decoded


def changed(
    stored: Sequence[Sequence[Mapping[str, Any]]], sets: Sequence[Mapping[str, Value]]
) -> list[tuple[int, str]]:
    """The values that no longer equal their stored form, each as its set's index and its name."""
    return [
        (index, item["name"])
        for index, items in enumerate(stored)
        for item in items
        if _encode(_decode(item), bytes) != _encode(sets[index][item["name"]], bytes)
    ]


def load_types(sets: Sequence[Sequence[Mapping[str, Any]]]) -> None:
    """Imports ml_dtypes if the sets need it. That takes a second, which no fork should repeat."""
    for name in {item["dtype"] for each in sets for item in each if "file" in item}:
        dtype_named(name)


def is_numpy(name: str) -> bool:
    return name == "bool" or hasattr(np, name)


def dtype_named(name: str) -> np.dtype[Any]:
    """Without ml_dtypes, one of its types is a record whose only field, so named, has the bits."""
    if not is_numpy(name):
        try:
            import ml_dtypes  # noqa: F401 - It teaches numpy the names of its types.
        except ImportError:
            return np.dtype([(name, "u2" if name == "bfloat16" else "u1")])
    return np.dtype(name)


def name_of(dtype: np.dtype[Any]) -> str:
    return dtype.names[0] if dtype.names else dtype.name


def _encode(value: Value, store: Callable[[bytes], object]) -> dict[str, Any]:
    if value is None:
        return {"none": True}
    if isinstance(value, (list, tuple)):
        return {"sequence": [_encode(item, store) for item in value]}
    if isinstance(value, Mapping):
        items = list(value.values())
        # Engines give Python's floats for a map of float32, which is what ZipMap makes.
        values = np.array(items, np.float32 if all(type(x) is float for x in items) else None)
        keys = [key if isinstance(key, str) else operator.index(key) for key in value]
        return {"keys": keys, "values": _encode(values, store)}
    array = np.asarray(value)
    if array.dtype.kind in "OUS":
        strings = [s.decode() if isinstance(s, bytes) else s for s in array.ravel().tolist()]
        return {"dtype": "string", "shape": array.shape, "strings": strings}
    file = store((array if array.dtype.isnative else array.byteswap()).tobytes())
    return {"dtype": name_of(array.dtype), "shape": array.shape, "file": file}


def _decode(item: Mapping[str, Any]) -> Value:
    if item.get("none"):
        return None
    if "sequence" in item:
        return [_decode(each) for each in item["sequence"]]
    if "keys" in item:
        keys, values = item["keys"], np.asarray(_decode(item["values"]))
        is_alike = {type(key) for key in keys} in (set(), {int}, {str})
        if not is_alike or values.shape != (len(keys),) or len(set(keys)) < len(keys):
            raise ValueError("a map needs distinct keys of one type, and a value for each")
        return {key: values[index] for index, key in enumerate(keys)}
    if min(item["shape"], default=0) < 0:
        raise ValueError(f"{item['shape']} is not a shape")
    if item["dtype"] == "string":
        return np.array(item["strings"], dtype=object).reshape(item["shape"])
    content = bytearray(Path(item["file"]).read_bytes())
    return np.frombuffer(content, dtype_named(item["dtype"])).reshape(item["shape"])
