"""Writes ONNX graphs as Python expressions, so that a model takes a line or two."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 21
FLOAT, INT32, INT64, BOOL, HALF = 1, 6, 7, 9, 10


@dataclasses.dataclass(frozen=True)
class Input:
    """`valid` bounds an integer or a mask. Touchstone never sees it: it is for equivalence."""

    element: int
    shape: Sequence[int | str]
    valid: tuple[int, int] | None = None


def floats(*shape: int | str) -> Input:
    return Input(FLOAT, shape)


def halves(*shape: int | str) -> Input:
    return Input(HALF, shape)


def bools(*shape: int | str) -> Input:
    return Input(BOOL, shape, (0, 2))


def ints(end: int, *shape: int | str, start: int = 0) -> Input:
    return Input(INT64, shape, (start, end))


def mask(*shape: int | str, element: int = FLOAT) -> Input:
    return Input(element, shape, (0, 2))


@dataclasses.dataclass(frozen=True)
class WrittenGraph:
    kind: str
    name: str
    model: onnx.ModelProto
    inputs: dict[str, Input]


class Term:
    """A value in the graph that is being written."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __add__(self, other: object) -> Any:
        return op.Add(self, other)

    def __sub__(self, other: object) -> Any:
        return op.Sub(self, other)

    def __rsub__(self, other: object) -> Any:
        return op.Sub(other, self)

    def __mul__(self, other: object) -> Any:
        return op.Mul(self, other)

    def __truediv__(self, other: object) -> Any:
        return op.Div(self, other)

    def __matmul__(self, other: object) -> Any:
        return op.MatMul(self, other)


class _Writer:
    """`op.Relu(x)` adds a node. Python's floats become constants of the graph's own float type."""

    def start(self, name: str, half: bool) -> None:
        self.weights: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._names = (f"t{number}" for number in itertools.count())
        self._float = np.float16 if half else np.float32
        self._rng = np.random.default_rng(zlib.crc32(name.encode()))

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return functools.partial(self._node, op_type)

    def weight(self, *shape: int, scale: float = 1) -> Any:
        """Scaled so that a product keeps the size of its input."""
        terms = np.prod(shape[1:]) if len(shape) > 2 else shape[0] if len(shape) == 2 else 1
        return (self._rng.normal(size=shape) * scale / np.sqrt(terms)).astype(self._float)

    def body(self, write: Callable[..., Any], *elements: int) -> onnx.GraphProto:
        """A subgraph whose inputs have those types."""
        inputs = [helper.make_tensor_value_info(next(self._names), e, None) for e in elements]
        for info in inputs[: 2 * (elements[:2] == (INT64, BOOL))]:  # A loop's are scalars.
            info.type.tensor_type.shape.SetInParent()
        return self.graph(write, inputs)

    def graph(self, write: Callable[..., Any], inputs: list[Any]) -> onnx.GraphProto:
        outer, self._nodes = self._nodes, []
        results = write(*(Term(info.name) for info in inputs))
        outputs = [
            onnx.ValueInfoProto(name=result.name)
            for result in (results if isinstance(results, tuple) else [results])
        ]
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(nodes, next(self._names), inputs, outputs)

    def _node(self, op_type: str, *inputs: object, results: int = 1, **attributes: Any) -> Any:
        operands = [self._name(value) for value in inputs]
        outputs = [next(self._names) for _ in range(results)]
        self._nodes.append(helper.make_node(op_type, operands, outputs, **attributes))
        return Term(outputs[0]) if results == 1 else tuple(map(Term, outputs))

    def _name(self, value: object) -> str:
        if value is None or isinstance(value, Term):
            return value.name if value else ""
        array = np.asarray(value)
        array = array.astype(self._float) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, next(self._names)))
        return self.weights[-1].name


op = _Writer()
w = op.weight


class GraphFamily(list[WrittenGraph]):
    """The graphs of one kind."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __call__(self, name: str, write: Callable[..., Any], **inputs: Input) -> None:
        op.start(name, half=any(each.element == HALF for each in inputs.values()))
        infos = [helper.make_tensor_value_info(n, i.element, i.shape) for n, i in inputs.items()]
        graph = op.graph(write, infos)
        graph.initializer.extend(op.weights)
        imports = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
        for output, found in zip(model.graph.output, inferred, strict=True):
            output.type.tensor_type.elem_type = found.type.tensor_type.elem_type
        self.append(WrittenGraph(self._name, name, model, inputs))


def let(*values_and_use: Any) -> Any:
    """`let(a, b, lambda a, b: ...)` names values that are used twice."""
    *values, use = values_and_use
    return use(*values)


def total(x: Term, axis: int | None = None, keep: int = 0) -> Any:
    return op.ReduceSum(x, None if axis is None else [axis], keepdims=keep)


def mean(x: Term, axis: int | None = None, keep: int = 0) -> Any:
    return op.ReduceMean(x, None if axis is None else [axis], keepdims=keep)


def cast(x: Term, to: int = FLOAT) -> Any:
    return op.Cast(x, to=to)


def scores(q: Term, k: Term) -> Any:
    return q @ op.Transpose(k, perm=[0, 2, 1])
