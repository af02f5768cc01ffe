"""Small networks, and onnxruntime's own converters to put them through."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel

from touchstone.cases import testing

logging.disable(logging.WARNING)


def network(graph, opset=20, **weights):
    """A weight is its values, or a shape to draw. Each node is named after its output."""
    model, rng = testing.model(graph, opset), np.random.default_rng(0)
    for name, given in weights.items():
        is_shape = isinstance(given, tuple)
        values = rng.normal(size=given) / np.sqrt(given[-1]) if is_shape else given
        model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    return model


def perceptron(**weights):
    return network(
        """g (float[n, 32] x) => (float[n, 10] logits) {
            a = MatMul(x, w1) b = Add(a, b1) c = Relu(b)
            d = MatMul(c, w2) e = Add(d, b2) f = Tanh(e)
            h = MatMul(f, w3) logits = Add(h, b3)
        }""",
        **{"w1": (32, 32), "b1": (32,), "w2": (32, 32), "b2": (32,), "w3": (32, 10), "b3": (10,)}
        | weights,
    )


def draw(seed=0, shape=(64, 32)):
    return {"x": np.random.default_rng(seed).normal(size=shape).astype(np.float32)}


def copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def changed(model, name, change):
    model = copy(model)
    (tensor,) = (each for each in model.graph.initializer if each.name == name)
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(values), values.dtype), name))
    return model


def renamed(model):
    """With no inner tensor's name left."""
    model = copy(model)
    inner = {n for node in model.graph.node for n in node.output}
    inner -= {info.name for info in model.graph.output}
    del model.graph.value_info[:]
    for names in (each for node in model.graph.node for each in (node.input, node.output)):
        names[:] = [f"t{sorted(inner).index(name)}" if name in inner else name for name in names]
    return model


def float16(model, node_block_list=(), keep_io_types=True):
    converted = OnnxModel(copy(model))
    converted.convert_float_to_float16(
        False, keep_io_types=keep_io_types, node_block_list=list(node_block_list)
    )
    return converted.model


def dynamic(model, **options):
    return _through_files(model, quantization.quantize_dynamic, **options)


def qdq(model, shape=(64, 32), **options):
    sets = iter([draw(100 + i, shape) for i in range(4)])
    reader = type("Reader", (), {"get_next": lambda self: next(sets, None)})()
    return _through_files(model, quantization.quantize_static, reader, **options)


def qoperator(model, **options):
    return qdq(model, quant_format=QuantFormat.QOperator, **options)


def four_bits(model, **options):
    quantiser = MatMulNBitsQuantizer(copy(model), block_size=16, **options)
    quantiser.process()
    return quantiser.model.model


def _through_files(model, tool, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, source := Path(folder, "a.onnx"))
        tool(source, target := Path(folder, "b.onnx"), *arguments, **options)
        return onnx.load(target)
