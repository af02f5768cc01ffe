"""Rewrites a node of a newer opset in the terms of opset 11.

Most operators have only gained types or attributes since then, and need no entry in `_FORMS`.
"""

from collections.abc import Callable, Mapping

import numpy as np
import onnx

from touchstone.numerics.values import is_float
from touchstone.popart.graph import (
    DeviceGraph,
    NodeDraft,
    TensorType,
    attributes,
    device_element,
    narrow,
)
from touchstone.popart.operators import VERSIONS


def draft(
    graph: DeviceGraph, node: onnx.NodeProto, opset: int, results: Mapping[str, TensorType]
) -> NodeDraft:
    """What computes `node`, which comes from a model of `opset`, at the opset of `graph`."""
    schema = onnx.defs.get_schema(node.op_type, opset)
    ends = list(node.input), list(node.output)
    old = NodeDraft(
        graph, node.name, node.op_type, schema.since_version, *ends, attributes(node), results
    )
    first_version, rewrite = _FORMS.get(node.op_type, (0, None))
    if rewrite and old.version >= first_version:
        rewrite(old)

    known = onnx.defs.get_schema(old.operator, graph.opset).attributes
    for name in sorted(old.attributes.keys() - known.keys()):
        value, declared = old.attributes.pop(name), schema.attributes.get(name)
        default = onnx.NodeProto(attribute=[declared.default_value] if declared else [])
        if value != attributes(default).get(name):
            raise old.lacks(f"attribute {name}={value}")
    return old


def _cast(node: NodeDraft) -> None:
    node.attributes = {"to": device_element(node.attributes["to"])}  # The rest are for float8.


def _axes_as_attribute(node: NodeDraft) -> None:
    axes = node.parameter(1)
    del node.inputs[1:]
    if axes is not None and axes.size:
        node.attributes["axes"] = axes.ravel().tolist()


def _squeeze(node: NodeDraft) -> None:
    _axes_as_attribute(node)
    if node.output_shape == node.input_type.shape:
        node.operator, node.attributes = "Identity", {}


def _reduce(node: NodeDraft) -> None:
    _axes_as_attribute(node)
    if node.attributes.pop("noop_with_empty_axes", 0) and "axes" not in node.attributes:
        # The node reduces a new axis of one element, so that it still squares or takes logarithms.
        node.inputs[0] = node.graph.apply("Unsqueeze", node.inputs[0], axes=[0])
        node.attributes = {"axes": [0], "keepdims": 0}


def _split(node: NodeDraft) -> None:
    if not all(node.outputs):
        raise node.lacks("unnamed output")
    axis = node.attributes.get("axis", 0)
    del node.inputs[1:]
    sizes = [node.results[name].shape[axis] for name in node.outputs]
    node.attributes = {"axis": axis, "split": sizes}


def _reshape(node: NodeDraft) -> None:
    if node.attributes.pop("allowzero", 0) and not node.graph.constants[node.inputs[1]].all():
        raise node.lacks("attribute allowzero=1")


def _softmax(node: NodeDraft) -> None:
    """Before opset 13, Softmax spans all axes from `axis` on, so the axis is moved to the end."""
    order = list(range(len(node.input_type.shape)))
    axis, last = order[node.attributes.get("axis", -1)], order[-1]
    node.attributes = {"axis": last}
    if axis != last:
        order[axis], order[last] = last, axis
        node.inputs[0] = node.graph.apply("Transpose", node.inputs[0], perm=order)
        node.then("Transpose", perm=order)


def _dropout(node: NodeDraft) -> None:
    ratio, training = node.parameter(1), node.parameter(2)
    if training and (ratio is None or ratio):
        raise node.lacks("input training_mode")
    del node.inputs[1:]
    node.attributes = {} if ratio is None else {"ratio": float(ratio)}


def _pow(node: NodeDraft) -> None:
    exponent, dtype = node.graph.constants.get(node.inputs[1]), node.input_type.dtype
    if exponent is not None and is_float(dtype) and (exponent.astype(dtype) == exponent).all():
        node.inputs[1] = node.graph.constant(exponent, dtype)


def _mod(node: NodeDraft) -> None:
    if is_float(node.input_type.dtype) and not node.attributes.get("fmod"):
        raise node.lacks("attribute fmod=0 for floats")


def _narrow_parameter(node: NodeDraft) -> None:
    """PopART puts CumSum's axis on the device, and engines want OneHot's depth like its indices."""
    narrowed = narrow(node.graph.constants[node.inputs[1]], f"a parameter of {node.operator}")
    node.inputs[1] = node.graph.constant(narrowed, narrowed.dtype)


def _pad(node: NodeDraft) -> None:
    if (mode := node.attributes.get("mode", "constant")) not in ("constant", "reflect", "edge"):
        raise node.lacks(f"attribute mode={mode}")
    if (axes := node.parameter(3)) is not None:
        pads = np.zeros((2, len(node.input_type.shape)), np.int64)
        pads[:, axes] = node.graph.constants[node.inputs[1]].reshape(2, -1)
        node.inputs[1] = node.graph.constant(pads.ravel(), np.int64)
    if (value := node.parameter(2)) is not None:
        narrowed = narrow(value, "the value of Pad")
        node.inputs[2] = node.graph.constant(narrowed, narrowed.dtype)
    del node.inputs[3:]


def _pool(node: NodeDraft) -> None:
    if all(step == 1 for step in node.attributes.get("dilations", [])):
        node.attributes.pop("dilations", None)


def _roi_align(node: NodeDraft) -> None:
    mode = node.attributes.pop("coordinate_transformation_mode", "half_pixel")
    if mode != "output_half_pixel":
        raise node.lacks(f"attribute coordinate_transformation_mode={mode}")


def _resize(node: NodeDraft) -> None:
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


# For each operator: its first version that needs rewriting, and how.
_FORMS: dict[str, tuple[int, Callable[[NodeDraft], None]]] = {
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
