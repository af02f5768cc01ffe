"""A node that is being rewritten, on its way into a graph for PopART."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper

from touchstone.cases.rewriting import Unfit
from touchstone.numerics.values import Tensor
from touchstone.popart.graph import DeviceGraph, Type


@dataclasses.dataclass
class Draft:
    """Its parameters are among the constants of `graph`.

    Attributes:
        version: Of its operator in the source model.
        results: The types of its outputs in the source model.
    """

    graph: DeviceGraph
    name: str
    operator: str
    version: int
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    results: Mapping[str, Type]

    @property
    def input_type(self) -> Type:
        return self.graph.types[self.inputs[0]]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.results[self.outputs[0]].shape

    def input(self, position: int) -> str:
        """The name of an input, which is empty if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def parameter(self, position: int) -> Tensor | None:
        return self.graph.constants[name] if (name := self.input(position)) else None

    def lacks(self, what: str) -> Unfit:
        return Unfit(f"{self.operator} has no {what} at opset {self.graph.opset}")

    def copy(self) -> "Draft":
        return dataclasses.replace(
            self, inputs=[*self.inputs], outputs=[*self.outputs], attributes={**self.attributes}
        )

    def become(self, operator: str, *inputs: str, **attributes: Any) -> None:
        """Leaves its outputs to another operator."""
        self.operator, self.inputs, self.attributes = operator, list(inputs), attributes

    def then(self, operator: str, **attributes: Any) -> None:
        """Adds the node to the graph as it stands, and becomes one that takes its only output."""
        between = self.graph.fresh_name(self.operator)
        dataclasses.replace(self, outputs=[between]).finish()
        self.name = ""
        self.become(operator, between, **attributes)

    def finish(self) -> None:
        """Adds the node to the graph, unless a rewrite has given all its outputs to others."""
        if not any(self.outputs):
            return
        declared = onnx.defs.get_schema(self.operator, self.graph.opset).attributes
        ends = _trimmed(self.inputs), _trimmed(self.outputs)
        node = helper.make_node(self.operator, *ends, self.name)
        node.attribute.extend(
            helper.make_attribute(name, value, attr_type=int(declared[name].type))  # type: ignore[call-overload]
            for name, value in self.attributes.items()
        )
        self.graph.add(node)


def _trimmed(names: list[str]) -> list[str]:
    return _trimmed(names[:-1]) if names and not names[-1] else names
