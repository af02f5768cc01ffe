"""The layers of a model's main graph, and the nodes that lie between two tensors."""

import math
from collections.abc import Collection, Container, Iterable

import onnx

from touchstone.cases import graphs, traits

# A node that reads a constant of this many elements is a layer of its own.
LAYER = 256


class LayeredGraph(graphs.Graph):
    """A graph that knows which of its nodes are layers, as people count them.

    Attributes:
        varying: The tensors that depend on an input.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model)
        self.varying = self.dependents(info.name for info in graphs.real_inputs(model))

    def behind(self, tensor: str, stops: Container[str] = ()) -> list[int]:
        """The nodes that make `tensor` out of the inputs, the weights and `stops`, in order."""
        return self.ancestors([tensor], lambda name: name == tensor or name not in stops)

    def stretch(self, site: str, sites: Collection[str]) -> list[int]:
        """The nodes behind one site. A node that makes another site answers only for that."""
        makers = {self.maker[name] for name in sites if name in self.maker}
        return self.behind(site, set(self.made_by(makers)))

    def varies(self, index: int) -> bool:
        return not self.varying.isdisjoint(self.nodes[index].output)

    def weight(self, index: int) -> int:
        """The size of the largest initializer that a node reads, as it is or after other nodes."""
        fixed = [name for name in self.reads[index] if name not in self.varying]
        tensors = (self.stored[name] for name in self.sources(fixed) if name in self.stored)
        weights = (each for each in tensors if each.data_type != each.INT64)  # Those are indices.
        return max((math.prod(each.dims) for each in weights), default=0)

    def layers(self, indices: Iterable[int]) -> list[int]:
        """Those that have weights. A bias or a scale is too little."""
        products = (i for i in indices if not traits.of(self.nodes[i].op_type).combines_elements)
        return [i for i in products if self.varies(i) and self.weight(i) >= LAYER]

    def heaviest(self, indices: Iterable[int]) -> int:
        """The node that people would name a layer by: that with most weights, or else the last."""
        return max(indices, key=lambda i: (self.varies(i), self.weight(i), i))
