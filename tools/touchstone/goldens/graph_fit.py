"""How well an ONNX model takes inputs of some sizes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from touchstone.cases import input_hints, signature
from touchstone.cases.inputs import InputPlan
from touchstone.cases.signature import Port
from touchstone.goldens.sizes import Fit
from touchstone.numerics.refusals import RandomModel, Refused
from touchstone.numerics.values import Value, Values, is_float
from touchstone.oracle.graph.evaluator import Evaluator, Step

# A node costs the oracle as much time as so many elements do.
_NODE_WORK = 1000
# A constant with more elements is no shape, and a larger number in one is no size.
_LONGEST_SHAPE, _LARGEST_HINT = 8, 8192
_WINDOWS = ("AveragePool", "Conv", "LpPool", "MaxPool", "Slice")


class Graph:
    """A `sizes.Model`."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._model = evaluator, evaluator.model

    def draw(self, plan: InputPlan, ports: Sequence[Port]) -> Values:
        plan, _ = input_hints.for_decoder(plan, self._model, steps=0)
        return input_hints.make(plan, ports, self._model)[0][0]

    def fit(self, inputs: Values) -> Fit:
        """Raises RandomModel, since no other size would cure that."""
        made: set[str] = set()
        lacking: list[int] = []
        work = 0

        def watch(step: Step) -> list[Value]:
            nonlocal work
            made.update(step.node.output)
            lacking.extend(_lacking(step))
            work += _NODE_WORK + sum(getattr(x, "size", 0) for x in (*step.inputs, *step.outputs))
            return step.outputs

        try:
            outputs = self._evaluator.run(inputs, watch)
        except RandomModel:
            raise
        except Refused:
            return Fit(False, len(made), 0, work, list(self._hints(made)))
        wrong = [
            port
            for port in signature.outputs(self._model)
            if isinstance(y := outputs[port.name], np.ndarray) and not port.fits_shape(y.shape)
        ]
        declared = [size for port in wrong for size in port.shape or () if isinstance(size, int)]
        return Fit(True, len(made), len(lacking) + len(wrong), work, lacking + declared)

    def _hints(self, made: set[str]) -> Iterator[int]:
        """The fixed sizes that the first node which did not run has to do with."""
        graph = self._model.graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
        waiting = (node for node in graph.node if made.isdisjoint(node.output))
        data = made | {info.name for info in graph.input}
        stuck = next((n for n in waiting if (data - constants.keys()).intersection(n.input)), None)
        if not stuck:
            return
        makers = {name: node for node in graph.node for name in node.output}
        near = [*stuck.input, *(x for n in stuck.input if n in makers for x in makers[n].input)]
        groups = next((each.i for each in stuck.attribute if each.name == "group"), 1)
        found: list[int] = []
        for tensor in (constants[name] for name in near if name in constants):
            found += [size * groups for size in tensor.dims[1:2]] + list(tensor.dims)
            if tensor.data_type == tensor.INT64 and math.prod(tensor.dims) <= _LONGEST_SHAPE:
                numbers = onnx.numpy_helper.to_array(tensor).ravel().tolist()
                found += [abs(math.prod(numbers)), *numbers, *(each + 1 for each in numbers)]
        for port in (port for port in signature.inputs(self._model) if port.name in near):
            found += [size for size in port.shape or () if isinstance(size, int)]
        yield from (size for size in found if 1 < size <= _LARGEST_HINT)


def _lacking(step: Step) -> list[int]:
    """For each axis on which a node has too little data to work on, a size that may do.

    The oracle has an answer for such a node, but few engines do.
    """
    x, y = (next(iter(values), None) for values in (step.inputs, step.outputs))
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and x.size):
        return []
    if step.node.op_type in _WINDOWS:
        return [4 * max(x.shape)] if is_float(x.dtype) and not y.size else []
    attributes = {each.name: each for each in step.node.attribute}
    if step.node.op_type != "Pad" or "mode" not in attributes or attributes["mode"].s != b"reflect":
        return []
    _, pads, _, axes = (*step.inputs, None, None, None)[:4]
    ends = np.reshape(attributes["pads"].ints if pads is None else np.asarray(pads), (2, -1))
    sizes = np.array(x.shape) if axes is None else np.take(x.shape, np.asarray(axes))
    return [int(pad) + 1 for pad, size in zip(ends.max(0), sizes, strict=True) if pad >= size]
