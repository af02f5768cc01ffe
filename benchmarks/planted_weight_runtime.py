"""onnxruntime, which first multiplies the weight that its option `weight` names by `factor`."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from touchstone.cases import graphs
from touchstone.cases.io import model_files
from touchstone.numerics.values import Values, is_float
from touchstone.runtimes import child
from touchstone.runtimes.onnxruntime import main as onnxruntime

_NO_WEIGHTS = ("nodes_hitrates", "keys_", "membership_values")


def in_attributes(model: onnx.ModelProto) -> dict[str, onnx.AttributeProto]:
    """The weights of the operators of ai.onnx.ml. Zeros, which no factor changes, are none."""
    return {
        f"{node.name or node.output[0]}.{attribute.name}": attribute
        for node in graphs.all_nodes(model)
        for attribute in node.attribute
        if node.domain == "ai.onnx.ml"
        and not attribute.name.startswith(_NO_WEIGHTS)
        and (any(attribute.floats) or _is_float(attribute.t))
    }


def _is_float(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_type) and is_float(numpy_helper.to_array(tensor).dtype)


def _plant(model: onnx.ModelProto, name: str, factor: float) -> None:
    tensors = [tensor for tensor in graphs.all_tensors(model) if tensor.name == name]
    if attribute := in_attributes(model).get(name):
        attribute.floats[:] = [value * factor for value in attribute.floats]
        tensors = [attribute.t] if attribute.HasField("t") else []
    for tensor in tensors:
        right = numpy_helper.to_array(tensor)
        wrong = (right.astype(np.float64) * factor).astype(right.dtype)
        tensor.CopyFrom(numpy_helper.from_array(wrong, tensor.name))


def _load() -> child.Engine:
    engine = onnxruntime.load()

    def run(request: child.Request) -> Sequence[Values] | child.PartlyRun:
        options = dict(request.options)
        name, factor = options.pop("weight"), options.pop("factor")
        model = model_files.load(request.model)
        _plant(model, name, factor)
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            model_files.save(model, path)
            return engine.run(dataclasses.replace(request, model=path, options=options))

    return child.Engine(run, engine.versions)


if __name__ == "__main__":
    child.serve(_load)
