"""A graph that is ready to run, and the loop that runs it."""

import collections
import contextlib
import dataclasses
import graphlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch import protos
from touchstone.runtimes.torch.tensors import Value

Scope: TypeAlias = "Mapping[str, Value]"
# A node bound to its implementation: its outputs, given its inputs and the scope around it.
BoundNode: TypeAlias = "Callable[[list[Value], Scope], Sequence[Value]]"


class CompiledGraph:
    def __init__(self, proto: onnx.GraphProto, bind: Callable[[onnx.NodeProto], BoundNode]) -> None:
        self.inputs = [info.name for info in proto.input]
        self.outputs = list(proto.output)
        self.constants = {tensor.name: protos.decode(tensor) for tensor in proto.initializer}
        for sparse in proto.sparse_initializer:
            self.constants[sparse.values.name] = protos.decode(sparse)

        # Walking backwards finds each value's last use, after which its memory is released.
        nodes, needed = _in_order(proto.node), {info.name for info in proto.output}
        last_uses = []
        for node in reversed(nodes):
            last_uses.append({*protos.names_read(node), *node.output} - needed)
            needed |= last_uses[-1]
        self._steps = []
        for node, finished in zip(nodes, reversed(last_uses), strict=True):
            with _blaming(node):
                self._steps.append((node, bind(node), finished))

    def run(self, inputs: Scope, outer: Scope) -> list[Value]:
        local: dict[str, Value] = {**self.constants, **inputs}
        scope = collections.ChainMap(local, outer)  # type: ignore[arg-type]
        for node, call, finished in self._steps:
            with _blaming(node):
                results = call([scope[name] if name else None for name in node.input], scope)
                if any(node.output[len(results) :]):
                    raise Unsupported(f"only {len(results)} of its outputs are implemented")
            local.update(zip(node.output, results, strict=False))
            for name in finished:
                local.pop(name, None)
        return [scope[info.name] if info.name else None for info in self.outputs]


@dataclasses.dataclass(frozen=True)
class Subgraph:
    """A graph attribute as an operator gets it: a function that sees the scope around its node."""

    graph: CompiledGraph
    outer: Scope

    def __call__(self, *inputs: Value) -> list[Any]:
        # Trailing inputs that have initializers may be left out.
        names = self.graph.inputs
        if len(inputs) > len(names) or not self.graph.constants.keys() >= {*names[len(inputs) :]}:
            raise ValueError(f"a subgraph takes {len(names)} inputs, but is given {len(inputs)}")
        return self.graph.run(dict(zip(names, inputs, strict=False)), self.outer)


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """The nodes in a topological order. A float16 converter may have left them in another."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    waits = [{makers[name] for name in protos.names_read(n) if name in makers} for n in nodes]
    if all(earlier < index for index, each in enumerate(waits) for earlier in each):
        return nodes
    return [nodes[i] for i in graphlib.TopologicalSorter(dict(enumerate(waits))).static_order()]


@contextlib.contextmanager
def _blaming(node: onnx.NodeProto) -> Iterator[None]:
    """Names the node in whatever it raises."""
    try:
        yield
    except (Unsupported, NotImplementedError) as error:  # torch's way to say "not for this type".
        raise Unsupported(f"{node.op_type}: {error}") from error
    except Exception as error:
        label = node.name or next(iter(node.output), "")
        raise RuntimeError(f"{node.op_type} {label!r}: {error}") from error
