"""What can go wrong at a single node, whatever the other model does."""

import dataclasses
import enum

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.conversions import formats
from touchstone.conversions.formats import Storage
from touchstone.numerics.floats import DType, precision
from touchstone.numerics.runs import overflows
from touchstone.numerics.values import Value, is_float
from touchstone.oracle.graph.evaluator import Step

# Some values of most tensors are too small for float16. This share of them is a mishap.
VANISHED = 0.1


class Kind(enum.Enum):
    RANGE = enum.auto()  # A value or a constant does not fit a float type.
    CLIP = enum.auto()
    NO_NUMBER = enum.auto()
    OTHER = enum.auto()


@dataclasses.dataclass(frozen=True)
class Cause:
    """What went wrong at a node. `words` follow the node's name, and `dtype` is for a RANGE.

    Attributes:
        may_be_a_mask: Whether it is only that a value is hugely negative, which seldom matters.
    """

    node: onnx.NodeProto
    words: str
    kind: Kind = Kind.OTHER
    dtype: DType | None = None
    may_be_a_mask: bool = False

    def __str__(self) -> str:
        return f"{graphs.describe(self.node)} {self.words}"


def clips(levels: Storage, reach: tuple[float, float]) -> str:
    low, high = levels.span
    return (
        f"clips: its values run from {reach[0]:.3g} to {reach[1]:.3g}, "
        f"but its {levels} range is {low:.3g} to {high:.3g}"
    )


def out_of_range(step: Step, outputs: list[Value]) -> Cause | None:
    """`outputs` are the step's, once they are rounded."""
    for exact, y, dtype in zip(
        formats.exact_outputs(step), outputs, step.output_dtypes, strict=True
    ):
        if not (isinstance(y, np.ndarray) and dtype is not None and is_float(dtype)):
            continue
        exact, ends = np.asarray(exact), precision(dtype)
        if not np.isfinite(y).all():
            if (lost := overflows(exact, y)).any():
                peak = max(exact[lost].min(), exact[lost].max(), key=abs)
                words = f"reaches {_short(peak)}, over {dtype}'s {ends.largest:g}"
                return Cause(step.node, words, Kind.RANGE, dtype, bool(exact[lost].max() < 0))
            floats = [x for x in step.inputs if isinstance(x, np.ndarray) and is_float(x.dtype)]
            if all(np.isfinite(x).all() for x in floats):
                words = f"gives {y[~np.isfinite(y)][0]} from finite values"
                return Cause(step.node, words, Kind.NO_NUMBER)
        elif dtype.itemsize < 4 and exact is not y:
            some = np.count_nonzero(exact)
            if some - np.count_nonzero(y) > VANISHED * some:
                peak = np.abs(exact[y == 0]).max()
                words = f"falls to {_short(peak)}, under {dtype}'s {_short(ends.smallest)}"
                return Cause(step.node, words, Kind.RANGE, dtype)
    return None


def _short(number: float) -> str:
    """Such as `9.0e6`."""
    digits, _, exponent = f"{number:.1e}".partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits
