"""Values for inputs that have an initializer, which is then only their default."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from touchstone.cases import signature
from touchstone.cases.errors import InputError
from touchstone.cases.io import model_files
from touchstone.cases.signature import Port

# Before this version every weight had to be listed as an input, and runtimes treat it as constant.
_FIRST_IR_WITH_DEFAULTS = 4


def with_input_defaults(
    path: Path, model: onnx.ModelProto, given: Sequence[Mapping[str, Any]]
) -> tuple[list[Port], list[dict[str, Any]]]:
    """The inputs to feed, and the input sets `given`, completed with the inputs' defaults.

    An input's initializer is only its default. Such an input gets a value in every set or in none.
    """
    ports, sets = signature.inputs(model), [dict(each) for each in given]
    named = [
        p for p in signature.all_inputs(model) if p.has_default and any(p.name in s for s in sets)
    ]
    weights = {t.name: t for t in model_files.load(path).graph.initializer} if named else {}
    for port in named:
        if port.name not in weights:
            raise InputError(f"input {port.name!r} is a sparse weight, which takes no value")
        default = onnx.numpy_helper.to_array(weights[port.name])
        if model.ir_version >= _FIRST_IR_WITH_DEFAULTS:
            ports.append(port)
            sets = [{port.name: default} | each for each in sets]
        elif not all(np.array_equal(each.pop(port.name, default), default) for each in sets):
            raise InputError(
                f"input {port.name!r} differs from its initializer, which at IR version "
                f"{model.ir_version} is a constant"
            )
    return ports, sets
