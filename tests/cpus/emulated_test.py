"""Real emulation, by Touchstone as pip installs it. The x86-64 CPUs need qemu on the path."""

import json
import re
import shutil
import subprocess

import numpy as np
from absl.testing import absltest, parameterized

from tests import workspace
from tests.manual import reader
from touchstone.cases import testing

MODEL = """
g (uint8[8, 64] a, int8[64, 16] b, float[8, 64] x, float[64, 16] w)
  => (int32[8, 16] y, float[8, 16] z) {
    y = MatMulInteger(a, b)
    product = MatMul(x, w)
    z = Erf(product)
}"""
# Has onnxruntime multiply in bfloat16 where the CPU can. Inputs of 1 make that exact.
BFLOAT16 = 'session_config={"mlas.enable_gemm_fastmath_arm64_bfloat16": "1"}'
# For each feature, an instruction as qemu logs it.
INSTRUCTIONS = {
    "avx": r"vmulps .*%ymm",
    "avx2": r"vpmaddubsw .*%ymm",
    "dot product": " udot ",
    "i8mm": " ummla ",
    "bfloat16": " bfmmla ",
    "sve": " whilelo ",
}


class EmulatedTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.folder = workspace.scratch_folder() / "my café"
        cls.env = workspace.user_environment()
        subprocess.run(["python3", "-m", "venv", cls.folder / "venv"], env=cls.env, check=True)
        pip = [cls.folder / "venv/bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, workspace.checkout()], env=cls.env, check=True)
        testing.save(cls.folder, MODEL, "m.onnx")
        floats = {"x": np.ones((8, 64), np.float32), "w": np.ones((64, 16), np.float32)}
        integers = {"a": np.full((8, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
        np.savez(cls.folder / "in.npz", **integers, **floats)

    def require_qemu_for_x86(self):
        if not (shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")):
            self.skipTest("qemu-x86_64 is not installed")

    def touchstone(self, verb, cpu, *arguments, **env):
        if not cpu.startswith(("cortex", "neoverse")):
            self.require_qemu_for_x86()
        done = subprocess.run(
            [self.folder / "venv/bin/touchstone", verb, "--cpu", cpu, "--json", *arguments],
            cwd=self.folder,
            env=self.env | env,
            capture_output=True,
            text=True,
        )
        self.assertIn(done.returncode, (0, 1), done.stderr)
        return json.loads(done.stdout)

    @parameterized.parameters(
        ("nehalem", "pass", []),
        ("sandybridge", "pass", ["avx"]),
        ("haswell", "mismatch", ["avx", "avx2"]),
        ("cortex-a53", "pass", []),
        ("neoverse-n1", "pass", ["dot product"]),
        ("neoverse-n2", "pass", ["i8mm", "bfloat16", "sve"]),
    )
    def test_the_engine_uses_the_features_of_the_cpu(self, cpu, verdict, features):
        log = self.folder / f"{cpu}.log"
        arguments = ("m.onnx", "--inputs", "in.npz", "--option", BFLOAT16)
        logging = {"QEMU_LOG": "in_asm", "QEMU_LOG_FILENAME": str(log)}
        (result,) = self.touchstone("check", cpu, *arguments, **logging)["results"]
        self.assertEqual((result["verdict"], result["cpu"]), (verdict, cpu), result["message"])
        ran = log.read_text(errors="replace")
        self.assertEqual([f for f, each in INSTRUCTIONS.items() if re.search(each, ran)], features)

    def test_explain_names_the_cpu_and_the_cure(self):
        found = self.touchstone("explain", "haswell", "m.onnx", "--inputs", "in.npz", "--out", "r")
        self.assertEqual((found["culprit"], found["op_type"]), ("kernel", "MatMulInteger"))
        self.assertTrue(found["depends_on_cpu"])
        self.assertTrue(found["script_fails"])
        self.assertIn("reduce_range=True", " ".join(found["evidence"]))
        self.assertIn("haswell, emulated", (self.folder / "r/report.md").read_text())

    def test_the_manuals_example(self):
        self.require_qemu_for_x86()
        env = self.env | {"PATH": f"{self.folder}/venv/bin:{self.env['PATH']}"}
        reader.follow(workspace.checkout() / "docs/cpus.md", workspace.scratch_folder(), env)

    def test_a_hunt_runs_on_arm(self):
        found = self.touchstone("hunt", "cortex-a53", "--count", "5", "--out", "hunted")
        self.assertEqual((found["backend"], found["tried"]), ("onnxruntime@cortex-a53", 5))

    def test_an_installation_that_fails_is_unavailable_and_leaves_nothing(self):
        cache = workspace.scratch_folder()
        env = {"TOUCHSTONE_CACHE": str(cache), "TOUCHSTONE_CONDA_MIRROR": (cache / "none").as_uri()}
        (result,) = self.touchstone("check", "cortex-a53", "m.onnx", **env)["results"]
        self.assertEqual(result["verdict"], "unavailable")
        self.assertIn("could not install qemu for Arm", result["message"])
        self.assertEmpty(list(cache.iterdir()))


if __name__ == "__main__":
    absltest.main()
