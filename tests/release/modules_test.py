"""The modules and names that version 0.1 told its users to import or run."""

import importlib
import inspect
import operator
import sys

import onnx
from absl.testing import absltest

from tests.release.old_files import MODEL, ReleaseTest, X

# By module, each name with the parameters that it starts with.
NAMES = {
    "authoring": {
        "Draw": "shape dtype",
        "Dropout": "rate shared_axes",
        "Mask": "",
        "Normal": "",
        "Suite.onnx": "self name graph opset inputs gap",
        "Suite.torch": "self name make inputs outputs call opset torchscript_opset float16 gaps",
        "Tolerance": "rtol atol reason output backend",
        "Uniform": "",
        "data_path": "",
        "exports_wrong_values": "message reason link",
        "fails_to_export": "message reason link",
        "single_node": "op_type inputs outputs constants domain",
        "wrong_expected_values": "message reason link",
    },
    "oracle.graph.evaluator": {
        "Evaluator": "model",
        "Evaluator.run": "self inputs hook",
        "Evaluator.run_wide": "self inputs hook",
        "Step": "node opset inputs outputs input_dtypes output_dtypes depth compute",
    },
    "runtimes.child": {
        "Engine": "run versions",
        "Request": "model input_sets output_names options",
        "serve": "load",
    },
    "runtimes.errors": {"TooNew": "message accepts", "Unavailable": "", "Unsupported": ""},
    "runtimes.onnx_backend.main": {"load": ""},
    "runtimes.onnxruntime.main": {"load": ""},
    "runtimes.popart.main": {"load": ""},
    "runtimes.torch.main": {"load": ""},
    "runtimes.torch_export.main": {"load": ""},
}

SOURCE = """
from touchstone.authoring import Normal, Suite, Tolerance, Uniform, single_node

suite = Suite()
x = {"x": Uniform(low=1, high=2, shape=[3], dtype="float32")}
suite.onnx("node", single_node("Neg", x), opset=18, inputs=x, sets=2, seed=1)
suite.onnx(
    "text",
    "g (float[n] x) => (float[n] y) { y = Neg(x) }",
    opset=18,
    inputs={"x": Normal(mean=0, std=2)},
    dims={"n": [2, 3]},
    known=lambda x: {"y": -x},
    tolerances=[Tolerance(0, 1e-3, "By hand.")],
    weak="It is small.",
)
"""

PYTHON_RUNTIME = """
from touchstone.runtimes import child
from touchstone.runtimes.errors import Unsupported

def run(request):
    if request.options:
        raise Unsupported(f"no {request.model.name}")
    return [{request.output_names[0]: -inputs["x"]} for inputs in request.input_sets]

child.serve(lambda: child.Engine(run, {"mine": "1"}))
"""

ONNX_BACKEND = """
import types

def supports_device(device):
    return True

def prepare(model, device):
    return types.SimpleNamespace(run=lambda inputs: [-inputs[0]])
"""


class ModulesTest(ReleaseTest):
    def test_names(self):
        for path, names in NAMES.items():
            module = importlib.import_module(f"touchstone.{path}")
            for name, listed in names.items():
                with self.subTest(f"{path}.{name}"):
                    found, old = operator.attrgetter(name)(module), listed.split()
                    if old:
                        self.assertEqual([*inspect.signature(found).parameters][: len(old)], old)

    def test_the_evaluator(self):
        evaluator = importlib.import_module("touchstone.oracle.graph.evaluator").Evaluator
        doubled = evaluator(onnx.parser.parse_model(MODEL)).run(
            {"x": X}, lambda step: [2 * step.outputs[0]]
        )
        self.assertEqual(doubled["y"].tolist(), [-2, -4, -6])

    def test_a_source_on_backends_that_name_our_modules(self):
        self.write("my_backend.py", ONNX_BACKEND)
        commands = {
            "python": [self.write("runtime.py", PYTHON_RUNTIME)],
            "declines": ["runtime.py"],
            "onnx": ["-m", "touchstone.runtimes.onnx_backend.main", "my_backend"],
            "built_in": ["-m", "touchstone.runtimes.onnxruntime.main"],
        }
        options = {"declines": {"decline": True}, "built_in": {"optimization_level": "disable"}}
        flags = []
        for name, words in commands.items():
            fields = {"version": 1, "name": name, "command": [sys.executable, "-B", *words]}
            file = self.write(f"{name}.json", fields | {"options": options.get(name, {})})
            flags.append(f"--backend={file}")
        results = self.check(self.write("cases.py", SOURCE), *flags, status=1)
        self.assertCountEqual(
            [(result["case"], result["backend"], result["verdict"]) for result in results],
            [
                (case, name, "unsupported" if name == "declines" else "pass")
                for case in ("node", "text")
                for name in commands
            ],
        )


if __name__ == "__main__":
    absltest.main()
