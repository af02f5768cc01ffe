"""Kernels through `explain`, `hunt`, files and sources."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import torch
from absl.testing import absltest

from touchstone import api
from touchstone.kernels import testing
from touchstone.kernels.testing import example, fused, rms_norm
from touchstone.runtimes.backend import own_libraries

REFERENCE = """
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.layer = nn.Linear(width, width)

        def forward(self, x):
            return self.layer(x).tanh()

    def get_inputs():
        return [torch.rand(4, 16)]

    def get_init_inputs():
        return [16]
"""
KERNEL = """
    import os
    import torch
    from torch import nn

    class ModelNew(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.linear = nn.Linear(width, width)

        def forward(self, x):
            y = torch.addmm(self.linear.bias, x, self.linear.weight.T).tanh()
            return {}
"""


def doubling(graph, inputs):
    return lambda *x: [y * 2 for y in graph(*x)]


class FolderTestCase(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.create_tempdir())

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))
        return self.folder / name

    def python(self, *words):
        env = os.environ | own_libraries()
        command = [sys.executable, "-B", *words]
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)

    def touchstone(self, command):
        return self.python("-m", "touchstone.cli.main", *shlex.split(command))


class ExplainTest(FolderTestCase):
    def test_the_smallest_input_and_what_matters(self):
        inputs = example(gradients=False)
        found = api.explain(rms_norm, inputs, kernel=testing.whole_blocks_only, out=self.folder)
        self.assertEqual((found.culprit, found.script_fails), ("kernel", True))
        self.assertIn("x of [1, 1]", found.evidence[0])
        self.assertIn("It fails when the last axis of x is no multiple of 32.", found.evidence)

    def test_only_one_gradient(self):
        kernel = fused(of_weight=lambda terms: terms[:4].sum(0))
        found = api.explain(rms_norm, example(), kernel=kernel, out=self.folder)
        self.assertIn("Only the gradient of weight is wrong.", found.evidence)
        self.assertIn("It fails when axis 0 of x is longer than 4.", found.evidence)
        self.assertFalse(found.script_fails)  # The kernel has no name.

    def test_the_stage_of_a_compiler(self):
        compiled = torch.compile(rms_norm, backend=doubling)
        found = api.explain(compiled, example(gradients=False), out=self.folder)
        self.assertEqual((found.level, found.script_fails), ("doubling", True))

    def test_a_pass(self):
        found = api.explain(rms_norm, example(), kernel=fused(), vary=())
        self.assertEqual((found.culprit, found.ok), ("none", True))

    def test_a_scripts_kernel_is_copied_without_running_the_script_again(self):
        self.write(
            "script.py",
            """
            import torch
            from touchstone import api

            GAIN = 1.01
            def kernel(x):
                return x.sin() * GAIN

            print(api.explain(torch.sin, torch.randn(4), kernel=kernel, out="out").script_fails)
            """,
        )
        self.assertEqual(self.python("script.py").stdout, "True\n")
        self.assertNotIn("api.", (self.folder / "out/repro.py").read_text())


class HuntTest(FolderTestCase):
    def test_it_finds_what_a_check_misses_once(self):
        def kernel(x):
            return x.sin() * (x != 0) + (x == 0)

        x = torch.randn(16, 16)
        api.assert_correct(torch.sin, x, kernel=kernel)
        found = api.hunt(torch.sin, x, kernel=kernel, count=100, out=self.folder / "a")
        self.assertEqual((found.tried, len(found.findings)), (100, 1))
        self.assertIn("zero", found.findings[0].message)
        again = api.hunt(
            torch.sin, x, kernel=kernel, count=100, out=self.folder / "b", known=self.folder / "a"
        )
        self.assertTrue(again.ok)


class FilesTest(FolderTestCase):
    def check(self, result):
        reference = self.write("reference.py", REFERENCE)
        return api.check(
            reference, kernel=self.write("fused.py", KERNEL.format(result)), timeout=20
        )[0]

    def test_kernelbenchs_files_and_a_crash(self):
        self.assertEqual(self.check("y").verdict, "pass")
        crashed = self.check("os.abort() if len(x) == 1 else y")
        self.assertEqual(crashed.verdict, "crash")
        self.assertIn("x.shape[0]=1", crashed.message)

    def test_the_command_that_repeats_it_and_a_repro_that_sees_the_fix(self):
        command = self.check("y * (len(x) < 100)").message.partition("repeat: touchstone ")[2]
        ran = self.touchstone(f"{command} --json --no-gradients")
        self.assertEqual(json.loads(ran.stdout)["results"][0]["verdict"], "mismatch")
        ran = self.touchstone("explain reference.py --kernel fused.py --out out")
        self.assertIn("longer than 99", ran.stdout)
        self.assertIn("repro.py fails too", ran.stdout)
        self.write("fused.py", KERNEL.format("y"))
        self.assertEqual(self.python("out/repro.py").returncode, 0)

    def test_bad_input(self):
        reference = self.write("reference.py", REFERENCE)
        two = self.write("two.py", "def a(x): ...\ndef b(x): ...")
        for pattern, keywords in {
            "it has a, b; name one": {"kernel": two},
            "no such file": {"kernel": "missing.py"},
            "backends is not for a kernel": {"kernel": f"{two}:a", "backends": "torch"},
            "no right answer on its inputs: the reference: RuntimeError": {
                "kernel": torch.sin,
                "inputs": torch.ones(3),
            },
        }.items():
            with self.assertRaisesRegex(api.InputError, f"(?i){pattern}"):
                api.check(reference, **keywords)

    def test_a_source_declares_kernels_beside_models(self):
        source = self.write(
            "cases.py",
            """
            import torch
            from touchstone.authoring import Suite

            suite, layer, x = Suite(), torch.nn.Linear(4, 4), torch.randn(2, 4)
            suite.onnx("model", "g (float[2] x) => (float[2] y) { y = Sin(x) }", opset=20)
            suite.kernel("right", layer, x, kernel=lambda x: x @ layer.weight.T + layer.bias)
            suite.kernel("wrong", layer, x, kernel=lambda x: x @ layer.weight.T)
            """,
        )
        ran = self.touchstone(f"check {source} --json")
        verdicts = {each["case"]: each["verdict"] for each in json.loads(ran.stdout)["results"]}
        self.assertEqual(verdicts, {"model": "pass", "right": "pass", "wrong": "mismatch"})
        self.assertEqual([x.case for x in api.golden(source, out=self.folder / "out")], ["model"])


if __name__ == "__main__":
    absltest.main()
