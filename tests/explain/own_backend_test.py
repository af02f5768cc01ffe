"""The Python backend in docs/adding-a-backend.md, and what `explain` learns from its file."""

import json
import os
import re
import sys
from pathlib import Path
from unittest import mock

import onnx
from absl.testing import absltest

from tests.explain.command import ExplainTestCase
from touchstone.runtimes import backend

PAGE = Path("docs/adding-a-backend.md").read_text()
BLOCKS = dict(
    reversed(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
)  # The first of each kind.
SWITCH = 'request.options.get("optimize", True)'


def save_model(nodes, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}]> g (float[4] x) => (float[4] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{ {nodes} }}"), "model.onnx")


class OwnBackendTest(ExplainTestCase):
    def setUp(self):
        super().setUp()
        Path("bin").mkdir()
        Path("bin/python").write_text(f'#!/bin/sh\nexec {sys.executable} -B "$@"\n')
        Path("bin/python").chmod(0o755)
        path = f"{Path('bin').absolute()}:{os.environ['PATH']}"
        self.enter_context(mock.patch.dict(os.environ, backend.own_libraries(), PATH=path))
        self.write()
        save_model("a = Add(x, x)  b = Mul(a, a)  y = Add(b, x)")

    def write(self, switch=SWITCH, **keys):
        Path("mine.py").write_text(BLOCKS["python"].replace(SWITCH, switch))
        Path("mine.json").write_text(json.dumps(json.loads(BLOCKS["json"]) | keys))

    def test_its_optimiser_is_blamed(self):
        self.assertEqual(self.verdict("model.onnx", "--backend=mine.json"), "mismatch")
        status, out, _ = self.touchstone(
            "explain", "model.onnx", "--backend=mine.json", "--out=repro"
        )
        self.assertEqual(status, 1)
        self.assertRegex(out, r"culprit +optimizer\nnode +Mul")
        self.assertRegex(out, r'\nworkaround .*{"optimize": false}')
        self.assertIn("repro.py fails too", out)
        self.assertNotIn("level", out + Path("repro/report.md").read_text())

    def test_it_declines_an_operator_and_a_newer_opset_unless_it_asks_to_adapt(self):
        save_model("y = Neg(x)")
        self.assertEqual(self.verdict("model.onnx", "--backend=mine.json"), "unsupported")
        save_model("y = Add(x, x)", opset=22)
        self.assertEqual(self.verdict("model.onnx", "--backend=mine.json"), "unsupported")
        self.write(adapt=True)
        status, out, _ = self.touchstone("check", "model.onnx", "--backend=mine.json", "--json")
        self.assertEqual(status, 0)
        self.assertIn("opset 21", out)

    def test_a_file_can_give_levels_passes_and_a_script(self):
        switch = 'request.options.get("O", 3) > 1 and "fold" not in request.options.get("skip", [])'
        optimizer = {"off": {"O": 0}, "level_option": "O", "levels": [1, 2, 3]}
        optimizer |= {"passes_option": "skip", "passes": ["fuse", "fold", "sink"]}
        self.write(switch, optimizer=optimizer, script=["outputs = [2 * inputs[0]]"])
        answer = self.explain("model.onnx", "--backend=mine.json")
        self.assert_has(answer, culprit="optimizer", level="2", passes=["fold"], script_fails=True)
        self.assertEqual(answer["workaround"], {"skip": ["fold"]})
        self.assertIn("2 * inputs[0]", Path("out/repro.py").read_text())

    def test_a_repro_names_the_backends_variables_without_their_values(self):
        self.write(env={"LICENCE_KEY": "planted-7f3a9c"})
        with mock.patch.dict(os.environ, TOKEN="planted-7f3a9c"):
            self.assert_has(self.explain("model.onnx", "--backend=mine.json"), script_fails=True)
        written = (path for path in Path("out").rglob("*") if path.is_file())
        self.assertEqual([path.name for path in written if b"planted" in path.read_bytes()], [])
        self.assertIn("LICENCE_KEY", Path("out/repro.py").read_text())

    def test_an_optimiser_that_is_off_already_is_not_blamed(self):
        self.write("True", options={"optimize": False})
        answer = self.explain("model.onnx", "--backend=mine.json")
        self.assertEqual(answer["culprit"], "kernel")
        self.assertNotIn("optimiser", answer["evidence"])

    def test_a_plain_script_is_tried_on_the_backends_own_python(self):
        Path("bin/python").write_text(f'#!/bin/sh\nTHEIRS=2 exec {sys.executable} -B "$@"\n')
        lines = ["outputs = [int(os.environ['THEIRS']) * inputs[0]]"]
        self.write(script=lines, env=backend.own_libraries())
        chosen = backend.resolve("mine.json", python="bin/python")
        with mock.patch.object(backend, "resolve", return_value=chosen):
            self.assert_has(self.explain("model.onnx"), script_fails=True)
        self.assertIn(lines[0], Path("out/repro.py").read_text())


if __name__ == "__main__":
    absltest.main()
