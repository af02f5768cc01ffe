"""For a replay: cuts a graph open around the nodes that quantise where no output shows it.

What lies after a cut reads the backend's own tensor, and what lies before must arrive at it. So
each such node is judged on the very input that it had, and a tipped integer spreads no further.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.golden import Answer
from touchstone.cases.values import Tensor, Value, Values, describe
from touchstone.oracle.graph.evaluator import Evaluator, Step
from touchstone.oracle.graph.operators import table
from touchstone.oracle.graph.operators.quantized import accuracy, qlinear
from touchstone.oracle.graph.types import widen
from touchstone.oracle.noise.outcomes import agree
from touchstone.oracle.noise.rounding import Rounding

# These end in a quantiser, and their operands are integers already.
_REQUANTISING = {each.name for each in qlinear.OPERATORS if each.rounding is Rounding.IN_STEPS}
_DYNAMIC = ("DynamicQuantizeLSTM", "DynamicQuantizeMatMul")


class IllegalRounding(Exception):
    """A backend gave a value that rounding noise cannot explain. The message says which."""


def names(model: onnx.ModelProto) -> list[str]:
    """The tensors that a backend must give. Subgraphs and functions cannot be reached."""
    return list(_producers(model))


class Cut:
    """A model with the cut tensors as further outputs, and the backend's as further inputs."""

    def __init__(self, model: onnx.ModelProto, inputs: Values, exposed: Values) -> None:
        self.model, self.inputs = model, dict(inputs)
        self._producers, self._exposed = _producers(model), exposed
        self._outputs = [info.name for info in model.graph.output]
        if not self._producers:
            return
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        graph = self.model.graph
        graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in self._producers if name not in self._outputs
        )
        results = {name for node in graph.node if _is_cut(node) for name in node.output if name}
        for node in graph.node:
            for index, name in enumerate(node.input):
                is_quantised = index == 0 and _rounds_input(node) and name in self._producers
                if name in results or is_quantised:
                    node.input[index] = self._feed(f"{name} (as given)", self._given(name))
        if any(_level(node) == accuracy.INT8 for node in graph.node):
            self._follow_int8_activations()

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

    def _feed(self, name: str, tensor: Tensor, dtype: np.dtype | None = None) -> str:
        if name not in self.inputs:
            element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype if dtype is None else dtype)
            self.model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, None))
            self.inputs[name] = tensor
        return name

    def _follow_int8_activations(self) -> None:
        """Holds a node to the usual rounding of its activations if its result shows that one."""
        steps: list[Step] = []

        def note(step: Step) -> list[Value]:
            if not step.depth and _level(step.node) == accuracy.INT8:
                steps.append(step)
            return step.outputs

        Evaluator(self.model).run_wide(self.inputs, note)
        nodes = {node.output[0]: node for node in self.model.graph.node if node.output}
        for step in steps:
            name = step.node.output[0]
            if (rounded := _as_rounded(step, self._given(name))) is not None:
                node = nodes[name]
                node.input[0] = self._feed(f"{name} (in int8)", rounded, step.input_dtypes[0])
                _attribute(node, "accuracy_level").i = 0

    def _require_right(self, name: str, answer: Answer) -> None:
        given, due, allowance = self._given(name), answer.expected[name], answer.allowances[name]
        if describe(given) != describe(due):
            raise self._illegal(name, f"gives {name!r} as {describe(given)}, not {describe(due)}")
        others = () if allowance.alternatives is None else allowance.alternatives
        ours, *rights = (np.asarray(widen(x)) for x in (given, due, *others))
        with np.errstate(invalid="ignore"):
            wrong = ~np.any([agree(ours, right, allowance.error) for right in rights], axis=0)
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            raise self._illegal(
                name,
                f"gives {wrong.sum()} of {wrong.size} elements of {name!r} wrongly: at "
                f"{list(first)} it gives {ours[first]:.7g}, where {rights[0][first]:.7g} is right",
            )

    def _illegal(self, name: str, what: str) -> IllegalRounding:
        return IllegalRounding(f"{graphs.describe(self._producers[name])} {what}")


def _as_rounded(step: Step, given: Tensor) -> Tensor | None:
    a, *others = step.inputs
    if not isinstance(a, np.ndarray) or given.shape != np.shape(step.outputs[0]):  # type: ignore[arg-type]
        return None
    return accuracy.as_rounded(
        a,
        given.astype(np.float64),
        lambda rows: np.asarray(step.compute([rows, *others])[0]),
        _attribute(step.node, "block_size").i,
    )


def _producers(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """In the order in which the tensors are computed, so that the first fault is named."""
    wanted = {name for node in model.graph.node for name in _ends(node)}
    return {name: node for node in model.graph.node for name in node.output if name in wanted}


def _ends(node: onnx.NodeProto) -> Iterator[str]:
    if _rounds_input(node):
        yield from node.input[:1]
    if _is_cut(node):
        yield from filter(None, node.output)


def _is_cut(node: onnx.NodeProto) -> bool:
    requantises = node.op_type in _REQUANTISING or node.op_type == "QGemm"
    return _rounds_input(node) or (requantises and bool(table.records(node.domain, node.op_type)))


def _rounds_input(node: onnx.NodeProto) -> bool:
    is_dynamic = node.op_type in _DYNAMIC and bool(table.records(node.domain, node.op_type))
    return is_dynamic or _level(node) in accuracy.COARSE


def _level(node: onnx.NodeProto) -> int:
    return _attribute(node, "accuracy_level").i if node.op_type == "MatMulNBits" else 0


def _attribute(node: onnx.NodeProto, name: str) -> onnx.AttributeProto:
    return next((each for each in node.attribute if each.name == name), onnx.AttributeProto())
