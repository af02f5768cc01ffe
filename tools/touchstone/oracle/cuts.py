"""For a replay: cuts a graph open around the nodes that quantise where no output shows it.

What lies after a cut reads the backend's own tensor, and what lies before must arrive at it. So
each such node is judged on the very input that it had, and a tipped integer spreads no further.
"""

import copy
import dataclasses

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.golden import Answer
from touchstone.numerics import judge
from touchstone.numerics.floats import DType
from touchstone.numerics.values import Tensor, Value, Values, describe
from touchstone.oracle.graph.evaluator import Evaluator, Step
from touchstone.oracle.graph.operators.family import IN_STEPS
from touchstone.oracle.graph.operators.quantized import accuracy, qlinear

_DOMAIN = "com.microsoft"
# These end in a quantiser, and their operands are integers already.
_REQUANTISING = {"QGemm"} | {op.name for op in qlinear.OPERATORS if op.rounding is IN_STEPS}
_DYNAMIC = {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul"}


class IllegalRounding(Exception):
    """A backend gave a value that rounding noise cannot explain. The message says which."""


def names(model: onnx.ModelProto) -> list[str]:
    """The tensors that a backend must give. Subgraphs and functions cannot be reached."""
    return [*_producers(model), *(twin.output[0] for twin in twins(model))]


def twins(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Copies of the nodes that may round their activations, whose results show whether they do.

    To ask for such a node's own result would keep a backend from fusing a bias into it.
    """
    copies = [copy.deepcopy(node) for node in model.graph.node if _is_coarse(node)]
    for node in copies:
        node.name = node.output[0] = _twin(node.output[0])
    return copies


class Cut:
    """A model with the cut tensors as further outputs, and the backend's as further inputs."""

    def __init__(self, model: onnx.ModelProto, inputs: Values, exposed: Values) -> None:
        self.model, self.inputs = model, dict(inputs)
        self._producers, self._exposed = _producers(model), exposed
        self._outputs = [info.name for info in model.graph.output]
        has_coarse = any(map(_is_coarse, model.graph.node))
        if not (self._producers or has_coarse):
            return
        self.model = graphs.exposing(model, dict.fromkeys(self._producers))
        graph = self.model.graph
        results = {name for node in graph.node for name in _results(node)}
        for node in graph.node:
            for index, name in enumerate(node.input):
                is_quantised = index == 0 and _rounds_input(node) and name in self._producers
                if name in results or is_quantised:
                    node.input[index] = self._feed(f"{name} (as given)", self._given(name))
        if has_coarse:
            self._follow_activations()

    def judged(self, answer: Answer) -> Answer:
        """The part of the cut model's answer that is the original's. Raises IllegalRounding."""
        inner = [name for name in self._producers if name not in self._outputs]
        for name in inner:
            self._require_right(name, answer)
        return dataclasses.replace(
            answer,
            expected={name: answer.expected[name] for name in self._outputs},
            allowances={k: each for k, each in answer.allowances.items() if k not in inner},
            notes=tuple(n for n in answer.notes if not any(repr(k) in n.detail for k in inner)),
        )

    def _given(self, name: str) -> Tensor:
        tensor = self._exposed.get(name)
        if not isinstance(tensor, np.ndarray):
            raise self._illegal(name, f"gives {name!r} as {describe(tensor)}")
        return tensor

    def _feed(self, name: str, tensor: Tensor, dtype: DType | None = None) -> str:
        if name not in self.inputs:
            graphs.add_input(self.model.graph, name, tensor.dtype if dtype is None else dtype)
            self.inputs[name] = tensor
        return name

    def _follow_activations(self) -> None:
        """Holds each coarse node to the rounding that its twin shows, if that is a known one."""
        found: dict[str, tuple[Tensor, DType | None]] = {}

        def look(step: Step) -> list[Value]:
            if not step.depth and _is_coarse(step.node):
                name = step.node.output[0]
                if (used := _as_used(step, self._exposed.get(_twin(name)))) is not None:
                    found[name] = used, step.input_dtypes[0]
            return step.outputs

        Evaluator(self.model).run_wide(self.inputs, look)
        for node in filter(_is_coarse, self.model.graph.node):
            if (name := node.output[0]) in found:
                node.input[0] = self._feed(f"{name} (activations)", *found[name])
                _attribute(node, "accuracy_level").i = 0

    def _require_right(self, name: str, answer: Answer) -> None:
        given, due, allowance = self._given(name), answer.expected[name], answer.allowances[name]
        if describe(given) != describe(due):
            raise self._illegal(name, f"gives {name!r} as {describe(given)}, not {describe(due)}")
        wrong = judge.measure(given, np.asarray(due), allowance).wrong
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            raise self._illegal(
                name,
                f"gives {wrong.sum()} of {wrong.size} elements of {name!r} wrongly: at "
                f"{list(first)} it gives {float(given[first]):.7g}, "
                f"where {float(np.asarray(due)[first]):.7g} is right",
            )

    def _illegal(self, name: str, what: str) -> IllegalRounding:
        return IllegalRounding(f"{graphs.describe(self._producers[name])} {what}")


def _as_used(step: Step, shown: Value) -> Tensor | None:
    """The activations from which the twin's result follows, if they can be told."""
    (a, *others), (exact,), dtype = step.inputs, step.outputs, step.output_dtypes[0]
    assert isinstance(a, np.ndarray) and isinstance(exact, np.ndarray) and dtype is not None
    if not isinstance(shown, np.ndarray) or shown.shape != exact.shape:
        return None
    y = shown.astype(np.float64)
    if accuracy.is_unrounded(y, exact, dtype):
        return a
    if _attribute(step.node, "accuracy_level").i != accuracy.INT8:
        return None
    block_size = _attribute(step.node, "block_size").i
    return accuracy.as_rounded(
        a, y, lambda x: np.asarray(step.compute([x, *others])[0]), block_size
    )


def _producers(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """In the order in which the tensors are computed, so that the first fault is named."""
    nodes = model.graph.node
    wanted = {name for node in nodes for name in _results(node)}
    wanted |= {name for node in nodes if _rounds_input(node) for name in node.input[:1]}
    return {name: node for node in nodes for name in node.output if name in wanted}


def _results(node: onnx.NodeProto) -> list[str]:
    """The node's outputs at which the graph is cut."""
    is_cut = node.domain == _DOMAIN and node.op_type in _REQUANTISING | _DYNAMIC
    return [name for name in node.output if name and is_cut]


def _rounds_input(node: onnx.NodeProto) -> bool:
    return _is_coarse(node) or (node.domain == _DOMAIN and node.op_type in _DYNAMIC)


def _is_coarse(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) == (_DOMAIN, "MatMulNBits") and bool(
        accuracy.coarseness(node)
    )


def _twin(name: str) -> str:
    return f"{name} (twin)"


def _attribute(node: onnx.NodeProto, name: str) -> onnx.AttributeProto:
    return next((each for each in node.attribute if each.name == name), onnx.AttributeProto())
