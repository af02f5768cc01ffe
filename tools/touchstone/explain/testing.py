"""A runtime for tests and benchmarks: onnxruntime, with a fault planted at chosen nodes."""

import dataclasses
import json
import os
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases.io import model_files
from touchstone.numerics.values import Values
from touchstone.runtimes import backend, child
from touchstone.runtimes.onnxruntime import main as onnxruntime

_ARITHMETIC = {
    "scale": ("Mul", np.float32(1.01)),
    "offset": ("Add", np.float32(0.01)),
    "off_by_one": ("Add", np.int64(1)),
}


def backend_file(folder: Path, fault: str, at: str) -> Path:
    """Describes a backend with a fault at each node that has `at` as its name or operator.

    Args:
        fault: error, crash, hang; for a float32 output scale, offset, float16; for an int64 one
            off_by_one.
    """
    real = backend.resolve("onnxruntime")
    fields = {
        "version": backend.VERSION,
        "name": "planted",
        "command": [*real.command[:-1], "touchstone.explain.testing"],
        "options": {"fault": fault, "at": at},
        "env": real.env,
    }
    path = folder / "planted.json"
    path.write_text(json.dumps(fields))
    return path


def _load() -> child.Engine:
    engine = onnxruntime.load()

    def run(request: child.Request) -> Sequence[Values] | child.PartlyRun:
        options = dict(request.options)
        fault, at = options.pop("fault"), options.pop("at")
        model = model_files.load(request.model)
        for index, node in reversed(list(enumerate(model.graph.node))):
            if at in (node.name, node.op_type):
                for extra in reversed(_plant(fault, node)):
                    model.graph.node.insert(index + 1, extra)
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            onnx.save(model, file.name)
            return engine.run(dataclasses.replace(request, model=Path(file.name), options=options))

    return child.Engine(run, engine.versions)


def _plant(fault: str, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The nodes to put after `node`, whose first output is renamed for them."""
    if fault == "error":
        raise RuntimeError(f"the kernel of {node.name} is out of order")
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "hang":
        signal.pause()
    output = node.output[0]
    right, operand = f"{output} right", f"{output} operand"
    node.output[0] = right
    if fault == "float16":
        return [
            helper.make_node("Cast", [right], [operand], to=onnx.TensorProto.FLOAT16),
            helper.make_node("Cast", [operand], [output], to=onnx.TensorProto.FLOAT),
        ]
    op_type, amount = _ARITHMETIC[fault]
    value = numpy_helper.from_array(np.asarray(amount))
    return [
        helper.make_node("Constant", [], [operand], value=value),
        helper.make_node(op_type, [right, operand], [output]),
    ]


if __name__ == "__main__":
    child.serve(_load)
