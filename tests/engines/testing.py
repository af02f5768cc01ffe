"""Runs `touchstone` on the further engines."""

import json
from pathlib import Path

import onnx

from tests.explain.command import GOLDENS, ExplainTestCase

BACKENDS = Path("backends").absolute()


def backend(name):
    return f"--backend={BACKENDS / name.partition('_')[0] / name}.json"


def adapting(name):
    """The same backend, with a file that asks for adapted models."""
    path = Path(backend(name).partition("=")[2])
    fields = json.loads(path.read_text())
    command = [str(path.parent / fields["command"][0])]
    Path("adapting.json").write_text(json.dumps(fields | {"command": command, "adapt": True}))
    return "--backend=adapting.json"


def save(graph, opset=20):
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    onnx.save(onnx.parser.parse_model(f"{header} {graph}"), "model.onnx")
    return "model.onnx"


class EngineTestCase(ExplainTestCase):
    def assert_blames(self, engine, case, operator):
        """Also that the repro fails with the engine alone, and that its title has the operator."""
        answer = self.explain(*GOLDENS.glob(f"*/{case}"), backend(engine), "--timeout=300")
        self.assertIn(operator, answer["op_type"] or "", answer)
        self.assertTrue(answer["script_fails"], answer)
        self.assertNotIn("touchstone", Path("out/repro.py").read_text())
        self.assertIn(answer["op_type"], Path("out/report.md").read_text().partition("\n")[0])
        return answer
