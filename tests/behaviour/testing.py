"""A test double: onnxruntime, with a fault in how a session behaves."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from touchstone.runtimes import backend, child

_FOLDER = tempfile.TemporaryDirectory()


def model(graph, opset=21, **weights):
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')
    tensors = (numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    made.graph.initializer.extend(tensors)
    return made


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def check(checked, fault="y", inputs=None, *, when="True", **keywords):
    """The result on a backend whose every output is the Python expression `fault`.

    The expression finds the right output in `y`, the inputs in `x`, this output's right values in
    the session's earlier runs in `earlier`, and the model's operators in `operators`.

    Args:
        when: An expression too. Unless it holds, the output is right.
    """
    from touchstone import api

    path = Path(_FOLDER.name, "double.json")
    if not path.exists():
        real = backend.resolve("onnxruntime")
        command = [*real.command[:-1], __name__]
        fields = {"version": 1, "name": "double", "command": command, "env": real.env}
        path.write_text(json.dumps(fields))
    options = {"fault": f"({fault}) if {when} else y"}
    return api.check(checked, inputs, backends=path, options=options, **keywords)[0]


def _load():
    from touchstone.runtimes.onnxruntime import main

    engine = main.load()

    def run(request):
        right = engine.run(child.Request(request.model, request.input_sets, (), {}))
        operators = {node.op_type for node in onnx.load(request.model).graph.node}

        def faulty(index, name):
            names = {"np": np, "x": request.input_sets[index], "operators": operators}
            names |= {"y": right[index][name], "earlier": [each[name] for each in right[:index]]}
            return eval(request.options["fault"], names)

        return [{name: faulty(i, name) for name in each} for i, each in enumerate(right)]

    return child.Engine(run, {"double": "1"})


if __name__ == "__main__":
    child.serve(_load)
