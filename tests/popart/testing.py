"""What the tests against the test double of the SDK share."""

import dataclasses
import os
import shlex
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import parameterized

from tests.popart.double import layout
from touchstone.cases import testing
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Answer
from touchstone.check import harness
from touchstone.popart import fit
from touchstone.runtimes import backend
from touchstone.runtimes.process import Process

OUR_PYTHON = "{}.{}".format(*sys.version_info)
OUR_PATH = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
X = np.float32([[1, -2, 3], [6, 5, -4]])
NEGATE = "g (float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }"


class DoubleTestCase(parameterized.TestCase):
    """Here the double runs on this test's own Python; bazel_test.py has it on 3.8."""

    def setUp(self):
        super().setUp()
        self.folder = Path(self.create_tempdir())
        self.sdk = layout.install(self.folder, OUR_PYTHON)
        self.python = self.folder / "python"
        self.python.write_text(
            f'#!/bin/sh\nPYTHONPATH={shlex.quote(OUR_PATH)} exec {sys.executable} "$@"\n'
        )
        self.python.chmod(0o755)
        settings = {"POPLAR_SDK": str(self.sdk), "POPART_PYTHON": str(self.python)}
        self.enter_context(mock.patch.dict(os.environ, settings | {"POPLAR_SDK_ENABLED": ""}))

    def case(self, graph=NEGATE, sets=((X, -X),), opset=20):
        path = testing.save(self.folder, graph, opset=opset)
        inputs, answers = zip(*(({"x": x}, Answer({"y": y})) for x, y in sets), strict=True)
        return Case("c", {Format.ONNX: path}, inputs, ("y",), answers)

    def fitted(self, case):
        return fit.fit(case, self.folder / "fitted/model.onnx")

    def check(self, case, fault="", **options):
        os.environ["DOUBLE_FAULT"] = fault
        with Process(dataclasses.replace(backend.resolve("popart"), options=options)) as process:
            return harness.check(case, process)

    def assert_verdict(self, result, verdict, message=""):
        self.assertEqual(result.verdict, verdict, f"{result.message}\n{result.log}")
        self.assertRegex(f" {result.message}", f".*{message}")
