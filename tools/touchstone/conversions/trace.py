"""One run of a model in its declared types, with a record of its tensors and its anomalies."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import numpy as np
import onnx

from touchstone.cases import traits
from touchstone.conversions import formats
from touchstone.conversions.formats import Storage
from touchstone.conversions.layers import LayeredGraph
from touchstone.conversions.node_anomalies import Anomaly, Codes, out_of_range, wasted_ranges
from touchstone.numerics.floats import DType
from touchstone.numerics.values import Tensor, Value, Values, is_float
from touchstone.oracle.graph.evaluator import Evaluator, Hook, Step

SAMPLE = 1024


@dataclasses.dataclass(frozen=True)
class Sketch:
    """Enough of a tensor's real values to recognise it in the other model."""

    shape: tuple[int, ...]
    sample: Tensor
    storage: Storage


class ModelTrace:
    """The record of one run. It has only tensors of the main graph that depend on an input.

    Attributes:
        tensors: Each as the model holds it, if they are kept.
        levels: What the codes of each quantised tensor stand for.
        anomalies: The first at each node of the main graph, or inside it. Many do no harm.
        wasted_ranges: By its name, words for each quantised tensor that uses few of its steps.
        work: How many elements the nodes read and made.
    """

    def __init__(self, graph: LayeredGraph, *, keeps_tensors: bool = False) -> None:
        self.graph = graph
        self.sketches: dict[str, Sketch] = {}
        self.tensors: dict[str, Tensor] = {}
        self.dtypes: dict[str, DType] = {}
        self._codes = Codes()
        self.levels = self._codes.levels
        self.anomalies: dict[int, Anomaly] = {}
        self.wasted_ranges: dict[str, str] = {}
        self.work = 0
        self._keeps_tensors = keeps_tensors

    def run(self, evaluator: Evaluator, inputs: Values) -> Values:
        """The real values of the outputs."""
        outputs = evaluator.run_wide(inputs, self.hook)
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
        is_coded = not step.depth and traits.of(step.node.op_type).has_scales
        causes = [*self._codes.follow(step)] if is_coded else []
        if cause := next(iter(causes), None) or out_of_range(step, outputs):
            self.anomalies.setdefault(int(step.place[0]), cause)
        if step.depth:
            return outputs
        if self._keeps_tensors:
            self.wasted_ranges |= wasted_ranges(step, self.graph)
        for name, y, dtype in zip(step.node.output, outputs, step.output_dtypes, strict=True):
            if name in self.graph.varying and isinstance(y, np.ndarray) and dtype is not None:
                self._record(name, y, dtype, step.node)
        return outputs

    def _record(self, name: str, y: Tensor, dtype: DType, node: onnx.NodeProto) -> None:
        self.dtypes[name] = dtype
        if self._keeps_tensors:
            is_single = is_float(dtype) and dtype.itemsize <= 4
            self.tensors[name] = y.astype(np.float32) if is_single else y
        if y.size and (is_float(dtype) or name in self.levels):
            storage = self.levels.get(name, Storage(dtype))
            source = self.sketches.get(node.input[0]) if traits.of(node.op_type).converts else None
            if source and source.storage.dtype.itemsize < dtype.itemsize:
                storage = source.storage
            self.sketches[name] = Sketch(y.shape, self.real(name, y.flat[_places(y.size)]), storage)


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


@functools.lru_cache(256)
def _places(size: int) -> Tensor:
    if size <= SAMPLE:
        return np.arange(size)
    return np.random.default_rng(size).integers(size, size=SAMPLE)
