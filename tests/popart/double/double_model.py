"""The test double's models: read from protobuf without onnx, and run with numpy."""

import collections
import dataclasses
import struct
from pathlib import Path

import numpy as np

TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
}
Node = collections.namedtuple("Node", "name operator inputs outputs attributes")


@dataclasses.dataclass
class Model:
    """`inputs` has the dtype and shape of each, with None for a size that is not fixed.

    `shapes` has those of every tensor that is declared.
    """

    opset: int
    inputs: dict = dataclasses.field(default_factory=dict)
    initializers: dict = dataclasses.field(default_factory=dict)
    shapes: dict = dataclasses.field(default_factory=dict)
    nodes: list = dataclasses.field(default_factory=list)
    from_builder: bool = False


def load(path):
    proto = _fields(Path(path).read_bytes())
    graph = _fields(proto[7][0])
    model = Model(_fields(proto[8][0])[2][0])
    model.initializers = dict(map(_tensor, graph[5]))
    model.inputs = dict(map(_declaration, graph[11]))
    declared = map(_declaration, graph[11] + graph[12] + graph[13])
    model.shapes = {name: sizes for name, (_, sizes) in declared}
    model.shapes.update((name, value.shape) for name, value in model.initializers.items())
    for node in map(_fields, graph[1]):
        name, operator = (b"".join(node[number]).decode() for number in (3, 4))
        inputs, outputs = ([each.decode() for each in node[number]] for number in (1, 2))
        model.nodes.append(Node(name, operator, inputs, outputs, dict(map(_attribute, node[5]))))
    return model


def _declaration(message):
    value = _fields(message)
    tensor = _fields(_fields(value[2][0])[1][0])
    sizes = [(_fields(size)[1] or [None])[0] for size in _fields(b"".join(tensor[2]))[1]]
    return value[1][0].decode(), (np.dtype(TYPES[tensor[1][0]]), sizes)


def _fields(message):
    """The values of each field, by its number."""
    fields, data = collections.defaultdict(list), iter(message)
    for first in data:
        number, kind = divmod(_varint(first, data), 8)
        if kind == 0:
            value = _varint(next(data), data)
            fields[number].append(value - 2**64 if value >= 2**63 else value)
        else:
            size = _varint(next(data), data) if kind == 2 else {1: 8, 5: 4}[kind]
            fields[number].append(bytes(next(data) for _ in range(size)))
    return fields


def _varint(byte, data):
    return byte if byte < 128 else byte - 128 + 128 * _varint(next(data), data)


def _tensor(message):
    tensor = _fields(message)
    values = np.frombuffer(b"".join(tensor[9]), TYPES[tensor[2][0]])
    return tensor[8][0].decode(), values.reshape(tensor[1])


def _attribute(message):
    each = _fields(message)
    texts = [text.decode() for text in each[4] + each[9]]
    single = (
        [struct.unpack("<f", number)[0] for number in each[2]] + each[3] + texts[: len(each[4])]
    )
    return each[1][0].decode(), single[0] if single else each[8] or texts


def _conv(x, weights, bias, pads, **_):
    top, left, bottom, right = pads
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weights) + bias[:, None, None]


def _average_pool(x, kernel_shape, strides, pads, **_):
    """In two dimensions. Pads are not counted."""
    top, left, bottom, right = pads
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel_shape, (2, 3))
    return np.nanmean(windows[:, :, :: strides[0], :: strides[1]], (4, 5))


def _arg_max(x, axis=0, keepdims=1):
    return x.argmax(axis, keepdims=bool(keepdims)).astype(np.int32)


KERNELS = {
    "Add": np.add,
    "ArgMax": _arg_max,
    "AveragePool": _average_pool,
    "Cast": lambda x, to: x.astype(TYPES[to]),
    "Conv": _conv,
    "Gather": lambda x, indices, axis=0: x.take(indices, axis),
    "Identity": np.copy,
    "Neg": np.negative,
    "Pad": lambda x, pads: np.pad(x, pads.reshape(2, -1).T),
    "ReduceSum": lambda x, axes, keepdims=1: x.sum(tuple(axes), x.dtype, keepdims=bool(keepdims)),
    "Relu": lambda x: np.maximum(x, 0),
    "Xor": np.logical_xor,
}
