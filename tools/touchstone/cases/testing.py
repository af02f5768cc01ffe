"""Small models and tensors for tests."""

import numpy as np
import onnx
import onnx.parser
from hypothesis import settings, strategies
from hypothesis.extra import numpy as numpy_strategies

DTYPES = [
    onnx.helper.tensor_dtype_to_np_dtype(number)
    for number in sorted(onnx.helper.get_all_tensor_dtypes())
]
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=8)


def model(graph, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {graph}')


def save(folder, graph, name="model.onnx", opset=20):
    path = folder / name
    onnx.save(model(graph, opset), path)
    return path


@strategies.composite
def tensors(draw, dtype):
    """Any bit pattern of `dtype`, in any small shape, scalars and empty ones included."""
    shape = draw(numpy_strategies.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
    size = int(np.prod(shape))
    if dtype.kind == "O":
        text = strategies.text('a \t\n"\\<é語😀')
        words = draw(strategies.lists(text, min_size=size, max_size=size))
        return np.array(words, dtype=object).reshape(shape)
    content = draw(
        strategies.binary(min_size=size * dtype.itemsize, max_size=size * dtype.itemsize)
    )
    narrow = {"bool": 1, "int2": 2, "int4": 4, "float4": 4, "float6": 6}
    bits = narrow.get(dtype.name.removeprefix("u").partition("_")[0], 8)
    return (np.frombuffer(content, np.uint8) & (2**bits - 1)).view(dtype).reshape(shape)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (actual, expected)
    if expected.dtype.kind == "O":
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes(), (actual, expected)
