"""A model and its fused form have the same values on the oracle, and are as sharp.

The real optimisers fuse those that they can at this size. The others are written out.
"""

import tempfile

import numpy as np
import onnx
from absl.testing import absltest, parameterized
from onnx import numpy_helper

from tests.fused import forms, testing
from touchstone.oracle.graph.evaluator import Evaluator

# A weight's name gives its shape: w8x4, or w8x4b for another. Other values are named below.
CONSTANTS = (
    {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "eps": 1e-5, "fill": -10000.0}
    | {"root2": 2**0.5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "quick": 1.702}
    | {"i0": [0], "i2": [2], "heads": [0, 0, 2, 4], "joined": [0, 0, 8], "order": [[0, 1, 2]]}
)
X = "float[2, 3, 8] x"
IMAGE = "float[2, 4, 5, 5] x"


def gelu(x):
    return f"a = Div({x}, root2) b = Erf(a) c = Add(b, one) d = Mul({x}, c) y = Mul(d, half)"


def norm(x, y="y"):
    return f"""
        mean = ReduceMean<axes = [-1]>({x})  offset = Sub({x}, mean)  square = Pow(offset, two)
        variance = ReduceMean<axes = [-1]>(square)  padded = Add(variance, eps)
        deviation = Sqrt(padded)  unit = Div(offset, deviation)
        scaled = Mul(unit, w8g)  {y} = Add(scaled, w8b)"""


def rms(x):
    return f"""
        square = Pow({x}, two)  variance = ReduceMean<axes = [-1]>(square)
        padded = Add(variance, eps)  deviation = Sqrt(padded)  unit = Div({x}, deviation)
        y = Mul(unit, w8g)"""


def projected(name, order):
    return f"""
        {name}0 = MatMul(n, w8x8{name})  {name}1 = Add({name}0, w8{name})
        {name}2 = Reshape({name}1, heads)  {name} = Transpose<perm = {order}>({name}2)"""


TANH_GELU = """
    n = Neg(x)  a = Pow(n, three)  b = Mul(a, cubic)  c = Add(n, b)  d = Mul(c, slope)
    e = Tanh(d)  f = Add(e, one)  g = Mul(n, half)  h = Mul(g, f)  y = Neg(h)"""
BERT_LAYER = f"""
    n = LayerNormalization<epsilon = 1e-5>(x, w8m, w8n)
    {projected("q", [0, 2, 1, 3])} {projected("k", [0, 2, 3, 1])} {projected("v", [0, 2, 1, 3])}
    m0 = Unsqueeze<axes = [1]>(mask)  m1 = Unsqueeze<axes = [2]>(m0)  m2 = Cast<to = 1>(m1)
    m3 = Sub(one, m2)  m4 = Mul(m3, fill)
    s0 = MatMul(q, k)  s1 = Div(s0, two)  s2 = Add(s1, m4)  p = Softmax<axis = 3>(s2)
    o0 = MatMul(p, v)  o1 = Transpose<perm = [0, 2, 1, 3]>(o0)  o2 = Reshape(o1, joined)
    o3 = MatMul(o2, w8x8)  o4 = Add(o3, w8)  o5 = Add(o4, n)
    y = LayerNormalization<epsilon = 1e-5>(o5, w8g, w8b)"""
MASKED = "float[2, tokens, 8] x, int64[2, tokens] mask"  # At fixed sizes, Gemm is fused first.

