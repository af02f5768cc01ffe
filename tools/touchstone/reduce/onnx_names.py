"""The names and remarks that an ONNX model's author chose, and their removal."""

import copy
from collections.abc import Iterator
from typing import Any

import onnx

from touchstone.cases import graphs

# By message, the fields that hold a name, and how its replacement starts.
_NAMES = {
    "FunctionProto": {"input": "t", "output": "t"},
    "GraphProto": {"name": "g"},
    "NodeProto": {"name": "n", "input": "t", "output": "t"},
    "Dimension": {"dim_param": "d"},
    "TensorProto": {"name": "t"},
    "ValueInfoProto": {"name": "t"},
}
_REMARKS = ("doc_string", "metadata_props", "denotation")


def local_names(model: onnx.ModelProto) -> Iterator[str]:
    """The names of a model's nodes, and of the tensors that they read and write."""
    for node in graphs.all_nodes(model):
        yield from filter(None, (node.name, *node.input, *node.output))


def with_neutral_names(original: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, str]]:
    """A copy with numbers for names and no remarks, and the new name of each tensor."""
    model = copy.deepcopy(original)
    given: dict[str, dict[str, str]] = {prefix: {} for prefix in "dgnt"}

    def new(prefix: str, name: str) -> str:
        return name and given[prefix].setdefault(name, f"{prefix}{len(given[prefix])}")

    def visit(message: Any) -> None:
        prefixes = _NAMES.get(message.DESCRIPTOR.name, {})
        for field, value in message.ListFields():
            if field.name in _REMARKS:
                message.ClearField(field.name)
            elif field.name in prefixes and isinstance(value, str):
                setattr(message, field.name, new(prefixes[field.name], value))
            elif field.name in prefixes:
                value[:] = [new(prefixes[field.name], name) for name in value]
            elif field.message_type:
                for inner in [value] if hasattr(value, "DESCRIPTOR") else value:
                    visit(inner)

    visit(model)
    _rename_functions(model)
    return model, given["t"]


def _rename_functions(model: onnx.ModelProto) -> None:
    names = {(f.domain, f.name): f"f{index}" for index, f in enumerate(model.functions)}
    for node in graphs.all_nodes(model):
        node.op_type = names.get((node.domain, node.op_type), node.op_type)
    for function in model.functions:
        function.name = names[function.domain, function.name]
