import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized
from onnx import TensorProto

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run


class CastTest(parameterized.TestCase):
    @parameterized.parameters(
        (TensorProto.FLOAT8E4M3FN, ml_dtypes.float8_e4m3fn),
        (TensorProto.FLOAT8E4M3FNUZ, ml_dtypes.float8_e4m3fnuz),
        (TensorProto.FLOAT8E5M2, ml_dtypes.float8_e5m2),
        (TensorProto.FLOAT8E5M2FNUZ, ml_dtypes.float8_e5m2fnuz),
        (TensorProto.FLOAT6E2M3, ml_dtypes.float6_e2m3fn),
        (TensorProto.FLOAT6E3M2, ml_dtypes.float6_e3m2fn),
        (TensorProto.FLOAT4E2M1, ml_dtypes.float4_e2m1fn),
        (TensorProto.BFLOAT16, ml_dtypes.bfloat16),
    )
    def test_every_float16_rounds_as_in_ml_dtypes(self, to, dtype):
        x = np.arange(2**16, dtype=np.uint16).view(np.float16)
        x = x[np.isfinite(x)]
        y = run("Cast", 28, x, to=to, saturate=0)
        self.assertEqual(y.dtype, dtype)
        np.testing.assert_array_equal(floats(y), floats(floats(x).astype(dtype)))

    def test_saturation(self):
        y = run("Cast", 19, floats([1e6, -np.inf]), to=TensorProto.FLOAT8E4M3FN)
        assert_same(floats(y), floats([448, -448]))

    @parameterized.parameters((19, np.nan), (23, np.nan), (24, 240))
    def test_infinity_saturates_to_fnuz_only_from_opset_24(self, opset, expected):
        x, zero = floats([np.inf, 1e6]), np.zeros((), ml_dtypes.float8_e4m3fnuz)
        for y in (
            run("Cast", opset, x, to=TensorProto.FLOAT8E4M3FNUZ),
            run("CastLike", opset, x, zero),
            run("QuantizeLinear", opset, x, floats(1), zero),
        ):
            assert_same(floats(y), floats([expected, 240]))

    def test_float64_is_rounded_once(self):
        y = run("Cast", 13, np.array(1 + 2**-11 + 2**-40), to=TensorProto.FLOAT16)
        assert_same(y, np.array(1 + 2**-10, np.float16))

    def test_integers_wrap(self):
        y = run("Cast", 21, int64s([9, -9]), to=TensorProto.INT4)
        assert_same(y, np.array([-7, 7], ml_dtypes.int4))

    def test_floats_wrap_as_in_onnxs_own_cases(self):
        y = run("Cast", 21, np.float32([9, -9]), to=TensorProto.INT4)
        assert_same(y, np.array([-7, 7], ml_dtypes.int4))

    def test_strings_are_parsed_exactly(self):
        y = run("Cast", 9, np.array([str(-(2**62) - 1)], object), to=TensorProto.INT64)
        assert_same(y, int64s([-(2**62) - 1]))


if __name__ == "__main__":
    absltest.main()
