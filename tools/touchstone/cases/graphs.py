"""The structure of an ONNX model: which node feeds which, and how to open it up."""

import collections
import contextlib
import copy
import graphlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx

from touchstone.cases import traits
from touchstone.cases.traits import Traits
from touchstone.numerics.floats import DType
from touchstone.numerics.values import Value


class Graph:
    """The dataflow of a model's main graph. A node goes by its index.

    Attributes:
        reads: For each node, its inputs and what its subgraphs take from around it.
        maker: The node that makes each tensor.
        readers: The nodes that read each tensor.
        stored: The initializers.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.reads = [names_read(node) for node in self.nodes]
        self.maker = {name: i for i, node in enumerate(self.nodes) for name in node.output if name}
        self.readers: dict[str, list[int]] = collections.defaultdict(list)
        for index, names in enumerate(self.reads):
            for name in names:
                self.readers[name].append(index)

    def sources(
        self, names: Iterable[str], follows: Callable[[str], bool] = lambda name: True
    ) -> set[str]:
        """Those tensors and all that they are made from.

        The walk goes back from a tensor only if `follows` accepts that tensor.
        """
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                if name in self.maker and follows(name):
                    waiting += self.reads[self.maker[name]]
        return found

    def ancestors(
        self, names: Iterable[str], follows: Callable[[str], bool] = lambda name: True
    ) -> list[int]:
        """In order, the nodes that make those of the `sources` that `follows` accepts."""
        made = (name for name in self.sources(names, follows) if name in self.maker)
        return sorted({self.maker[name] for name in made if follows(name)})

    def dependents(
        self, names: Iterable[str], follows: Callable[[str], bool] = lambda name: True
    ) -> set[str]:
        """Those tensors and all that is made from them, through tensors that `follows` accepts."""
        found = set(names)
        waiting = list(found)
        while waiting:
            for index in self.readers.get(waiting.pop(), ()):
                new = [n for n in self.nodes[index].output if n and n not in found and follows(n)]
                found.update(new)
                waiting += new
        return found

    def made_by(self, indices: Iterable[int]) -> list[str]:
        """The outputs of those nodes, in the graph's order."""
        return [name for index in sorted(indices) for name in self.nodes[index].output if name]

    def read_by(self, indices: Iterable[int]) -> list[str]:
        """The tensors that those nodes read, each once, in the graph's order."""
        return list(dict.fromkeys(name for index in sorted(indices) for name in self.reads[index]))

    def extract(
        self,
        indices: Collection[int],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Iterable[onnx.ValueInfoProto],
        constants: Iterable[onnx.TensorProto] = (),
    ) -> onnx.ModelProto:
        """A model of those nodes alone, with the weights and the functions that they use.

        Whatever else they read from other nodes must be among `inputs` or `constants`.
        """
        source, fed = self.model, {info.name for info in inputs}
        stored = collections.ChainMap({tensor.name: tensor for tensor in constants}, self.stored)
        read = [name for name in self.read_by(indices) if name not in fed]
        model = onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
        graph = model.graph
        graph.name = source.graph.name
        graph.node.extend(self.nodes[index] for index in sorted(indices))
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        graph.initializer.extend(stored[name] for name in read if name in stored)
        sparse = source.graph.sparse_initializer
        graph.sparse_initializer.extend(each for each in sparse if each.values.name in read)
        _copy_called_functions(source, model)
        return model

    def holds_values(self, name: str) -> bool:
        """For `follows`: whether a tensor is more than the shape or the size of another."""
        return name not in self.maker or not self.traits(name).gives_shape

    def traits(self, name: str) -> Traits:
        """The traits of the operator that makes a tensor."""
        return traits.of(self.nodes[self.maker[name]].op_type)


def _copy_called_functions(source: onnx.ModelProto, model: onnx.ModelProto) -> None:
    spare = {(f.domain, f.name, f.overload): f for f in source.functions}
    while spare:
        called = {(n.domain, n.op_type, n.overload) for n in all_nodes(model)} & spare.keys()
        if not called:
            return
        model.functions.extend(spare.pop(name) for name in sorted(called))


def exposing(model: onnx.ModelProto, tensors: Mapping[str, DType | None]) -> onnx.ModelProto:
    """A copy that has these tensors, of these types if those are known, as further outputs."""
    opened = copy.deepcopy(model)
    declared = {info.name for info in model.graph.output}
    opened.graph.output.extend(_info(n, dtype) for n, dtype in tensors.items() if n not in declared)
    return opened


