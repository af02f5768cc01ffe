"""What PopART will do with a converted model, going by its source."""

from collections.abc import Iterator

import onnx

from touchstone.cases import graphs
from touchstone.popart.nodes import attributes, opset_of
from touchstone.popart.operators import VERSIONS

_NEVER_LOWERED = {("Greater", 1), ("GRU", 3)}
_COORDINATE_MODES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


def refusal(model: onnx.ModelProto) -> str | None:
    """Why PopART will refuse the model, if it will."""
    if not model.graph.node:
        return "the model has no operator, which leaves PopART nothing to compute"
    scalars = {
        value.name
        for value in (*model.graph.input, *model.graph.value_info, *model.graph.output)
        if not value.type.tensor_type.shape.dim
    }
    reasons = (r for n in graphs.all_nodes(model) for r in _refusals(n, opset_of(model), scalars))
    return "; ".join(dict.fromkeys(reasons)) or None


def ignored_attribute(model: onnx.ModelProto) -> str | None:
    """An attribute that PopART would not read, so that it would run another model than this."""
    for node in graphs.all_nodes(model):
        given = attributes(node) if node.op_type == "Resize" else {}
        if given.get("mode") == "cubic" and given.get("cubic_coeff_a", -0.75) != -0.75:
            return f"PopART's Resize ignores cubic_coeff_a={given['cubic_coeff_a']}"
    return None


def _refusals(node: onnx.NodeProto, opset: int, scalars: set[str]) -> Iterator[str]:
    operator = node.op_type
    version = onnx.defs.get_schema(operator, opset).since_version
    if operator not in VERSIONS:
        yield f"PopART has no {operator}"
    elif version not in VERSIONS[operator] or (operator, version) in _NEVER_LOWERED:
        yield f"PopART has no {operator}-{version}"
    else:
        yield from (f"PopART's {operator} has no {what}" for what in _lacks(node, scalars))


def _lacks(node: onnx.NodeProto, scalars: set[str]) -> Iterator[str]:
    given = attributes(node)
    match node.op_type:
        case "MaxPool":
            if given.get("storage_order", 0):
                yield "storage_order=1"
            if any(step != 1 for step in given.get("dilations", [])):
                yield "dilations"
            if len(node.output) > 1:
                yield "Indices output"
        case "Resize":
            mode = given.get("coordinate_transformation_mode", "half_pixel")
            if mode not in _COORDINATE_MODES:
                yield f"coordinate_transformation_mode={mode}"
            if given.get("exclude_outside", 0):
                yield "exclude_outside=1"
        case "ArgMax" | "ArgMin" if node.input[0] in scalars:
            yield "scalar input"
        case "Dropout" if not 0 <= given.get("ratio", 0.5) < 1:
            yield f"ratio={given['ratio']}"
