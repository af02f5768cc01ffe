"""OpenVINO, tract and IREE."""

import json
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from tests.engines.testing import EngineTestCase, adapting, backend, save
from tests.explain.command import GOLDENS

ENGINES = ("openvino", "tract", "iree")


class GraphsTest(EngineTestCase):
    def result(self, *words):
        return json.loads(self.touchstone("check", *words, "--json")[1])["results"][0]

    @parameterized.parameters(
        ("openvino", "add_int64", "Add"),
        ("openvino", "reducemax_minus_infinity", "ReduceMax"),
        ("openvino", "bitshift_int8", "BitShift"),
        ("openvino", "softmax_opset11", "Softmax"),
        ("openvino", "reducemax_nan", "ReduceMax"),
        ("openvino", "pow_int64", "Pow"),
        ("tract", "celu_alpha", "Celu"),
        ("tract", "celu_alpha_float16", "Celu"),
        ("tract", "reducemax_nan", "ReduceMax"),
        ("tract", "gathernd_negative", "GatherND"),
        ("tract", "gru_activations", "GRU"),
        ("iree", "pow_int64", "Pow"),
        ("iree", "qlinearmatmul_batch", "QLinearMatMul"),
    )
    def test_a_known_fault_is_traced_to_its_kernel(self, engine, case, operator):
        self.assert_has(self.assert_blames(engine, case, operator), culprit="kernel")

    def test_a_fusion_that_has_no_switch_is_still_blamed_on_the_optimiser(self):
        answer = self.explain(GOLDENS / "regressions/layernorm_keepdims0", backend("openvino"))
        self.assert_has(answer, culprit="optimizer")

    def test_a_repro_turns_telemetry_off_before_its_import(self):
        self.assert_blames("openvino", "add_int64", "Add")
        before = Path("out/repro.py").read_text().partition("import openvino")[0]
        self.assertIn('sys.modules["openvino_telemetry"] = None', before)

    @parameterized.parameters(
        *((device, "pass") for device in ("AUTO", "AUTO:-GPU", "HETERO:CPU", "BATCH:CPU(4)")),
        *((device, "unavailable") for device in ("C", "HETERO:NOWHERE,CPU")),
    )
    def test_openvinos_devices(self, device, verdict):
        model = save("g (float[3] x) => (float[3] y) { y = Neg(x) }")
        self.assertEqual(
            self.verdict(model, backend("openvino"), f"--option=device={device}"), verdict
        )

    @parameterized.parameters(("DIRECT_SPATIAL", "pass"), ("DIRECT_SPACIAL", "error"))
    def test_tract_is_given_no_kernel_that_it_would_ignore(self, kernel, verdict):
        model = save("g (float[3] x) => (float[3] y) { y = Neg(x) }")
        option = f'--option=disabled_kernels=["{kernel}"]'
        self.assertEqual(self.verdict(model, backend("tract"), option), verdict)

    @parameterized.parameters(*ENGINES)
    def test_a_missing_operator_is_unsupported_and_a_wrong_option_an_error(self, engine):
        model = save("g (float[3] x) => (float[3] y) { y = Expm1(x) }", opset=29)
        lacking = self.result(model, backend(engine))
        self.assertEqual(lacking["verdict"], "unsupported")
        self.assertIn("Expm1", lacking["message"])
        mistyped = self.result(model, backend(engine), "--option=thread=2")
        self.assertEqual(mistyped["verdict"], "error")
        self.assertIn("unknown option 'thread'", mistyped["message"])

    @parameterized.parameters(*ENGINES)
    def test_inputs_are_bound_whatever_their_order_use_and_default(self, engine):
        model = save("""
            g (float[n] b, float[n] unused, uint8[n] a, float[1] c = {1})
            => (float[n] z, uint8[n] y) {
                f = Cast<to = 1>(a)  d = Sub(b, f)  z = Mul(d, c)  y = Max(a, a)
            }""")
        x = np.float32([1.5, -2, 4])
        np.savez("in.npz", b=x, unused=-x, a=np.uint8([200, 3, 7]), c=np.float32([3]))
        self.assertEqual(self.verdict(model, "--inputs=in.npz", backend(engine)), "unsupported")
        self.assertEqual(self.verdict(model, "--inputs=in.npz", adapting(engine)), "pass")

    def test_a_repro_has_the_constants_that_the_engine_needed(self):
        model = save("g (float[4] x, int64[1] axes) => (float[1] y) { y = ReduceMax(x, axes) }")
        np.savez("in.npz", x=np.float32([np.nan, 1, 2, 3]), axes=np.int64([0]))
        answer = self.explain(model, "--inputs=in.npz", adapting("tract"))
        self.assert_has(answer, verdict="mismatch", script_fails=True)
        self.assertEqual(list(self.repro_inputs()), ["x"])

    def test_openvino_is_held_to_the_precision_that_it_is_asked_for(self):
        model = save("g (float[8, 64] x, float[64, 8] w) => (float[8, 8] y) { y = MatMul(x, w) }")
        self.assertEqual(self.verdict(model, backend("openvino")), "pass")
        asked = (model, backend("openvino"), "--option=precision=bfloat16")
        result = self.result(*asked)
        if result["verdict"] == "pass":
            self.assertRegex(Path("/proc/cpuinfo").read_text(), "avx512|avx_vnni|bf16")
            self.assertIn("declares bfloat16", str(result["notes"]))
        else:
            self.assertEqual(result["verdict"], "unsupported")
            self.assertIn("computes in f32, not in bfloat16", result["message"])
        ignored = '--option=config={"INFERENCE_PRECISION_HINT": "f32"}'
        for device in ("CPU", "AUTO"):
            self.assertEqual(
                self.verdict(*asked, ignored, f"--option=device={device}"), "unsupported"
            )
        # Its own default is bfloat16 only on a CPU that has that.
        by_default = (model, backend("openvino"), "--option=precision=default")
        if self.verdict(*by_default) == "mismatch":
            answer = self.explain(*by_default)
            self.assert_has(answer, precision="bfloat16", workaround={"precision": "float32"})


if __name__ == "__main__":
    absltest.main()
