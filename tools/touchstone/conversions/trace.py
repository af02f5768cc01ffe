"""One run of a model in its declared types, with a record of its tensors and its mishaps."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx

from touchstone.cases import graphs
from touchstone.cases.values import Tensor, Value, Values, is_float
from touchstone.conversions import formats
from touchstone.conversions.flow import Flow
from touchstone.conversions.formats import Storage
from touchstone.oracle.graph.evaluator import Evaluator, Hook, Step
from touchstone.oracle.graph.types import DType
from touchstone.oracle.noise.rounding import finite, precision
from touchstone.oracle.noise.runs import overflows

SAMPLE = 1024
# Some values of most tensors are too small for float16. This share of them is a mishap.
VANISHED = 0.1
# Calibration sees only some inputs, so others may take a tensor this many times as far.
MILD_CLIP = 2


class Kind(enum.Enum):
    RANGE = enum.auto()  # A value or a constant does not fit a float type.
    CLIP = enum.auto()
    NO_NUMBER = enum.auto()
    OTHER = enum.auto()


@dataclasses.dataclass(frozen=True)
class Cause:
    """What went wrong at a node. `words` follow the node's name, and `dtype` is for a RANGE."""

    node: onnx.NodeProto
    words: str
    kind: Kind = Kind.OTHER
    dtype: DType | None = None

    def __str__(self) -> str:
        return f"{graphs.describe(self.node)} {self.words}"


@dataclasses.dataclass(frozen=True)
class Sketch:
    """Enough of a tensor's real values to know it again."""

    shape: tuple[int, ...]
    sample: Tensor
    storage: Storage


class Trace:
    """Only tensors of the main graph that depend on an input are recorded.

    Attributes:
        tensors: Each as the model holds it, if they are kept.
        levels: What the codes of each quantised tensor stand for.
        mishaps: The first at each node of the main graph, or inside it. Many do no harm.
        work: How many elements the nodes read and made.
    """

    def __init__(self, flow: Flow, *, keeps_tensors: bool = False) -> None:
        self.flow = flow
        self.sketches: dict[str, Sketch] = {}
        self.tensors: dict[str, Tensor] = {}
        self.dtypes: dict[str, DType] = {}
        self.levels: dict[str, Storage] = {}
        self.mishaps: dict[int, Cause] = {}
        self.work = 0
        self._keeps_tensors = keeps_tensors
        self._writers: dict[str, tuple[Step, tuple[float, float]]] = {}

    def run(self, evaluator: Evaluator, inputs: Values) -> Values:
        """The real values of the outputs."""
        outputs = evaluator.run_wide(inputs, self.hook)
        self._writers.clear()
        return {
            name: self.real(name, y) if isinstance(y, np.ndarray) else y
            for name, y in outputs.items()
        }

    def real(self, name: str, held: Tensor) -> Tensor:
        if name in self.levels:
            return self.levels[name].real(held)
        return held.astype(np.float64, copy=False) if is_float(held.dtype) else held

    def in_place_of(self, name: str, other: Tensor) -> Tensor:
        """A kept tensor in the shape and type of another model's; or that one, if it cannot be."""
        if name not in self.tensors or self.tensors[name].size != other.size:
            return other
        real = self.real(name, self.tensors[name])
        return real.reshape(other.shape).astype(other.dtype, copy=False)

    def hook(self, step: Step) -> list[Value]:
        outputs = formats.as_declared(step)
        self.work += sum(getattr(x, "size", 0) for x in (*step.inputs, *outputs))
        if cause := _out_of_range(step, outputs):
            self._note(step, cause)
        if step.depth:
            return outputs
        if formats.quantises(step.node.op_type):
            self._follow_codes(step)
        for name, y, dtype in zip(step.node.output, outputs, step.output_dtypes, strict=True):
            if name in self.flow.varying and isinstance(y, np.ndarray) and dtype is not None:
                self._record(name, y, dtype, step.node)
        return outputs

    def _note(self, step: Step, cause: Cause) -> None:
        self.mishaps.setdefault(int(step.place[0]), cause)

    def _record(self, name: str, y: Tensor, dtype: DType, node: onnx.NodeProto) -> None:
        self.dtypes[name] = dtype
        if self._keeps_tensors:
            is_single = is_float(dtype) and dtype.itemsize <= 4
            self.tensors[name] = y.astype(np.float32) if is_single else y
        if y.size and (is_float(dtype) or name in self.levels):
            storage = self.levels.get(name, Storage(dtype))
            source = self.sketches.get(node.input[0]) if only_converts(node) else None
            if source and source.storage.dtype.itemsize < dtype.itemsize:
                storage = source.storage
            self.sketches[name] = Sketch(y.shape, self.real(name, y.flat[_places(y.size)]), storage)

    def _follow_codes(self, step: Step) -> None:
        stated = dict(_stated_levels(step))
        for index, levels in stated.items():
            if index and (name := step.node.input[index - 1]) in self._writers:
                self._check_reading(step, name, levels)
        is_writer = step.node.op_type != "DequantizeLinear" and step.output_dtypes[0] is not None
        if not (stated and is_writer and step.output_dtypes[0].itemsize <= 2):  # type: ignore[union-attr]
            return
        index = 0 if step.node.op_type == "QLinearConcat" else max(stated)
        name, codes = step.node.output[0], np.asarray(step.outputs[0])
        levels = dataclasses.replace(stated[index], dtype=np.dtype(step.output_dtypes[0]))
        is_plain = step.node.op_type == "QuantizeLinear"
        values = finite(np.asarray(step.inputs[0])) if is_plain else levels.real(codes)
        reach = float(values.min(initial=0)), float(values.max(initial=0))
        self.levels[name] = levels
        self._writers[name] = dataclasses.replace(step, inputs=[], outputs=[]), reach
        if any(end and x / end > MILD_CLIP for x, end in zip(reach, levels.span, strict=True)):
            self._note(step, Cause(step.node, clips(levels, reach), Kind.CLIP))

    def _check_reading(self, step: Step, name: str, read: Storage) -> None:
        (writer, reach), written = self._writers[name], self.levels[name]
        if (read.scale, read.zero) == (written.scale, written.zero):
            return
        read = dataclasses.replace(read, dtype=written.dtype)
        sides = [(step, "reads", read), (writer, "writes", written)]
        # Calibration fits the levels to the values, so those that fit worse are the wrong ones.
        sides.sort(key=lambda side: -np.abs(np.subtract(side[2].span, reach)).sum())
        (wrong, does, these), (other, other_does, those) = sides
        words = (
            f"{does} {name!r} with scale {these.scale:.3g} and zero point {these.zero:g}, "
            f"but {graphs.describe(other.node)} {other_does} it "
            f"with {those.scale:.3g} and {those.zero:g}"
        )
        self.mishaps[int(step.place[0])] = Cause(wrong.node, words)


