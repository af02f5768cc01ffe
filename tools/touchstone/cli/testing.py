"""Runs the command in a folder with a small model."""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from absl.testing import parameterized

from touchstone.cases import testing
from touchstone.cli import main

SCALE = "g (float[n, 2] x, int64[2] k) => (float[n, 2] y) { f = Cast<to = 1>(k) y = Mul(x, f) }"
X, K = np.float32([[1, 2]]), np.int64([3, 4])


def touchstone(command):
    """The exit status, standard output and standard error."""
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
        for descriptor, stream in enumerate(streams, 1):
            stack.callback(os.dup2, os.dup(descriptor), descriptor)
            os.dup2(stream.fileno(), descriptor)
        try:
            status = main.main(command.split())
        except SystemExit as stop:
            status = stop.code
        sys.stdout.flush()
        sys.stderr.flush()
        for stream in streams:
            stream.seek(0)
        return status, *(stream.read() for stream in streams)


class CommandTestCase(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.create_tempdir()))
        testing.save(Path(), SCALE, "m.onnx")
        np.savez("in.npz", x=X, k=K)

    def succeeds(self, command):
        status, out, err = touchstone(command)
        self.assertEqual(status, 0, out + err)
        return out + err

    def verdicts(self, command, status):
        actual, out, err = touchstone(f"check {command} --json")
        self.assertEqual(actual, status, out + err)
        return [(r["case"], r["backend"], r["verdict"]) for r in json.loads(out)["results"]]

    def save_vendor_model(self, operator="ScaledSiLU"):
        model = testing.model(
            f"g (float[4] x) => (float[4] y) {{ y = com.microsoft.{operator}(x) }}"
        )
        model.opset_import.add(domain="com.microsoft", version=1)
        onnx.save(model, "vendor.onnx")
