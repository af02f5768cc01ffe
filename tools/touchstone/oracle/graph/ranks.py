"""The ranks that the spec demands of operands, which numpy would broadcast or flatten unasked."""

from collections.abc import Collection, Iterator, Mapping

import onnx

# Exporters write a vector of one element for a scalar, and engines take that.
_VECTOR, _SCALAR = (1,), (0, 1)
_QUANTISED = " ".join(f"{x}_{part}" for x in "wxy" for part in ("scale", "zero_point"))

# With the spec's names for the operands. Any other operator's `axes` is a vector.
_RANKS: Mapping[str, tuple[str, Collection[int]]] = {
    "AffineGrid": ("size", _VECTOR),
    "Attention": ("nonpad_kv_seqlen", _VECTOR),
    "BatchNormalization": ("input_mean input_var", _VECTOR),
    "CenterCropPad": ("shape", _VECTOR),
    "Clip": ("min max", _SCALAR),
    "Conv": ("B", _VECTOR),
    "ConvInteger": (_QUANTISED, _SCALAR),
    "ConvTranspose": ("B", _VECTOR),
    "CumProd": ("axis", _SCALAR),
    "CumSum": ("axis", _SCALAR),
    "DeformConv": ("B", _VECTOR),
    "InstanceNormalization": ("scale B", _VECTOR),
    "OneHot": ("depth values", _SCALAR),
    "QLinearConv": (_QUANTISED, _SCALAR),
    "Range": ("start limit delta", _SCALAR),
    "Reshape": ("shape", _VECTOR),
    "Slice": ("starts ends steps", _VECTOR),
    "TopK": ("K", _VECTOR),
    "Trilu": ("k", _SCALAR),
    "Unsqueeze": ("axes", _SCALAR),
}


def demanded(schema: onnx.defs.OpSchema) -> Iterator[tuple[int, str, Collection[int]]]:
    """The position, the name and the allowed ranks of each operand that has a rule."""
    names, ranks = _RANKS.get(schema.name, ("", ()))
    if schema.name == "BatchNormalization" and schema.since_version >= 9:  # It lost `spatial`.
        names += " scale B mean var"
    rules = {"axes": _VECTOR, **dict.fromkeys(names.split(), ranks)}
    for position, operand in enumerate(schema.inputs):
        if operand.name in rules:
            yield position, operand.name, rules[operand.name]
