"""Operators on images: convolutions, pools and resampling."""

from typing import Any

import numpy as np

from touchstone.hunt.graphs.builder import Builder
from touchstone.hunt.graphs.graph import Value
from touchstone.hunt.graphs.operators.family import IMAGES, OperatorFamily, require_elements
from touchstone.hunt.knobs import InvalidChoices

FAMILY = OperatorFamily()

_DILATED_SINCE = {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}
_CEILED_SINCE = {"MaxPool": 10, "LpPool": 18, "AveragePool": 10}


def window(g: Builder, x: Value, *, dilated: bool = True) -> dict[str, Any]:
    """The attributes of a window that fits within `x`."""
    rank, padding = x.rank - 2, g.pick("padding", "", "even", "uneven", "SAME_UPPER", "SAME_LOWER")
    kernel = [min(size, g.pick("kernel", 2, 3, 1)) for size in x.shape[2:]]
    stride, dilation = g.pick("stride", 1, 2, 3), g.pick("dilation", 1, 2) if dilated else 1
    if any((k - 1) * dilation >= n or not k for k, n in zip(kernel, x.shape[2:], strict=True)):
        raise InvalidChoices("the window is larger than the image")
    ones = [min(size - 1, 1) for size in kernel]
    return {
        "kernel_shape": kernel,
        "strides": [stride] * rank if stride > 1 else None,
        "dilations": [dilation] * rank if dilation > 1 else None,
        "pads": {"even": ones + ones, "uneven": [0] * rank + ones}.get(padding),
        "auto_pad": padding if padding.isupper() else None,
    }


@FAMILY.add("Conv", "ConvTranspose", ranks=IMAGES)
def convolution(g: Builder, op: str, x: Value) -> Value:
    attributes, channels = window(g, x), x.shape[1]
    group = g.pick("group", 1, max(channels, 1))
    made = group * g.pick("channels", 4 if group == 1 else 1, 16 // group or 1, 2)
    sides = (made, channels // group) if op == "Conv" else (channels, made // group)
    weights = g.weights(*sides, *attributes["kernel_shape"], dtype=x.dtype)
    bias = g.weights(made, dtype=x.dtype) if g.flag("bias") else None
    if op == "ConvTranspose" and attributes["strides"] and not attributes["auto_pad"]:
        attributes["output_padding"] = g.pick("output_padding", None, [1] * (x.rank - 2))
    return g.op(op, x, weights, bias, group=group if group > 1 else None, **attributes)


@FAMILY.add("MaxPool", "AveragePool", "LpPool", ranks=IMAGES)
def pool(g: Builder, op: str, x: Value) -> Value:
    attributes = window(g, x, dilated=g.opset >= _DILATED_SINCE[op])
    # Before opset 22, ONNX's own shape inference counts a window that starts past the image.
    is_padded = attributes["pads"] or attributes["auto_pad"]
    is_sparse = max(attributes["strides"] or [1]) > min(attributes["kernel_shape"])
    if g.opset >= (22 if is_padded or is_sparse else _CEILED_SINCE[op]):
        attributes["ceil_mode"] = g.pick("ceil_mode", None, 1)
    if op == "AveragePool":
        attributes["count_include_pad"] = g.pick("count_include_pad", None, 1)
    elif op == "LpPool":
        attributes["p"] = g.pick("p", None, 1, 3)
    has_indices = op == "MaxPool" and g.flag("indices")
    y, *indices = g.several(op, 1 + has_indices, x, **attributes)
    g.shown += indices
    return y


@FAMILY.add("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", ranks=IMAGES)
def global_pool(g: Builder, op: str, x: Value) -> Value:
    require_elements(x)
    return g.op(op, x)


@FAMILY.add("Resize", ranks=(4, 2))
def resize(g: Builder, op: str, x: Value) -> Value:
    floats = ["linear", "cubic"][: 1 + (g.opset >= 11)] * (x.dtype.kind == "f")
    mode, factor = g.pick("mode", None, *floats), g.pick("factor", 2, 0.5, 1.5, 1, 3)
    scales = np.array([*[1] * (x.rank - 2), factor, g.pick("last factor", factor, 1)], np.float32)
    if g.opset < 11:  # The spec says how to enlarge by a whole number, and no more.
        return g.Resize(x, np.ceil(scales), mode=mode)
    ways = (None, "asymmetric", "align_corners", "pytorch_half_pixel")
    attributes: dict[str, Any] = {"coordinate_transformation_mode": g.pick("coordinates", *ways)}
    if not mode:
        attributes["nearest_mode"] = g.pick("nearest", None, "floor", "ceil", "round_prefer_ceil")
    elif g.opset >= 18:
        attributes["antialias"] = g.pick("antialias", None, 1)
    sizes = np.maximum(np.multiply(x.shape, scales), 1).astype(np.int64)
    if g.opset >= 18 and g.flag("axes"):
        attributes["axes"], scales, sizes = [x.rank - 1, x.rank - 2], scales[:-3:-1], sizes[:-3:-1]
    nothing = np.zeros(0, np.float32) if g.opset < 13 else None
    if g.flag("by sizes"):
        return g.Resize(x, nothing, nothing, sizes, mode=mode, **attributes)
    return g.Resize(x, nothing, scales, mode=mode, **attributes)


@FAMILY.add("GridSample", ranks=[4], types_of="Sigmoid")
def grid_sample(g: Builder, op: str, x: Value) -> Value:
    prefix = "bi" * (g.opset < 20)
    return g.GridSample(
        x,
        g.input(x.shape[0], 2, 3, 2, dtype=x.dtype),
        mode=g.pick("mode", None, "nearest", f"{prefix}cubic"),
        padding_mode=g.pick("padding", None, "border", "reflection"),
        align_corners=g.pick("align_corners", None, 1),
    )
