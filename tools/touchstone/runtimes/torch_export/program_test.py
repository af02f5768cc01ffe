import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from absl.testing import absltest

from touchstone.runtimes import programs, protocol
from touchstone.runtimes.child import Request
from touchstone.runtimes.torch_export import program


class ProgramTest(absltest.TestCase):
    def test_a_narrow_type_needs_no_ml_dtypes(self):
        path = Path(self.create_tempdir(), "model.pt2")
        example = (torch.ones(2, dtype=torch.bfloat16),)
        torch.export.save(torch.export.export(torch.nn.ReLU(), example), path)
        with mock.patch.dict(sys.modules, ml_dtypes=None):
            x = np.uint16([0xBF80, 0x4000]).view(protocol.dtype_named("bfloat16"))  # -1 and 2.
            (outputs,) = program.run(Request(path, [{"x": x}], ["y"], {}))
        self.assertEqual(outputs["y"]["bfloat16"].tolist(), [0, 0x4000])

    def test_an_empty_input_has_the_strides_that_torch_gives_one(self):
        x = np.zeros((2, 0, 8), np.float32)
        given = []

        def call(tensor):
            given.append(tensor.stride())
            return programs.ProgramResults([tensor], {})

        programs.run(Request(Path(), [{"x": x}], ["y"], {}), call)
        self.assertEqual(given, [torch.empty(x.shape).stride()])

    def test_nor_does_importing_the_runtime(self):
        code = "import sys; sys.modules['ml_dtypes'] = None; import touchstone.runtimes.programs"
        subprocess.run(
            [sys.executable, "-c", code], env={"PYTHONPATH": ":".join(sys.path)}, check=True
        )


if __name__ == "__main__":
    absltest.main()
