"""Rewrites valid nodes that PopART would refuse into ones that it takes, where that is exact.

A workaround edits a draft that is already at PopART's opset. It leaves alone a node that PopART
takes, so that PopART's own faults still show, and one that it cannot mend, for `prediction`.
"""

from collections.abc import Callable

from touchstone.popart.draft import Draft
from touchstone.popart.workarounds import recurrent, scalars, tensors, windows

_WORKAROUNDS: dict[str, Callable[[Draft], None]] = {
    "AveragePool": windows.pool,
    "BatchNormalization": tensors.batch_normalization,
    "Clip": scalars.clip,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "Expand": tensors.expand,
    "GRU": recurrent.layer,
    "LSTM": recurrent.layer,
    "MaxPool": windows.pool,
    "OneHot": tensors.one_hot,
    "Pad": scalars.pad,
    "RNN": recurrent.layer,
    "Slice": tensors.slice_,
    "TopK": tensors.top_k,
}


def apply(node: Draft) -> bool:
    """Whether the node needed one. Raises Unfit."""
    before = node.copy()
    if workaround := _WORKAROUNDS.get(node.operator):
        workaround(node)
    return node != before
