"""Which node makes each tensor of a model's main graph, and which nodes read it."""

import collections
import math
from collections.abc import Collection, Container, Iterable

import onnx

from touchstone.cases import graphs

# A node that reads a constant of this many elements is a layer of its own.
LAYER = 256
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "QLinearAdd", "QLinearMul", "Where")


class Flow:
    """A node goes by its index.

    Attributes:
        varying: The tensors that depend on an input.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.reads = [graphs.names_read(node) for node in self.nodes]
        self.maker = {name: i for i, node in enumerate(self.nodes) for name in node.output if name}
        self.readers: dict[str, list[int]] = collections.defaultdict(list)
        self.varying = {info.name for info in graphs.real_inputs(model)}
        for index, names in enumerate(self.reads):
            for name in names:
                self.readers[name].append(index)
            if not self.varying.isdisjoint(names):
                self.varying.update(filter(None, self.nodes[index].output))

    def behind(self, tensor: str, stops: Container[str] = ()) -> list[int]:
        """The nodes that make `tensor` out of the inputs, the weights and `stops`, in order."""
        found, waiting = set(), [tensor]
        while waiting:
            index = self.maker.get(waiting.pop())
            if index is not None and index not in found:
                found.add(index)
                waiting += [name for name in self.reads[index] if name not in stops]
        return sorted(found)

    def stretch(self, site: str, sites: Collection[str]) -> list[int]:
        """The nodes behind one site. A node that makes another site answers only for that."""
        makers = {self.maker[name] for name in sites if name in self.maker}
        return self.behind(site, {name for i in makers for name in self.nodes[i].output})

    def varies(self, index: int) -> bool:
        return not self.varying.isdisjoint(self.nodes[index].output)

    def weight(self, index: int) -> int:
        """The size of the largest initializer that a node reads, as it is or after other nodes."""
        fixed = [name for name in self.reads[index] if name not in self.varying]
        fixed += [name for each in fixed for i in self.behind(each) for name in self.reads[i]]
        tensors = (self.stored[name] for name in fixed if name in self.stored)
        weights = (each for each in tensors if each.data_type != each.INT64)  # Those are indices.
        return max((math.prod(each.dims) for each in weights), default=0)

    def layers(self, indices: Iterable[int]) -> list[int]:
        """Those that have weights. A bias or a scale is too little."""
        products = (i for i in indices if self.nodes[i].op_type not in _ELEMENTWISE)
        return [i for i in products if self.varies(i) and self.weight(i) >= LAYER]

    def heaviest(self, indices: Iterable[int]) -> int:
        """The node that people would name a layer by: that with most weights, or else the last."""
        return max(indices, key=lambda i: (self.varies(i), self.weight(i), i))


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")
