"""Says a node of a newer opset in the terms of opset 11.

Most operators have only gained types or attributes since then, and need no entry in `_FORMS`.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from touchstone.cases.rewriting import Unfit
from touchstone.cases.values import Tensor, is_float
from touchstone.popart.graph import DeviceGraph, Type, device_element, narrow
from touchstone.popart.nodes import attributes
from touchstone.popart.operators import VERSIONS


@dataclasses.dataclass
class Draft:
    """A node on its way into `graph`. Its parameters are among the graph's constants.

    Attributes:
        version: Of its operator in the source model.
        results: The types of its outputs in the source model.
    """

    graph: DeviceGraph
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

    def parameter(self, position: int) -> Tensor | None:
        name = self.inputs[position] if position < len(self.inputs) else ""
        return self.graph.constants[name] if name else None

    def lacks(self, what: str) -> Unfit:
        return Unfit(f"{self.operator} has no {what} at opset {self.graph.opset}")


def add(graph: DeviceGraph, node: onnx.NodeProto, opset: int, results: Mapping[str, Type]) -> None:
    """Adds to `graph` what computes `node`, which comes from a model of `opset`."""
    schema = onnx.defs.get_schema(node.op_type, opset)
    ends = list(node.input), list(node.output)
    draft = Draft(graph, node.op_type, schema.since_version, *ends, attributes(node), results)
    first_version, rewrite = _FORMS.get(node.op_type, (0, None))
    epilogue = rewrite(draft) if rewrite and draft.version >= first_version else None

    old = onnx.defs.get_schema(draft.operator, graph.opset).attributes
    for name in sorted(draft.attributes.keys() - old.keys()):
        value, declared = draft.attributes.pop(name), schema.attributes.get(name)
        default = onnx.NodeProto(attribute=[declared.default_value] if declared else [])
        if value != attributes(default).get(name):
            raise draft.lacks(f"attribute {name}={value}")
    rewritten = helper.make_node(
        draft.operator, _trimmed(draft.inputs), _trimmed(draft.outputs), node.name
    )
    rewritten.attribute.extend(
        helper.make_attribute(name, value, attr_type=int(old[name].type))  # type: ignore[call-overload]
        for name, value in draft.attributes.items()
    )
    graph.add(rewritten)
    if epilogue:
        graph.add(epilogue)


def _trimmed(names: list[str]) -> list[str]:
    return _trimmed(names[:-1]) if names and not names[-1] else names


def _cast(node: Draft) -> None:
    node.attributes = {"to": device_element(node.attributes["to"])}  # The rest are for float8.


def _axes_as_attribute(node: Draft) -> None:
    axes = node.parameter(1)
    del node.inputs[1:]
    if axes is not None and axes.size:
        node.attributes["axes"] = axes.ravel().tolist()


def _squeeze(node: Draft) -> None:
    _axes_as_attribute(node)
    if node.output_shape == node.input_type.shape:
        node.operator, node.attributes = "Identity", {}


def _reduce(node: Draft) -> None:
    _axes_as_attribute(node)
    if node.attributes.pop("noop_with_empty_axes", 0) and "axes" not in node.attributes:
        # Over a new axis of one element, which still squares, or takes the logarithm.
        node.inputs[0] = node.graph.apply("Unsqueeze", node.inputs[0], axes=[0])
        node.attributes = {"axes": [0], "keepdims": 0}


def _split(node: Draft) -> None:
    if not all(node.outputs):
        raise node.lacks("unnamed output")
    axis = node.attributes.get("axis", 0)
    del node.inputs[1:]
    sizes = [node.results[name].shape[axis] for name in node.outputs]
    node.attributes = {"axis": axis, "split": sizes}


def _reshape(node: Draft) -> None:
    if node.attributes.pop("allowzero", 0) and not node.graph.constants[node.inputs[1]].all():
        raise node.lacks("attribute allowzero=1")


def _softmax(node: Draft) -> onnx.NodeProto | None:
    """The old one spans every axis from `axis` on, so the two agree only on the last."""
    order = list(range(len(node.input_type.shape)))
    axis, last = order[node.attributes.get("axis", -1)], order[-1]
    node.attributes = {"axis": last}
    if axis == last:
        return None
    order[axis], order[last] = last, axis
    node.inputs[0] = node.graph.apply("Transpose", node.inputs[0], perm=order)
    result, node.outputs = node.outputs, [node.graph.fresh_name(node.operator)]
    return helper.make_node("Transpose", node.outputs, result, perm=order)


def _dropout(node: Draft) -> None:
    ratio, training = node.parameter(1), node.parameter(2)
    if training and (ratio is None or ratio):
        raise node.lacks("input training_mode")
    del node.inputs[1:]
    node.attributes = {} if ratio is None else {"ratio": float(ratio)}


def _pow(node: Draft) -> None:
    exponent, dtype = node.graph.constants.get(node.inputs[1]), node.input_type.dtype
    if exponent is not None and is_float(dtype) and (exponent.astype(dtype) == exponent).all():
        node.inputs[1] = node.graph.constant(exponent, dtype)


def _mod(node: Draft) -> None:
    if is_float(node.input_type.dtype) and not node.attributes.get("fmod"):
        raise node.lacks("attribute fmod=0 for floats")


def _narrow_parameter(node: Draft) -> None:
    """PopART puts CumSum's axis on the device, and engines want OneHot's depth like its indices."""
    narrowed = narrow(node.graph.constants[node.inputs[1]], f"a parameter of {node.operator}")
    node.inputs[1] = node.graph.constant(narrowed, narrowed.dtype)


def _pad(node: Draft) -> None:
    if (mode := node.attributes.get("mode", "constant")) not in ("constant", "reflect", "edge"):
        raise node.lacks(f"attribute mode={mode}")
    if (axes := node.parameter(3)) is not None:
        pads = np.zeros((2, len(node.input_type.shape)), np.int64)
        pads[:, axes] = node.graph.constants[node.inputs[1]].reshape(2, -1)
        node.inputs[1] = node.graph.constant(pads.ravel(), np.int64)
    if (value := node.parameter(2)) is not None:
        node.inputs[2] = node.graph.constant(value, node.input_type.on_device().dtype)
    del node.inputs[3:]


def _pool(node: Draft) -> None:
    if all(step == 1 for step in node.attributes.get("dilations", [])):
        node.attributes.pop("dilations", None)


def _roi_align(node: Draft) -> None:
    mode = node.attributes.pop("coordinate_transformation_mode", "half_pixel")
    if mode != "output_half_pixel":
        raise node.lacks(f"attribute coordinate_transformation_mode={mode}")


def _resize(node: Draft) -> None:
    """Gives scales alone: with `sizes`, opset 11 wants empty scales, and PopART wants none."""
    mode = node.attributes.get("coordinate_transformation_mode")
    if mode == "half_pixel_symmetric":
        raise node.lacks(f"attribute coordinate_transformation_mode={mode}")
    before = np.array(node.input_type.shape, np.float32)
    axes = node.attributes.pop("axes", list(range(len(before))))
    scales = np.ones_like(before)
    if (given := node.parameter(2)) is not None and given.size:
        scales[axes] = given
    else:
        after = np.array(node.output_shape, np.float32)
        scales = after / before
        falls_short = before.astype(np.float64) * scales < after  # The size is rounded down.
        scales = np.where(falls_short, np.nextafter(scales, np.inf), scales)
    region = np.zeros(0)
    if mode == "tf_crop_and_resize":
        region = np.stack([np.zeros_like(before), np.ones_like(before)])
        region[:, axes] = node.graph.constants[node.inputs[1]].reshape(2, -1)
    node.inputs[1:] = [node.graph.constant(each.ravel(), np.float32) for each in (region, scales)]


# For each operator: its first version that needs rewriting, and how. A rewrite edits the draft,
# and may give a node to put after it.
_FORMS: dict[str, tuple[int, Callable[[Draft], onnx.NodeProto | None]]] = {
    "AveragePool": (19, _pool),
    "Cast": (6, _cast),
    "CumSum": (11, _narrow_parameter),
    "Dropout": (12, _dropout),
    "LogSoftmax": (13, _softmax),
    "Mod": (10, _mod),
    "OneHot": (9, _narrow_parameter),
    "Pad": (11, _pad),
    "Pow": (12, _pow),
    "Reshape": (14, _reshape),
    "Resize": (11, _resize),
    "RoiAlign": (16, _roi_align),
    "Softmax": (13, _softmax),
    "Split": (13, _split),
    "Squeeze": (13, _squeeze),
    "Unsqueeze": (13, _squeeze),
    **{name: (13, _reduce) for name in VERSIONS if name.startswith("Reduce")},
}