def add_input(graph: onnx.GraphProto, name: str, dtype: DType) -> None:
    """Declares a further input, of any shape."""
    graph.input.append(_info(name, dtype))


def redirect(graph: onnx.GraphProto, sources: Mapping[str, str]) -> None:
    """Makes whatever reads one of the keys, in subgraphs too, read that key's value."""
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        for body in subgraphs(node):
            redirect(body, {name: sources[name] for name in captures(body) if name in sources})


def declare(name: str, value: Value) -> onnx.ValueInfoProto:
    """Declares an input or an output with the type and the shape of a tensor."""
    assert isinstance(value, np.ndarray)
    element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, element, value.shape)


def _info(name: str, dtype: DType | None) -> onnx.ValueInfoProto:
    if dtype is None:
        return onnx.ValueInfoProto(name=name)
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, element, None)


def real_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that must be fed. Older exporters list the initializers among them."""
    graph = model.graph
    constant = {t.name for t in graph.initializer} | {
        t.values.name for t in graph.sparse_initializer
    }
    return [value for value in graph.input if value.name not in constant]


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs and what its subgraphs take from around it, each once.

    The torch runtime has its own, so that it cannot share a mistake with the oracle.
    """
    captured = (name for graph in subgraphs(node) for name in captures(graph))
    return list(dict.fromkeys(filter(None, (*node.input, *captured))))


def captures(graph: onnx.GraphProto) -> list[str]:
    """The names that a graph uses without having defined them, each once."""
    defined = {"", *(info.name for info in graph.input), *(t.name for t in graph.initializer)}
    defined.update(sparse.values.name for sparse in graph.sparse_initializer)
    taken = []
    for node in graph.node:
        taken += [name for name in names_read(node) if name not in defined]
        defined.update(node.output)
    taken += [info.name for info in graph.output if info.name not in defined]
    return list(dict.fromkeys(taken))


def sort(graph: onnx.GraphProto) -> None:
    """Moves each node after those that it reads, which float16 converters leave to the runtime."""
    nodes = list(graph.node)
    for inner in (inner for node in nodes for inner in subgraphs(node)):
        sort(inner)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {i: {makers[n] for n in names_read(x) if n in makers} for i, x in enumerate(nodes)}
    if any(index < max(before, default=0) for index, before in needs.items()):
        with contextlib.suppress(graphlib.CycleError):  # Whatever runs it will say so.
            order = graphlib.TopologicalSorter(needs).static_order()
            ordered = [copy.deepcopy(nodes[index]) for index in order]
            del graph.node[:]
            graph.node.extend(ordered)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The nodes of the graph, its subgraphs and the model's functions."""

    def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            yield node
            for graph in subgraphs(node):
                yield from walk(graph.node)

    yield from walk(model.graph.node)
    for function in model.functions:
        yield from walk(function.node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    for node in all_nodes(model):
        graphs += subgraphs(node)
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)


def name_of(node: onnx.NodeProto) -> str:
    """A node with no name goes by its first output."""
    return node.name or next(filter(None, node.output), "")


def describe(node: onnx.NodeProto) -> str:
    """Such as `Relu 'h'`, or `MatMul 'node_MatMul_623' in encoder.layer.1.attention`."""
    place = f" in {module}" if (module := module_of(node)) else ""
    return f"{node.op_type} {name_of(node)!r}{place}"


def module_of(node: onnx.NodeProto) -> str:
    """The path of the torch module that a node came from, if its exporter has recorded that."""
    listed = (x.value for x in node.metadata_props if x.key == "pkg.torch.onnx.name_scopes")
    scopes = re.findall(r"'([^']*)'", next(listed, ""))  # The last is the operator's own.
    return without_wrapper(scopes[-2]) if scopes[1:] else ""


def module_path(node: onnx.NodeProto) -> str:
    """As `module_of`, or else from a name such as the TorchScript exporter's `/layer.1/fc/Gemm`."""
    scopes = node.name.split("/")[1:-1] if node.name.startswith("/") else []
    return module_of(node) or without_wrapper(".".join(scopes))


def without_wrapper(path: str) -> str:
    """`authoring` may have put the user's module inside one of its own, as `inner`."""
    return re.sub(r"^inner(\.|$)", "", path)


def operators(model: onnx.ModelProto) -> tuple[str, ...]:
    return tuple(sorted({node.op_type for node in all_nodes(model)}))
