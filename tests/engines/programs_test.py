"""ExecuTorch and Inductor."""

import json
from pathlib import Path

from absl.testing import absltest, parameterized

from tests.engines.testing import EngineTestCase, backend

SOURCE = """
import torch
from touchstone.authoring import Normal, Suite, Uniform

class Stream(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        return x.mul_(3) + self.total.add_(x.sum(0))

def shift(old, new):
    old.copy_(new[:])
    return new.add_(1).sin()

@torch.library.custom_op("mine::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3

cube.register_fake(torch.empty_like)

x, ids = Normal(shape=[2, 3]), Uniform(0, 99, shape=[9], dtype="int64")
suite = Suite()
suite.torch("stream", Stream, {"x": x}, sets=2)
suite.torch("shift", lambda: shift, {"old": x, "new": x})
suite.torch("cummin", lambda: lambda x: x.cummin(0).values, {"x": ids})
suite.torch("triple", lambda: lambda x: 3 * x, {"x": ids})
suite.torch("product", lambda: lambda x: [*(x @ x.T).max(0)], {"x": x})
suite.torch("custom", lambda: lambda x: cube(x).sin(), {"x": x})
norm, rows = torch.nn.RMSNorm(8), torch.randn(4, 8, requires_grad=True)
suite.kernel("compiled", norm, rows, kernel=torch.compile(norm), vary="values")
"""


class ProgramsTest(EngineTestCase):
    @parameterized.parameters(
        ("executorch", "remainder_int64", "remainder", "kernel"),
        ("executorch", "layer_norm_large_mean", "layer_norm", "kernel"),
        ("executorch_xnnpack", "bilinear_scale_factor", "upsample_bilinear2d", "optimizer"),
        ("executorch_xnnpack", "gelu_tanh", "gelu", "optimizer"),
    )
    def test_a_known_fault_is_traced(self, engine, case, operator, culprit):
        self.assert_has(self.assert_blames(engine, case, operator), culprit=culprit)

    def result(self, engine, case):
        Path("source.py").write_text(SOURCE)
        _, out, _ = self.touchstone(
            "check", "source.py", f"--case={case}", backend(engine), "--json"
        )
        return json.loads(out)["results"][0]

    @parameterized.parameters("executorch", "inductor")
    def test_writes_to_inputs_and_buffers_are_read_back(self, engine):
        self.assert_has(self.result(engine, "stream"), verdict="pass", notes=[])

    @parameterized.parameters("custom", "compiled")
    def test_inductor_with_a_custom_operator_and_with_gradients(self, case):
        self.assert_has(self.result("inductor", case), verdict="pass")

    def test_inductor_copies_an_input_after_it_has_changed(self):
        """pytorch/pytorch#198131."""
        result = self.result("inductor", "shift")
        self.assertEqual(result["verdict"], "mismatch")
        self.assertIn("input old after the run", result["message"])

    @parameterized.parameters(("cummin", True), ("triple", False), ("product", False))
    def test_only_a_kernel_that_is_compared_with_itself_is_noted(self, case, is_noted):
        result = self.result("inductor", case)
        self.assertEqual(result["verdict"], "pass")
        self.assertEqual("partly run" in str(result["notes"]), is_noted)


if __name__ == "__main__":
    absltest.main()
