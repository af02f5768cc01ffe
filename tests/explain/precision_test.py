"""Backends that compute in less than float32, on a test double in numpy."""

import json
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from tests.explain.command import ExplainTestCase
from touchstone.runtimes import backend

PRECISIONS = ("tf32", "float16", "bfloat16")
ENGINE = """
import ml_dtypes, numpy as np, onnx
from touchstone.runtimes.child import Engine, serve

def run(request):
    kind, gain = request.options["kind"], np.float32(request.options["gain"])
    def cut(x):  # As a tensor core does, which does not round to nearest.
        return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
    def store(x):
        return x if kind in ("float32", "tf32") else x.astype(kind).astype(np.float32)
    kernels = {
        "MatMul": lambda a, b: gain * (cut(a) @ cut(b) if kind == "tf32" else a @ b),
        "Tanh": np.tanh,
        "Add": np.add,
    }
    graph, output_sets = onnx.load(request.model).graph, []
    for inputs in request.input_sets:
        values = {w.name: onnx.numpy_helper.to_array(w) for w in graph.initializer} | inputs
        for node in graph.node:
            operands = (store(values[name]) for name in node.input)
            values[node.output[0]] = store(kernels[node.op_type](*operands))
        output_sets.append({name: values[name] for name in request.output_names})
    return output_sets

serve(lambda: Engine(run, {}))
"""


class PrecisionTest(ExplainTestCase):
    def setUp(self):
        super().setUp()
        model = onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["": 20]> g (float[4, 32] x) => (float[4, 32] y) {
                a = MatMul(x, v)  b = Tanh(a)  c = MatMul(b, w)  y = Add(c, x)
            }""")
        for name, weight in zip(
            "vw", np.random.default_rng(0).normal(0, 0.2, (2, 32, 32)), strict=True
        ):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weight), name))
        onnx.save(model, "model.onnx")
        Path("engine.py").write_text(ENGINE)

    def backend(self, kind, gain=1, **keys):
        real = backend.resolve("onnxruntime")
        fields = {"version": 1, "name": "double", "command": [real.command[0], "./engine.py"]}
        fields |= {"env": real.env, "options": {"kind": kind, "gain": gain}}
        Path("double.json").write_text(json.dumps(fields | keys))
        return "model.onnx", "--backend=double.json"

    @parameterized.parameters(*PRECISIONS)
    def test_it_passes_only_if_it_declares_its_precision(self, kind):
        self.assertEqual(self.verdict(*self.backend(kind)), "mismatch")
        status, out, _ = self.touchstone("check", *self.backend(kind, precision=kind))
        self.assertEqual(status, 0, out)
        self.assertIn(f"lower precision: the backend declares {kind}", out)

    @parameterized.parameters(("tf32", 1.02), ("float16", 1.02), ("bfloat16", 1.15))
    def test_a_fault_is_still_caught(self, kind, gain):
        self.assertEqual(self.verdict(*self.backend(kind, gain, precision=kind)), "mismatch")

    def test_a_finer_precision_does_not_cover_a_coarser(self):
        self.assertEqual(self.verdict(*self.backend("bfloat16", precision="tf32")), "mismatch")

    @parameterized.parameters(("tf32", "TF32"), ("float16", "float16"), ("bfloat16", "bfloat16"))
    def test_explain_names_the_format(self, kind, name):
        evidence = self.explain(*self.backend(kind))["evidence"]
        self.assertRegex(evidence, rf"The mismatch is the size of .*\b{name}\b.* rounding")

    @parameterized.parameters(1.00001, 1.5)
    def test_explain_says_nothing_of_an_error_of_another_size(self, gain):
        answer = self.explain(*self.backend("float32", gain))
        self.assert_has(answer, precision=None, op_type="MatMul")
        title = Path("out/report.md").read_text().partition("\n")[0]
        self.assertEqual(title, f"# `double`: mismatch in `MatMul`, node `{answer['node']}`")


if __name__ == "__main__":
    absltest.main()
