"""Cuts pieces out of an ONNX graph."""

import collections
import contextlib
from collections.abc import Callable, Collection

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases import graphs
from touchstone.numerics.refusals import Refused, Undefined
from touchstone.numerics.values import Value, Values
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce import onnx_names
from touchstone.reduce.onnx_piece import OnnxPiece, declare, describe_node

_READS_ONLY_SHAPE = ("Shape", "Size")


class OnnxGraph:
    """See `pieces.Cuttable`.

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
        self.names = set(onnx_names.local_names(model))
        self.refused: set[int] = set()
        self.undefined: list[int] = []
        self._model = model
        self._values = dict(inputs)
        self._reads = [graphs.names_read(node) for node in graph.node]
        self._maker = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
        self._readers = collections.defaultdict(set)
        self._inputs = {info.name: info for info in graph.input}
        self._outputs = {info.name: info for info in graph.output}
        self._inner = {info.name: info for info in graph.value_info}
        self._weights = {t.name: t for t in graph.initializer if t.name not in inputs}
        # What a runtime could fold is fed as a weight, since many fusions ask for a constant.
        self._varying = set(inputs)
        for index, node in enumerate(graph.node):
            for name in self._reads[index]:
                self._readers[name].add(index)
            if self._varying & {*self._reads[index]} and node.op_type not in _READS_ONLY_SHAPE:
                self._varying.update(node.output)
        for index in range(len(self.nodes)):
            self._evaluate(index, stand_in)

    def cut(self, indices: Collection[int], shown: Collection[int] = ()) -> OnnxPiece:
        """What the `shown` nodes make is an output too."""
        kept = self._closed(indices, lambda name: not self._can_feed(name))
        extra = set(filter(self._can_feed, self.made_by(shown)))
        leaving = [
            name
            for name in self.made_by(kept)
            if name in self._outputs
            or name in extra
            or not self._readers[name]
            or self._readers[name] - kept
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
        return [name for i in sorted(indices) for name in self._model.graph.node[i].output if name]

    def side_by_side(self) -> tuple[OnnxPiece, dict[str, tuple[int, Value]]]:
        """The nodes, each fed right values and not the others' outputs.

        Also gives, for each output of that model, its node and its right value.
        """
        kept = set(range(len(self.nodes))) - self.refused
        kept -= {i for i in kept if not all(map(self._is_stored, self._reads[i]))}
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
        if any(name in self._maker and name not in self._values for name in self._reads[index]):
            self.refused.add(index)
            return
        kept = self._closed([index], lambda name: not self._can_feed(name))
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
        return name not in self._maker or self._can_feed(name)

    def _rest(self, replaced: Collection[str]) -> OnnxPiece | None:
        outputs = [name for name in self._outputs if name in self._maker and name not in replaced]
        if not outputs or not all(map(self._can_feed, replaced)):
            return None
        last = [self._maker[name] for name in outputs]
        return self._piece(self._closed(last, lambda name: name not in replaced), outputs)

    def _closed(self, indices: Collection[int], follows: Callable[[str], bool]) -> set[int]:
        kept, waiting = set(indices), list(indices)
        while waiting:
            for name in self._reads[waiting.pop()]:
                if name in self._maker and self._maker[name] not in kept and follows(name):
                    kept.add(self._maker[name])
                    waiting.append(self._maker[name])
        return kept

    def _piece(self, kept: set[int], outputs: list[str], *, connected: bool = True) -> OnnxPiece:
        source = self._model
        model = onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
        graph, made, inputs = model.graph, set(self.made_by(kept) if connected else ()), {}
        graph.name = source.graph.name
        graph.node.extend(source.graph.node[index] for index in sorted(kept))
        needed = dict.fromkeys(n for i in sorted(kept) for n in self._reads[i] if n not in made)
        for name in needed:
            value = self._values.get(name)
            if name in self._weights:
                graph.initializer.append(self._weights[name])
                graph.input.extend([self._inputs[name]] if name in self._inputs else [])
            elif name in self._varying:
                graph.input.append(self._inputs.get(name) or declare(name, value))
                inputs[name] = value
            elif isinstance(value, np.ndarray):
                graph.initializer.append(numpy_helper.from_array(value, name))
                graph.input.extend([declare(name, value)] if model.ir_version < 4 else [])
        sparse = source.graph.sparse_initializer
        graph.sparse_initializer.extend(s for s in sparse if s.values.name in needed)
        graph.output.extend(self._outputs.get(name) or self._declare(name) for name in outputs)
        inner = sorted(made.difference(outputs))
        graph.value_info.extend(self._inner[name] for name in inner if name in self._inner)
        _copy_called_functions(source, model)
        return OnnxPiece(model, inputs)

    def _declare(self, output: str) -> onnx.ValueInfoProto:
        """With no sizes, or a runtime might turn a wrong shape into an error."""
        value = self._values.get(output)
        if not isinstance(value, np.ndarray):
            return onnx.ValueInfoProto(name=output)
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(output, element, [None] * value.ndim)


def _copy_called_functions(source: onnx.ModelProto, model: onnx.ModelProto) -> None:
    spare = {(f.domain, f.name, f.overload): f for f in source.functions}
    while spare:
        called = {(n.domain, n.op_type, n.overload) for n in graphs.all_nodes(model)} & spare.keys()
        if not called:
            return
        model.functions.extend(spare.pop(name) for name in sorted(called))
