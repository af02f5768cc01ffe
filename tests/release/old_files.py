"""Files as version 0.1 wrote them. Nothing here uses Touchstone, so they cannot change with it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest

MODEL = '<ir_version: 9, opset_import: ["": 18]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
X = np.float32([1, 2, 3])

# It speaks protocol 1, and negates its input. Its options make it go wrong.
RUNTIME = """
import array, json, os, sys
from pathlib import Path

print(json.dumps({"protocol": 1, "versions": {"negate": os.environ["RELEASE"]}}), flush=True)
for line in sys.stdin:
    request, output_sets = json.loads(line), []
    assert Path(request["model"]).is_file()
    for index, (x,) in enumerate(request["input_sets"]):
        assert (x["name"], x["dtype"], len(x["shape"])) == ("x", "float32", 1)
        values = array.array("f", Path(x["file"]).read_bytes())
        file = Path(request["directory"], f"result_{index}.bin")
        file.write_bytes(array.array("f", [request["options"].get("add", 0) - v for v in values]))
        output_sets.append([x | {"name": request["output_names"][0], "file": str(file)}])
    print(json.dumps(request["options"].get("reply", {"output_sets": output_sets})), flush=True)
"""

MANIFEST = {
    "version": 1,
    "name": "",
    "models": ["onnx"],
    "inputs": [["x", "tensor"]],
    "outputs": [["y", "tensor"]],
    "input_sets": 1,
    "oracle": "onnx.reference in float64, corrected",
    "seed": 7,
    "libraries": {"numpy": "2.4.6", "onnx": "1.24.0"},
    "allowed_error": "allowed.npz",
    "tolerances": [],
    "dropout": None,
    "export_failures": {},
    "gaps": {},
    "notes": [],
    "weak_reason": "",
    "operators": ["Neg"],
}


class ReleaseTest(absltest.TestCase):
    """Each test has a folder of its own, in which programs run."""

    def setUp(self):
        super().setUp()
        self.folder = Path(self.create_tempdir())

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return name

    def model(self, name="neg.onnx"):
        onnx.save(onnx.parser.parse_model(MODEL), self.folder / name)
        return name

    def case(self, name, y=-X, error=0.01, alternatives=None, **manifest):
        """Writes the case folder `cases/<name>`."""
        self.write(f"cases/{name}/case.json", MANIFEST | {"name": name} | manifest)
        self.write(f"cases/{name}/data.json", {"rtol": 0.001, "atol": 1e-07})
        folder = (self.folder / self.model(f"cases/{name}/model.onnx")).parent
        (folder / "test_data_set_0").mkdir()
        for file, port, values in (("input_0.pb", "x", X), ("output_0.pb", "y", y)):
            tensor = onnx.numpy_helper.from_array(np.float32(values), port)
            (folder / "test_data_set_0" / file).write_bytes(tensor.SerializeToString())
        allowed = {"error_0_0": np.full(3, error, np.float32)}
        if alternatives is not None:
            allowed["alternatives_0_0"] = np.float32(alternatives).view("V4")
        np.savez(folder / "allowed.npz", **allowed)
        return f"cases/{name}"

    def backend(self, name="negate", **options):
        """Writes a backend's file, away from the working folder, and its runtime beside it."""
        self.write("backends/runtime.py", RUNTIME)
        fields = {"version": 1, "name": name, "command": [sys.executable, "-S", "./runtime.py"]}
        fields |= {"format": "onnx", "options": options, "env": {"RELEASE": "1.0"}}
        return self.write(f"backends/{name}.json", fields)

    def run_module(self, module, *arguments, status=0, env=None):
        """Checks the program's exit status, and gives what it printed."""
        result = subprocess.run(
            [sys.executable, "-B", "-m", module, *arguments],
            cwd=self.folder,
            env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **(env or {})},
            capture_output=True,
            text=True,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout

    def touchstone(self, *arguments, status=0):
        return self.run_module("touchstone.cli.main", *arguments, status=status)

    def check(self, *arguments, status=0):
        return json.loads(self.touchstone("check", *arguments, "--json", status=status))["results"]
