"""The real converters. Each writes `target`, and leaves the nodes in `keep` as they are."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxslim
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.onnx_model import OnnxModel

from benchmarks.converted_models.originals import Original
from touchstone.numerics.values import Values

_CALIBRATION_SETS = 8


@dataclasses.dataclass(frozen=True)
class ConversionJob:
    original: Original
    source: Path
    target: Path
    keep: Sequence[str] = ()


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Inputs to calibrate on, which differ from those of the comparison."""

    def __init__(self, original: Original) -> None:
        rng = np.random.default_rng(12345)
        self._sets = (original.draw(rng) for _ in range(_CALIBRATION_SETS))

    def get_next(self) -> "Values | None":
        return next(self._sets, None)


def float16(job: ConversionJob, *, keep_io_types: bool = True) -> None:
    model = OnnxModel(onnx.load(job.source))
    model.convert_float_to_float16(
        use_symbolic_shape_infer=False,
        keep_io_types=keep_io_types,
        node_block_list=[*job.original.loud, *job.keep],
    )
    model.save_model_to_file(str(job.target))


def dynamic(job: ConversionJob) -> None:
    quantization.quantize_dynamic(
        job.source, job.target, weight_type=QuantType.QUInt8, nodes_to_exclude=list(job.keep)
    )


def static(job: ConversionJob, form: QuantFormat, *, per_channel: bool) -> None:
    nodes = onnx.load(job.source).graph.node
    # No scale can hold an attention mask's -3e38, so a transformer gets only its products done.
    is_transformer = any(node.op_type == "Softmax" for node in nodes)
    quantization.quantize_static(
        job.source,
        job.target,
        _Calibration(job.original),
        form,
        ["MatMul"] if is_transformer else None,
        per_channel=per_channel,
        activation_type=QuantType.QInt8 if form is QuantFormat.QDQ else QuantType.QUInt8,
        nodes_to_exclude=list(job.keep),
    )


def four_bits(job: ConversionJob) -> None:
    quantiser = MatMulNBitsQuantizer(
        onnx.load(job.source), block_size=32, nodes_to_exclude=list(job.keep)
    )
    quantiser.process()
    onnx.save(quantiser.model.model, job.target)


def session_optimiser(job: ConversionJob) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(job.target)
    onnxruntime.InferenceSession(job.source, options)


def transformer_optimiser(job: ConversionJob, *, in_float16: bool = False) -> None:
    fused = optimizer.optimize_model(str(job.source), job.original.family)
    if in_float16:
        fused.convert_float_to_float16(keep_io_types=False)
    fused.save_model_to_file(str(job.target))


def slim(job: ConversionJob) -> None:
    onnx.save(onnxslim.slim(onnx.load(job.source)), job.target)


def newer_opset(job: ConversionJob) -> None:
    onnx.save(onnx.version_converter.convert_version(onnx.load(job.source), 21), job.target)


def for_model(
    original: Original, model: onnx.ModelProto
) -> dict[str, Callable[[ConversionJob], None]]:
    """The converters that can change the model."""
    opset = max(each.version for each in model.opset_import if not each.domain)
    tools: dict[str, Callable[[ConversionJob], None]] = {
        "float16": float16,
        "float16, its inputs too": functools.partial(float16, keep_io_types=False),
        "dynamic int8": dynamic,
        "static QDQ": functools.partial(static, form=QuantFormat.QDQ, per_channel=opset >= 13),
        "static QOperator": functools.partial(
            static, form=QuantFormat.QOperator, per_channel=False
        ),
        "session optimiser": session_optimiser,
        "onnxslim": slim,
        "opset 21": newer_opset,
    }
    if any(node.op_type == "MatMul" for node in model.graph.node):
        tools["4 bits"] = four_bits
    if original.family:
        tools["transformer optimiser"] = transformer_optimiser
        tools["fused float16"] = functools.partial(transformer_optimiser, in_float16=True)
    return tools
