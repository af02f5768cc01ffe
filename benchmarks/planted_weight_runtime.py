"""onnxruntime, which first multiplies the tensor that its option `weight` names by `factor`."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from touchstone.cases import graphs
from touchstone.cases.io import model_files
from touchstone.cases.values import Values
from touchstone.runtimes import child
from touchstone.runtimes.onnxruntime import main as onnxruntime


def _load() -> child.Engine:
    engine = onnxruntime.load()

    def run(request: child.Request) -> Sequence[Values] | child.PartlyRun:
        options = dict(request.options)
        name, factor = options.pop("weight"), options.pop("factor")
        model = model_files.load(request.model)
        for tensor in graphs.all_tensors(model):
            if tensor.name == name:
                right = numpy_helper.to_array(tensor)
                wrong = (right.astype(np.float64) * factor).astype(right.dtype)
                tensor.CopyFrom(numpy_helper.from_array(wrong, name))
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            model_files.save(model, path)
            return engine.run(dataclasses.replace(request, model=path, options=options))

    return child.Engine(run, engine.versions)


if __name__ == "__main__":
    child.serve(_load)