BY_THE_SESSION = [
    ("Gelu", X, gelu("x")),
    ("BiasGelu", X, f"s = Add(x, w8) {gelu('s')}"),
    ("FastGelu", X, TANH_GELU),
    ("QuickGelu", X, "a = Mul(x, quick) b = Sigmoid(a) y = Mul(x, b)"),
    ("LayerNormalization", X, norm("x")),
    ("SimplifiedLayerNormalization", X, rms("x")),
    ("SkipLayerNormalization", f"{X}, {X}2", f"s = Add(x, x2) {norm('s')}"),
    ("FusedMatMul", X, "t = Transpose<perm = [0, 2, 1]>(x) p = MatMul(t, x) y = Div(p, three)"),
    ("FusedMatMul", X, "t = Transpose<perm = [1, 2, 0]>(x) y = MatMul(t, w3x2x4)"),
    *(
        ("FusedGemm", "float[3, 8] x", f"p = Gemm<transB = 1>(x, w4x8, w4) y = {activation}(p)")
        for activation in ("Elu", "HardSigmoid", "LeakyRelu", "Selu", "Softplus", "Tanh")
    ),
    *(
        ("FusedConv", IMAGE, f"p = Conv<group = 2>(x, w6x2x3x3, w6) y = {activation}")
        for activation in ("Clip(p, half, two)", "HardSigmoid(p)", "LeakyRelu(p)", "Sigmoid(p)")
    ),
    ("Attention", MASKED, BERT_LAYER, 12),
]

TOKENS = "float[2, 3, 16] q, float[2, 3, 8] k, float[2, 3, 8] v"
WRITTEN_OUT = [
    (
        TOKENS,
        """lengths = Constant<value = int32[2] {2, 2}>()  total = Constant<value = int32 {3}>()
        y = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, softcap = 2.0>(
            q, k, v, "", "", lengths, total)""",
        "y = Attention<q_num_heads = 4, kv_num_heads = 2, softcap = 2.0, is_causal = 1>(q, k, v)",
    ),
    (
        "float[1, 2, 3, 8] x",
        "y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, i0, w5x4, w5x4b)",
        "y = RotaryEmbedding<interleaved = 1>(x, w5x4, w5x4b, order)",
    ),
    (
        f"{X}, {X}2",
        "y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(x, x2, w8g, w8)",
        "s = Sum(x, x2, w8) y = RMSNormalization(s, w8g)",
    ),
    (
        "int32[2, 3] mask",
        """y, n = com.microsoft.EmbedLayerNormalization<epsilon = 1e-5>(
            mask, mask, w9x8, w3x8, w2x8, w8g, w8b)""",
        """a = Gather(w9x8, mask)  b = Add(a, w3x8)  c = Gather(w2x8, mask)  s = Add(b, c)
        y = LayerNormalization(s, w8g, w8b)""",
    ),
    (
        IMAGE,
        "y = com.microsoft.GroupNorm<groups = 2, activation = 1, channels_last = 0>(x, w4, w4b)",
        "n = GroupNormalization<num_groups = 2>(x, w4, w4b) s = Sigmoid(n) y = Mul(n, s)",
    ),
    (
        "float[2, 3, 3, 4] x",
        "y, s = com.microsoft.SkipGroupNorm<groups = 2, activation = 0>(x, w4, w4b, w2x1x1x4, w4c)",
        """s = Sum(x, w2x1x1x4, w4c)  t = Transpose<perm = [0, 3, 1, 2]>(s)
        n = GroupNormalization<num_groups = 2>(t, w4, w4b)
        y = Transpose<perm = [0, 2, 3, 1]>(n)""",
    ),
    (
        "float[2, 5, 5, 4] x",
        "y = com.microsoft.NhwcConv(x, w6x3x2x4, w6)",
        """t = Transpose<perm = [0, 3, 1, 2]>(x)  w = Transpose<perm = [0, 3, 1, 2]>(w6x3x2x4)
        c = Conv(t, w, w6)  y = Transpose<perm = [0, 2, 3, 1]>(c)""",
    ),
    (
        X,
        "y = com.microsoft.BiasSplitGelu(x, w8)",
        "s = Add(x, w8) a, b = Split<axis = 2, num_outputs = 2>(s) g = Gelu(b) y = Mul(a, g)",
    ),
    (X, "y = com.microsoft.BiasAdd(x, w8, w2x3x8)", "a = Add(x, w8) y = Add(a, w2x3x8)"),
    (
        X,
        "y = com.microsoft.GemmFastGelu(x, w8x4, w4)",
        'p = MatMul(x, w8x4) s = Add(p, w4) y = Gelu<approximate = "tanh">(s)',
    ),
    (
        X,
        "y = com.microsoft.BiasSoftmax<axis = 2, is_inner_broadcast = 1>(x, w2x1x8)",
        "s = Add(x, w2x1x8) y = Softmax(s)",
    ),
    (
        X,
        "y = com.microsoft.BiasSoftmax<axis = 2, is_inner_broadcast = 0>(x, w3x8)",
        "s = Add(x, w3x8) y = Softmax(s)",
    ),
    (
        "float[5, 8] x, float[5, 3] router",
        'y = com.microsoft.MoE<k = 2>(x, router, w3x6x8, "", w3x8x6)',
        """p = Softmax(router)  best, which = TopK(p, i2)  none = Sub(p, p)
        shares = ScatterElements<axis = 1>(none, which, best)
        a = Einsum<equation = "th,eih->tei">(x, w3x6x8)  r = Relu(a)
        b = Einsum<equation = "tei,ehi->teh">(r, w3x8x6)
        y = Einsum<equation = "te,teh->th">(shares, b)""",
    ),
]


