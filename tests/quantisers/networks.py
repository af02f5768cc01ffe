"""Small float networks, and what onnxruntime's quantisers and optimiser make of them."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)

Feeds = dict[str, np.ndarray]

# Inputs whose names start with w are weights.
NETWORKS = {
    "mlp": """(float[6, 40] x, float[40, 64] w1, float[64] w2, float[24, 64] w3, float[24] w4,
            float[24, 16] w5) => (float[6, 16] y) {
        a = MatMul(x, w1) b = Add(a, w2) c = LeakyRelu<alpha = 0.1>(b)
        d = Gemm<transB = 1>(c, w3, w4) e = Sigmoid(d) f = Mul(d, e) y = MatMul(f, w5)
    }""",
    "cnn": """(float[1, 3, 8, 8] x, float[8, 3, 3, 3] w1, float[8] w2, float[8, 1, 3, 3] w3,
            float[16, 10] w4, float[10] w5) => (float[1, 16, 4, 4] pooled, float[1, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, w2) b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1], group = 8>(b, w3) d = Add(b, c) e = Concat<axis = 1>(d, c)
        pooled = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(e)
        f = GlobalAveragePool(pooled) g = Flatten(f) y = Gemm(g, w4, w5)
    }""",
    "lstm": """(float[7, 1, 12] x, float[2, 64, 12] w1, float[2, 64, 16] w2, float[2, 128] w3,
            float[16, 8] w4) => (float[7, 2, 1, 8] y) {
        h = LSTM<hidden_size = 16, direction = "bidirectional">(x, w1, w2, w3) y = MatMul(h, w4)
    }""",
    "transformer": """(int64[1, 9] ids, float[20, 32] w0, float[32, 32] wq, float[32, 32] wk,
            float[32, 32] wv, float[32] wg, float[32] wb, float[32, 64] w1, float[64] w2,
            float[64, 32] w3) => (float[1, 9, 32] y) {
        x = Gather(w0, ids) n = LayerNormalization(x, wg, wb)
        q = MatMul(n, wq) k = MatMul(n, wk) v = MatMul(n, wv)
        t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) p = Softmax(s) a = MatMul(p, v)
        r = Add(x, a) u = MatMul(r, w1) b = Add(u, w2) h = Relu(b) d = MatMul(h, w3) y = Add(r, d)
    }""",
}


def network(name: str, seed: int = 0) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {NETWORKS[name]}')
    rng, graph = np.random.default_rng(seed), model.graph
    for info in [info for info in graph.input if info.name.startswith("w")]:
        weights = rng.normal(0, 0.3, _shape(info)).astype(np.float32)
        graph.initializer.append(onnx.numpy_helper.from_array(weights, info.name))
        graph.input.remove(info)
    for node in graph.node:  # The quantisers name their nodes after these.
        node.name = f"{node.op_type}_{node.output[0]}"
    return model


def inputs(model: onnx.ModelProto, seed: int = 0) -> Feeds:
    rng, (info,) = np.random.default_rng([seed, 1]), model.graph.input
    if info.name == "ids":
        return {"ids": rng.integers(0, 20, _shape(info))}
    return {info.name: rng.normal(size=_shape(info)).astype(np.float32)}


def dynamic(model: onnx.ModelProto, **options: object) -> onnx.ModelProto:
    return _by_files(model, lambda old, new: quantization.quantize_dynamic(old, new, **options))


def static(model: onnx.ModelProto, form: str, **options: object) -> onnx.ModelProto:
    """Unsigned weights, since on a CPU without VNNI the products with signed ones saturate."""
    samples = _Samples(inputs(model, seed) for seed in range(100, 104))
    options = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8, **options}
    return _by_files(
        model,
        lambda old, new: quantization.quantize_static(
            old, new, samples, QuantFormat[form], **options
        ),
    )


def n_bits(model: onnx.ModelProto, form: str = "QOperator", **options: object) -> onnx.ModelProto:
    config = DefaultWeightOnlyQuantConfig(
        block_size=16,
        quant_format=QuantFormat[form],
        op_types_to_quantize=("MatMul", "Gather") if form == "QOperator" else ("MatMul",),
        **options,
    )
    quantiser = MatMulNBitsQuantizer(_copy(model), bits=config.bits, algo_config=config)
    quantiser.process()
    return _copy(quantiser.model.model)


def bnb4(model: onnx.ModelProto, quant_type: int) -> onnx.ModelProto:
    quantiser = MatMulBnb4Quantizer(_copy(model), quant_type, 16)
    quantiser.process()
    return _copy(quantiser.model.model)


def optimised(model: onnx.ModelProto) -> onnx.ModelProto:
    def optimise(old: Path, new: Path) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(new)
        ort.InferenceSession(old, options)

    return _by_files(model, optimise)


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterator[Feeds]) -> None:
        self._feeds = feeds

    def get_next(self) -> Feeds | None:
        return next(self._feeds, None)


def _by_files(model: onnx.ModelProto, convert: Callable[[Path, Path], None]) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old.onnx"), Path(folder, "new.onnx")
        onnx.save(model, old)
        convert(old, new)
        return onnx.load(new)


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(model.SerializeToString())


def _shape(info: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value for dim in info.type.tensor_type.shape.dim]
