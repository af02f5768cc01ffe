"""Cuts pieces out of an ONNX graph."""

import contextlib
from collections.abc import Callable, Collection

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases import graphs
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.numerics.values import Value, Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce import onnx_piece
from touchstone.reduce.onnx_piece import OnnxPiece, describe_node


class OnnxGraph:
    """An ONNX model with the right value of each tensor. See `pieces.Cuttable`.

    Attributes:
        refused: The nodes that the oracle cannot evaluate.
        undefined: Those of them that have no result by the spec, in order.
    """

    def __init__(
        self, model: onnx.ModelProto, inputs: Values, stand_in: Callable[[OnnxPiece], Values]
    ) -> None:
        """Evaluates each node. `stand_in` gives what values it can where the oracle refuses."""
        graph = model.graph
        self.nodes = [describe_node(node) for node in graph.node]
        self.names = set(onnx_piece.local_names(model))
        self.refused: set[int] = set()
        self.undefined: list[int] = []
        self._graph = graphs.Graph(model)
        self._values = dict(inputs)
        self._inputs = {info.name: info for info in graph.input}
        self._outputs = {info.name: info for info in graph.output}
        self._inner = {info.name: info for info in graph.value_info}
        # What a runtime could fold is fed as a weight, since many fusions ask for a constant.
        self._varying = self._graph.dependents(inputs, self._graph.holds_values)
        for index in range(len(self.nodes)):
            self._evaluate(index, stand_in)

    def cut(self, indices: Collection[int], shown: Collection[int] = ()) -> OnnxPiece:
        """Those nodes as a piece. What the `shown` nodes make is an output too."""
        kept = self._with_ancestors(indices, lambda name: not self._can_feed(name))
        extra = set(filter(self._can_feed, self.made_by(shown)))
        leaving = [
            name
            for name in self.made_by(kept)
            if name in self._outputs
            or name in extra
            or not self._graph.readers[name]
            or not kept.issuperset(self._graph.readers[name])
        ]
        piece = self._piece(kept, leaving)
        return piece if all(map(self._can_feed, leaving)) else piece.with_inferred_outputs()

    def cut_open(self, indices: Collection[int]) -> OnnxPiece:
        return self.cut(indices, shown=indices)

    def without(self, index: int) -> OnnxPiece | None:
        """The whole model, with the right values in place of one node, if anything is left."""
        return self._rest(set(self.made_by({index})))

    def outputs_after(self, indices: Collection[int], actual: Values) -> "Values | None":
        del indices  # The values have the names that they have here.
        if not (rest := self._rest(actual.keys())):
            return actual if all(map(self._can_feed, actual)) else None
        with contextlib.suppress(Refused):
            rest = rest.given(actual)
            return actual | Evaluator(rest.model).run(rest.inputs)
        return None

    def made_by(self, indices: Collection[int]) -> list[str]:
        return self._graph.made_by(indices)

    def side_by_side(self) -> tuple[OnnxPiece, dict[str, tuple[int, Value]]]:
        """The nodes, each fed right values and not the others' outputs.

        Also gives, for each output of that model, its node and its right value.
        """
        kept = set(range(len(self.nodes))) - self.refused
        kept -= {i for i in kept if not all(map(self._is_stored, self._graph.reads[i]))}
        kept -= {i for i in kept if not all(map(self._can_feed, self.made_by({i})))}
        piece, right = self._piece(kept, [], connected=False), {}
        for index, node in zip(sorted(kept), piece.model.graph.node, strict=True):
            for position, name in enumerate(node.output):
                if name:
                    output = self._declare(name)
                    output.name = node.output[position] = f"{name} as computed"
                    piece.model.graph.output.append(output)
                    right[output.name] = index, self._values[name]
        return piece, right

    def _evaluate(self, index: int, stand_in: Callable[[OnnxPiece], Values]) -> None:
        if any(
            name in self._graph.maker and name not in self._values
            for name in self._graph.reads[index]
        ):
            self.refused.add(index)
            return
        kept = self._with_ancestors([index], lambda name: not self._can_feed(name))
        piece = self._piece(kept, self.made_by({index}))
        try:
            self._values |= Evaluator(piece.model).run(piece.inputs)
        except Refused as refusal:
            self.refused.add(index)
            self.undefined += [index] * isinstance(refusal, Undefined)
            self._values |= stand_in(piece)

    def _can_feed(self, name: str) -> bool:
        return isinstance(self._values.get(name), np.ndarray)

    def _is_stored(self, name: str) -> bool:
        return name not in self._graph.maker or self._can_feed(name)

    def _rest(self, replaced: Collection[str]) -> OnnxPiece | None:
        outputs = [
            name for name in self._outputs if name in self._graph.maker and name not in replaced
        ]
        if not outputs or not all(map(self._can_feed, replaced)):
            return None
        last = [self._graph.maker[name] for name in outputs]
        return self._piece(self._with_ancestors(last, lambda name: name not in replaced), outputs)

    def _with_ancestors(self, indices: Collection[int], follows: Callable[[str], bool]) -> set[int]:
        return {*indices, *self._graph.ancestors(self._graph.read_by(indices), follows)}

    def _piece(self, kept: set[int], outputs: list[str], *, connected: bool = True) -> OnnxPiece:
        """The nodes as a model. Unless they are `connected`, none reads another's result."""
        made = set(self.made_by(kept) if connected else ())
        needed = [name for name in self._graph.read_by(kept) if name not in made]
        inputs = {name: self._values.get(name) for name in needed if name in self._varying}
        folded = {
            name: x
            for name in needed
            if name not in inputs and isinstance(x := self._values.get(name), np.ndarray)
        }
        model = self._graph.extract(
            kept,
            [self._inputs.get(name) or graphs.declare(name, x) for name, x in inputs.items()],
            [self._outputs.get(name) or self._declare(name) for name in outputs],
            [numpy_helper.from_array(x, name) for name, x in folded.items()],
        )
        graph = model.graph
        for name in (tensor.name for tensor in graph.initializer):
            if name in self._inputs:  # A weight that the model lists as an input stays one.
                graph.input.append(self._inputs[name])
            elif name in folded and model.ir_version < 4:  # Then every weight must be listed.
                graph.input.append(graphs.declare(name, folded[name]))
        inner = sorted(made.difference(outputs))
        graph.value_info.extend(self._inner[name] for name in inner if name in self._inner)
        return OnnxPiece(model, inputs)

    def _declare(self, output: str) -> onnx.ValueInfoProto:
        """Declares an output with no sizes, or a runtime might turn a wrong shape into an error."""
        value = self._values.get(output)
        if not isinstance(value, np.ndarray):
            return onnx.ValueInfoProto(name=output)
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(output, element, [None] * value.ndim)
