"""ExecuTorch."""

from absl.testing import absltest, parameterized

from tests.engines.testing import EngineTestCase


class ProgramsTest(EngineTestCase):
    @parameterized.parameters(
        ("executorch", "remainder_int64", "remainder", "kernel"),
        ("executorch", "layer_norm_large_mean", "layer_norm", "kernel"),
        ("executorch_xnnpack", "bilinear_scale_factor", "upsample_bilinear2d", "optimizer"),
        ("executorch_xnnpack", "gelu_tanh", "gelu", "optimizer"),
    )
    def test_a_known_fault_is_traced(self, engine, case, operator, culprit):
        self.assert_has(self.assert_blames(engine, case, operator), culprit=culprit)


if __name__ == "__main__":
    absltest.main()