def at_sites(
    names: Mapping[str, object],
    visit: Callable[[str, Tensor], Tensor],
    hook: Hook = formats.as_declared,
) -> Hook:
    """After `hook`, lets `visit` replace each tensor of the main graph that is in `names`."""

    def visiting(step: Step) -> list[Value]:
        outputs = hook(step)
        if step.depth:
            return outputs
        return [
            visit(name, y) if name in names and isinstance(y, np.ndarray) else y
            for name, y in zip(step.node.output, outputs, strict=True)
        ]

    return visiting


def only_converts(node: onnx.NodeProto) -> bool:
    """Whether its result stands for the same numbers as its first input."""
    return node.op_type in ("Cast", "QuantizeLinear", "DequantizeLinear")


def clips(levels: Storage, reach: tuple[float, float]) -> str:
    low, high = levels.span
    return (
        f"clips: its values run from {reach[0]:.3g} to {reach[1]:.3g}, "
        f"but its {levels} range is {low:.3g} to {high:.3g}"
    )


def short(number: float) -> str:
    """Such as `9.0e6`."""
    digits, _, exponent = f"{number:.1e}".partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


@functools.lru_cache(256)
def _places(size: int) -> Tensor:
    if size <= SAMPLE:
        return np.arange(size)
    return np.random.default_rng(size).integers(size, size=SAMPLE)


def _stated_levels(step: Step) -> Iterator[tuple[int, Storage]]:
    """By the index of each scale among a node's inputs, where it serves a whole tensor."""
    operands = [*step.inputs, None]
    for index, dtype in enumerate(step.input_dtypes):
        scale, zero = operands[index : index + 2]
        is_data = index == 0 and step.node.op_type != "QLinearConcat"
        if is_data or dtype is None or not is_float(dtype) or getattr(scale, "size", 0) != 1:
            continue
        is_after_scale = step.node.op_type.endswith("uantizeLinear") and index == 2
        if not is_after_scale and getattr(zero, "size", 1) == 1:
            numbers = (
                np.asarray(0 if x is None else x).astype(float).item() for x in (scale, zero)
            )
            yield index, Storage(dtype, *numbers)


def _out_of_range(step: Step, outputs: list[Value]) -> Cause | None:
    for exact, y, dtype in zip(
        formats.exact_outputs(step), outputs, step.output_dtypes, strict=True
    ):
        if not (isinstance(y, np.ndarray) and dtype is not None and is_float(dtype)):
            continue
        exact, ends = np.asarray(exact), precision(dtype)
        if not np.isfinite(y).all():
            if (lost := overflows(exact, y)).any():
                peak = max(exact[lost].min(), exact[lost].max(), key=abs)
                words = f"reaches {short(peak)}, over {dtype}'s {ends.largest:g}"
                return Cause(step.node, words, Kind.RANGE, dtype)
            floats = [x for x in step.inputs if isinstance(x, np.ndarray) and is_float(x.dtype)]
            if all(np.isfinite(x).all() for x in floats):
                words = f"gives {y[~np.isfinite(y)][0]} from finite values"
                return Cause(step.node, words, Kind.NO_NUMBER)
        elif dtype.itemsize < 4 and exact is not y:
            some = np.count_nonzero(exact)
            if some - np.count_nonzero(y) > VANISHED * some:
                peak = np.abs(exact[y == 0]).max()
                words = f"falls to {short(peak)}, under {dtype}'s {short(ends.smallest)}"
                return Cause(step.node, words, Kind.RANGE, dtype)
    return None
