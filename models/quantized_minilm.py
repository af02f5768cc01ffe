"""MiniLM at 16 tokens, as onnxruntime's static and n-bit quantisers write it."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from touchstone.authoring import Suite, data_path

suite = Suite()

_SHAPE = {"batch_size": 1, "sequence_length": 16}
_TIPS = "One tipped quantiser moves every output, so the sharp check is the replay."
_OPERATORS = ["MatMul", "Add"]


class _Tokens(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self._batches: Iterator[np.ndarray] = iter(
            np.random.default_rng(0).integers(0, 30522, (2, 4, 16))
        )

    def get_next(self) -> dict[str, np.ndarray] | None:
        if (ids := next(self._batches, None)) is None:
            return None
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def _ranges(source: Path, folder: Path) -> dict[str, list[dict[str, np.ndarray]]]:
    """Rounded outward to three bits, since calibration's last bits differ between CPUs."""

    def outward(bound: np.ndarray) -> np.ndarray:
        fraction, exponent = math.frexp(bound.item())
        rounded = math.copysign(math.ceil(abs(fraction) * 8 - 0.01) / 8, fraction)
        return np.array(math.ldexp(rounded, exponent), np.float32)

    calibrator = quantization.create_calibrator(source, _OPERATORS, folder / "observed.onnx")
    calibrator.collect_data(_Tokens())
    return {
        name: [dict(zip(("rmin", "rmax"), map(outward, data.range_value), strict=True))]
        for name, data in calibrator.compute_data().items()
    }


def static(form: QuantFormat) -> onnx.ModelProto:
    """Its weights are unsigned, since on a CPU without VNNI products with signed ones saturate."""
    source = data_path("onnx/model.onnx")
    nodes = onnx.load(source).graph.node
    scores = {node.input[0] for node in nodes if node.op_type == "Softmax"}
    with tempfile.TemporaryDirectory() as scratch:
        quantization.quantize_static(
            source,
            target := Path(scratch, "model.onnx"),
            _Tokens(),
            form,
            _OPERATORS,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QUInt8,
            # These add the mask, whose -3e38 no scale can hold.
            nodes_to_exclude=[node.name for node in nodes if node.output[0] in scores],
            extra_options={"TensorQuantOverrides": _ranges(source, Path(scratch))},
        )
        return onnx.load(target)


def four_bits(accuracy_level: int | None = None) -> onnx.ModelProto:
    # For a table in 4 bits the quantiser declares opset 21, but converts no node to it.
    quantiser = MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(data_path("onnx/model.onnx")), 21),
        block_size=32,
        accuracy_level=accuracy_level,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantiser.process()
    model: onnx.ModelProto = quantiser.model.model
    return model


suite.onnx("minilm_static_int8", lambda: static(QuantFormat.QOperator), dims=_SHAPE, weak=_TIPS)
suite.onnx("minilm_4_bits", four_bits, dims=_SHAPE)
suite.onnx("minilm_4_bits_int8_activations", lambda: four_bits(4), dims=_SHAPE, weak=_TIPS)