def parse(inputs, nodes, opset):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
        f"g ({inputs}) => (y) {{ {nodes} }}"
    )
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for name in sorted({name for node in model.graph.node for name in node.input}):
        if name in CONSTANTS:
            value = np.array(CONSTANTS[name])
            value = value.astype(np.float32) if value.dtype.kind == "f" else value
        elif name[:1] == "w" and name[1:2].isdigit():
            sizes = name[1:].rstrip("bcgkmnqv").split("x")
            value = forms.Dice([*name.encode()]).floats(*map(int, sizes), size=0.5)
        else:
            continue
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def feeds(model):
    d, values = forms.Dice(), {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        if info.name == "mask":
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            values[info.name] = np.array([[1, 1, 1], [1, 1, 0]], dtype)
        else:
            values[info.name] = d.floats(*(each.dim_value or 3 for each in tensor.shape.dim))
    return values


class FusionTest(parameterized.TestCase):
    def assert_same_model(self, plain, fused):
        inputs = feeds(plain)
        wanted, actual = (Evaluator(model).run_wide(inputs)["y"] for model in (plain, fused))
        # They differ only where one holds a constant in float32.
        np.testing.assert_allclose(actual, wanted, rtol=1e-7, atol=1e-7, strict=True)
        loose, sharp = (testing.answer(m, inputs).allowances["y"].error for m in (fused, plain))
        self.assertLess(np.median(loose / sharp), 2.5)

    @parameterized.parameters(*BY_THE_SESSION)
    def test_by_the_sessions_optimiser(self, op_type, inputs, nodes, opset=14):
        plain = parse(inputs, nodes, opset)
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            testing.session(plain, "ENABLE_EXTENDED", file.name)
            fused = onnx.load(file.name)
        self.assertIn(op_type, [node.op_type for node in fused.graph.node])
        self.assert_same_model(plain, fused)

    @parameterized.parameters(("Attention", False), ("MultiHeadAttention", True))
    def test_by_the_transformer_optimiser(self, op_type, apart):
        from onnxruntime.transformers import fusion_options, optimizer

        options = fusion_options.FusionOptions("bert")
        options.use_multi_head_attention, options.enable_shape_inference = apart, False
        model = parse(MASKED, BERT_LAYER, 12)
        fused = optimizer.optimize_by_fusion(model, "bert", 2, 8, options)
        fused.topological_sort()
        operators = {node.op_type for node in fused.model.graph.node}
        self.assertContainsSubset({op_type, "SkipLayerNormalization"}, operators)
        self.assert_same_model(parse(MASKED, BERT_LAYER, 12), fused.model)

    @parameterized.parameters(*WRITTEN_OUT)
    def test_written_out(self, inputs, fused, plain):
        self.assert_same_model(parse(inputs, plain, 23), parse(inputs, fused, 23))


if __name__ == "__main__":
    absltest.main()
