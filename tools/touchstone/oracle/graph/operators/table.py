"""Finds the kernel for a version of an operator."""

import numpy as np
import onnx

from touchstone.oracle.graph import control_flow
from touchstone.oracle.graph.errors import require
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.family import Kernel
from touchstone.oracle.graph.types import round_to, widen


def _softmax(x, *, axis, call, log=False):
    y = x.reshape(int(np.prod(x.shape[:axis])), -1) if call.version < 13 else x
    axis = 1 if call.version < 13 else axis
    y = y - y.max(axis, keepdims=True)
    y = y - np.log(np.exp(y).sum(axis, keepdims=True))
    return (y if log else np.exp(y)).reshape(x.shape)


def _resize(x, roi=None, scales=None, sizes=None, *, call, **attributes):
    if attributes.get("coordinate_transformation_mode") != "tf_half_pixel_for_nn":
        return reference.borrow("Resize")(x, roi, scales, sizes, call=call, **attributes)
    for axis, scale in enumerate(scales):
        at = (np.arange(int(x.shape[axis] * scale)) + 0.5) / scale
        x = x.take(np.ceil(at - 0.5).astype(int), axis, mode="clip")
    return x


def _along(p, x, axis):
    return p.reshape([-1] + [1] * (x.ndim - 1 - axis % x.ndim)) if p.size > 1 else p.reshape(())


_FIRST = {
    "Softmax": _softmax,
    "LogSoftmax": lambda x, *, axis, call: _softmax(x, axis=axis, call=call, log=True),
    "Resize": _resize,
    "Erf": lambda x: __import__("scipy.special").special.erf(x),
    "Cast": lambda x, *, call, **_: round_to(x, call.output_dtype),
    "Dropout": lambda x, *a, **_: (x, np.ones(x.shape, bool)),
    "DequantizeLinear": lambda x, s, z=None, *, axis=1, **_: (
        (x.astype(float) - (0 if z is None else _along(z, x, axis))) * _along(s, x, axis)
    ),
}


def find(domain: str, name: str, opset: int) -> tuple[onnx.defs.OpSchema, Kernel]:
    require(not domain, "it is not a standard operator")
    schema = onnx.defs.get_schema(name, opset, domain)
    if versions := control_flow.OPERATORS.kernels.get(name):
        return schema, versions[max(v for v in versions if v <= opset)]
    return schema, _FIRST.get(name) or reference.borrow(name)
