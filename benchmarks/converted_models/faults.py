"""Faults to plant in a converted model, each at a place chosen at random."""

import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.conversions.layers import LayeredGraph
from touchstone.explain import testing as planting
from touchstone.numerics.values import Tensor

# Plants a fault, and gives the nodes that it is in.
Plant: TypeAlias = Callable[[np.random.Generator], list[int]]

_PRODUCTS = ("MatMul", "Conv", "Gemm", "FusedConv", "FusedMatMul", "Attention")
_PLUMBING = ("Cast", "QuantizeLinear", "DequantizeLinear", "Identity")


class Planter:
    """Each public method yields the places at which its kind of fault could be."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.flow = LayeredGraph(model)

    def overflow(self) -> Iterator[Plant]:
        """A tensor is scaled up and down again, which float32 would survive."""
        for index, node in enumerate(self.flow.nodes):
            types = {
                self.flow.stored[name].data_type for name in node.input if name in self.flow.stored
            }
            if node.op_type in _PRODUCTS and types == {onnx.TensorProto.FLOAT16}:
                yield functools.partial(self._detour, index)

    def clamped_constant(self) -> Iterator[Plant]:
        def clamp(x: Tensor, rng: np.random.Generator) -> Tensor:
            limit = np.abs(x).max() * rng.choice([0.05, 0.2])
            return np.clip(x, -limit, limit)

        return self._changing(
            clamp,
            lambda name, x: x.dtype.kind == "f" and "scale" not in name.lower() and bool(x.any()),
        )

    def range_of_a_tenth(self) -> Iterator[Plant]:
        return self._changing(
            lambda x, rng: x / 10,
            lambda name, x: self._is_of_activation(name) and name.endswith("scale"),
        )

    def wrong_scale(self) -> Iterator[Plant]:
        return self._changing(
            lambda x, rng: x * rng.choice([0.25, 0.5, 2, 4]),
            lambda name, x: name.endswith(("scale", "scales")) and not self._is_of_activation(name),
        )

    def wrong_zero_point(self) -> Iterator[Plant]:
        return self._changing(
            lambda x, rng: x.astype(int) + np.where(x > 100, -1, 1) * rng.choice([4, 16, 64]),
            lambda name, x: (
                name.endswith("zero_point")
                and x.itemsize == 1
                and (not self._is_of_activation(name))
            ),
        )

    def wrong_axis(self) -> Iterator[Plant]:
        for index, node in enumerate(self.flow.nodes):
            codes = self.flow.stored.get(node.input[0]) if node.input else None
            is_square = codes and len(codes.dims) > 1 and codes.dims[0] == codes.dims[1]
            for axis in (each for each in node.attribute if each.name == "axis"):
                if node.op_type == "Softmax" or (node.op_type == "DequantizeLinear" and is_square):
                    yield functools.partial(self._turn, index, axis)

    def dropped_bias(self) -> Iterator[Plant]:
        def is_bias(name: str, x: Tensor) -> bool:
            readers = [self.flow.nodes[index] for index in self.flow.readers[name]]
            is_added = (
                "bias" in name
                or any("Conv" in node.op_type for node in readers)
                or x.dtype == np.int32
            )
            return (
                is_added
                and x.size > 8
                and x.size == max(x.shape)
                and not name.endswith(("scale", "point"))
            )

        return self._changing(lambda x, rng: 0 * x, is_bias)

    def transposed_weight(self) -> Iterator[Plant]:
        return self._changing(
            lambda x, rng: x.swapaxes(0, 1),
            lambda name, x: x.ndim > 1 and x.shape[0] == x.shape[1] > 8,
        )

    def layers(self, indices: list[int]) -> set[str]:
        """The names of those nodes; and, for one that only prepares a value, of those it serves."""
        found, waiting = set(indices), list(indices)
        while waiting:
            node = self.flow.nodes[index := waiting.pop()]
            is_of_scales = node.op_type == "Mul" and all("scale" in name for name in node.input)
            beside = [i for name in node.output for i in self.flow.readers[name]]
            if (
                is_of_scales
            ):  # The dynamic quantiser's product is a MatMulInteger, a Cast and two Muls.
                stops = set(self.flow.nodes[self.flow.maker[node.input[0]]].output)
                found.update(self.flow.behind(self.flow.nodes[beside[0]].output[0], stops))
            elif node.op_type in _PLUMBING or not self.flow.varies(index):
                waiting += set(beside) - found
                found.update(beside)
        return {self.flow.nodes[index].name for index in found}

    def _is_of_activation(self, name: str) -> bool:
        """Whether a scale or a zero point belongs to an activation, and not to a weight."""
        for node in (self.flow.nodes[index] for index in self.flow.readers[name]):
            position = list(node.input).index(name) - name.endswith("point")
            owner = node.input[position - 1]
            is_of_output = owner.endswith("point") and node.op_type.startswith(("QLinear", "QGemm"))
            if node.op_type.startswith(("Q", "Deq")) and (
                is_of_output or owner in self.flow.varying
            ):
                return True
        return False

    def _changing(
        self,
        change: Callable[[Tensor, np.random.Generator], Tensor],
        suits: Callable[[str, Tensor], bool],
    ) -> Iterator[Plant]:
        for name, tensor in self.flow.stored.items():
            if self.flow.readers[name] and suits(name, numpy_helper.to_array(tensor)):

                def plant(rng: np.random.Generator, name: str = name) -> list[int]:
                    planting.change_constant(self.flow.stored[name], lambda x: change(x, rng))
                    return self.flow.readers[name]

                yield plant

    def _detour(self, index: int, rng: np.random.Generator) -> list[int]:
        _detour(self.flow.model.graph, index, np.array(2**15, np.float16))
        self.flow = LayeredGraph(self.flow.model)
        return [index + 1]

    def _turn(self, index: int, axis: onnx.AttributeProto, rng: np.random.Generator) -> list[int]:
        axis.i = 2 if self.flow.nodes[index].op_type == "Softmax" else 1 - axis.i
        return [index]


KINDS = (
    Planter.overflow,
    Planter.clamped_constant,
    Planter.range_of_a_tenth,
    Planter.wrong_scale,
    Planter.wrong_zero_point,
    Planter.wrong_axis,
    Planter.dropped_bias,
    Planter.transposed_weight,
)


def add_detour(original: onnx.ModelProto, rng: np.random.Generator) -> None:
    """Leaves a float32 model right, but makes it overflow once it is converted to float16."""
    products = [i for i, node in enumerate(original.graph.node) if node.op_type in _PRODUCTS]
    _detour(original.graph, int(rng.choice(products)), np.array(2**22, np.float32))


def _detour(graph: onnx.GraphProto, index: int, gain: Tensor) -> None:
    result = graph.node[index].output[0]
    graph.initializer.append(numpy_helper.from_array(gain, "gain"))
    up = helper.make_node("Mul", ["plain", "gain"], ["large"], "up")
    down = helper.make_node("Div", ["large", "gain"], [result], "down")
    planting.insert_after(graph, result, "plain", [up, down])


def rename_tensors(model: onnx.ModelProto) -> None:
    """Leaves no inner tensor's name, so that they must be matched by value."""
    kept = {"", *(info.name for info in model.graph.output)}
    names = {name for node in model.graph.node for name in node.output} - kept
    new = {name: f"t{index}" for index, name in enumerate(sorted(names))}
    del model.graph.value_info[:]
    for node in model.graph.node:
        node.input[:] = [new.get(name, name) for name in node.input]
        node.output[:] = [new.get(name, name) for name in node.output]
