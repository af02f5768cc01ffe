"""Runs a model on tract. docs/engines.md lists the options."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tract

from touchstone.runtimes import errors, protocol
from touchstone.runtimes.child import Request
from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.tract import settings

if TYPE_CHECKING:
    from touchstone.numerics.values import Tensor, Value, Values

_LIMITS = re.compile(
    r"Unimplemented\(|[Uu]nsupported|not support|are supported|Unknown (DatumType|scatter)"
    r"|unknown ONNX TensorProto|has no type value|(not|a|be) const|can not be typed"
    r"|is not a number|in-place not defined"
)


def run(request: Request) -> list[Values]:
    variables, transforms = settings.of(request.options)
    os.environ.update(variables)
    try:
        return [_run(request, inputs, transforms) for inputs in request.input_sets]
    except tract.TractError as error:
        raise errors.from_message(str(error), _LIMITS) from error


def _run(request: Request, inputs: Values, transforms: list[str]) -> Values:
    try:
        model, tensors = _load(request.model, inputs, sized=True)
    except tract.TractError as error:
        if "Sym(" not in str(error):
            raise
        # The model names a size on inner tensors too, so it must stay a symbol.
        model, tensors = _load(request.model, inputs, sized=False)
    for transform in transforms:
        model.transform(transform)
    results = model.into_runnable().run(tensors)
    return dict(zip(request.output_names, map(_fetch, results), strict=True))


def _load(path: Path, inputs: Values, *, sized: bool) -> tuple[tract.Model, list[Tensor]]:
    """The model with its inputs. If `sized`, it is for their sizes alone, as tract advises."""
    loaded = tract.onnx().load(path)
    names = [loaded.input_name(index) for index in range(loaded.input_count())]
    for name in inputs.keys() - names:
        raise Unsupported(f"tract takes the input {name!r} as a constant, since it has a default")
    tensors = [_tensor(inputs[name]) for name in names]
    for index, x in enumerate(tensors if sized else ()):
        kind = "bool" if x.dtype.kind == "b" else f"{x.dtype.kind}{8 * x.itemsize}"
        loaded.set_input_fact(index, ",".join([*map(str, x.shape), kind]))
    return loaded.into_model(), tensors


def _tensor(value: Value) -> Tensor:
    if not isinstance(value, np.ndarray):
        raise Unsupported("tract takes only tensors as inputs")
    name = protocol.name_of(value.dtype)
    if value.dtype.kind not in "biuf" or not protocol.is_numpy(name):
        raise Unsupported(f"tract's Python binding has no {name.replace('object', 'string')}")
    return value


def _fetch(result: tract.Tensor) -> Tensor:
    if "TDim" in result.dump():  # What Shape and Size give, which has no type in Python.
        result = result.convert_to(tract.DatumType.I64)
    return np.asarray(result.to_numpy())
