"""A sharp answer for a quantised model, given the integers that one backend chose.

Rounding noise now and then tips a quantiser to the next integer, and each such step moves the
outputs far more than most faults do. So the oracle follows the backend's integers, requires each to
be a legal rounding, and allows the rest of the model only its usual noise. Where a quantiser is
hidden inside a fused node, `cuts` does as much with the tensors around that node.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx

from touchstone.cases.golden import Answer
from touchstone.numerics import runs
from touchstone.numerics.derivation import derive
from touchstone.numerics.floats import finite, is_wide, precision, widen
from touchstone.numerics.judge import Allowance, agree
from touchstone.numerics.operation import QUANTISERS, Rounding
from touchstone.numerics.values import Tensor, Value, Values, describe, leaves
from touchstone.oracle import cuts
from touchstone.oracle.answer import GraphRunner
from touchstone.oracle.cuts import IllegalRounding
from touchstone.oracle.graph.evaluator import Evaluator, Step
from touchstone.oracle.graph.operations import as_operation
from touchstone.oracle.graph.operators import table

__all__ = ["IllegalRounding", "expose", "replay", "reproduces_golden"]


def expose(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """A copy with its quantisers' integers as further outputs, or None if it has no quantiser.

    Quantisers inside subgraphs and functions cannot be reached, and keep their near ties.
    """
    names = [name for node in model.graph.node for name in _integer_outputs(node).values()]
    names = list(dict.fromkeys([*names, *cuts.names(model)]))
    if not names:
        return None
    inferred = {
        info.name: info for info in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    declared = {info.name for info in model.graph.output}
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.node.extend(cuts.twins(model))
    exposed.graph.output.extend(
        inferred.get(name, onnx.ValueInfoProto(name=name)) for name in names if name not in declared
    )
    return exposed


def reproduces_golden(model: onnx.ModelProto, inputs: Values, golden: Answer) -> bool:
    """Whether the golden's values are this model's, to the last bit or so. Raises Refused."""
    own, stored = (dict(leaves(v)) for v in (Evaluator(model).run(inputs), golden.expected))

    def is_same(label: str, tensor: Tensor) -> bool:
        if describe(own.get(label)) != describe(tensor):
            return False
        ours, theirs, error = np.asarray(widen(own[label])), np.asarray(widen(tensor)), None
        if is_wide(theirs):
            # Float64's last bits differ between CPUs, which shows where terms have cancelled.
            allowed = golden.allowances.get(label, Allowance()).error
            error = max(precision(tensor.dtype).epsilon, 1e-12) * np.abs(finite(theirs))
            error = error + (0 if allowed is None else 1e-6 * allowed)
        with np.errstate(invalid="ignore"):
            return bool(agree(ours, theirs, error).all())

    return all(is_same(label, tensor) for label, tensor in stored.items())


def replay(model: onnx.ModelProto, inputs: Values, exposed_outputs: Values) -> Answer:
    """The right outputs of `model` if its quantisers round as they did in a run of `expose(model)`.

    Raises:
        IllegalRounding: They may not round so.
        Refused: The oracle cannot evaluate the model.
    """
    cut = cuts.Cut(model, inputs, exposed_outputs)
    quantisers: dict[str, _Quantiser] = {}

    def follow(step: Step) -> Step:
        if step.depth or not _integer_outputs(step.node):
            return step
        name = step.node.output[0]
        if name not in quantisers:  # The run that leads has no noise.
            quantisers[name] = _Quantiser(step, exposed_outputs)
        chosen = quantisers[name].chosen
        return dataclasses.replace(
            step, outputs=chosen(step.outputs), compute=lambda x: chosen(step.compute(x))
        )

    def widen_legal_ranges(noisy: runs.NoisyRun) -> None:
        for quantiser in quantisers.values():
            quantiser.allow(noisy)

    runner = GraphRunner(Evaluator(cut.model), cut.inputs, follow)
    answer = Answer.of(derive(runner, widen_legal_ranges))
    for quantiser in quantisers.values():
        quantiser.require_legal()
    return cut.judged(answer)


def _integer_outputs(node: onnx.NodeProto) -> dict[int, str]:
    """By position, the outputs of a quantiser that are rounded to its narrow type."""
    roundings = {each.rounding for each in table.records(node.domain, node.op_type).values()}
    if not roundings & QUANTISERS:
        return {}
    scale = 1 if Rounding.DYNAMIC_QUANTISER in roundings else None
    return {index: name for index, name in enumerate(node.output) if name and index != scale}


class _Quantiser:
    """One node's integers as the backend chose them, and the range that noise makes legal."""

    def __init__(self, step: Step, exposed_outputs: Values) -> None:
        self._node = step.node
        self._operation = as_operation(step)
        self._chosen: dict[int, Tensor] = {}
        self._lowest: dict[int, Tensor] = {}
        self._highest: dict[int, Tensor] = {}
        for index, name in _integer_outputs(step.node).items():
            exact, given = self._operation.outputs[index], exposed_outputs.get(name)
            due = exact.astype(self._operation.output_dtypes[index])
            if describe(given) != describe(due):
                raise self._illegal(f"gives {name!r} as {describe(given)}, not {describe(due)}")
            self._chosen[index] = np.asarray(widen(given))
            self._lowest[index] = self._highest[index] = exact.astype(np.float64)

    def chosen(self, outputs: Sequence[Value]) -> list[Value]:
        return [self._chosen.get(index, output) for index, output in enumerate(outputs)]

    def allow(self, noisy: runs.NoisyRun) -> None:
        push = noisy.pushes.get((self._operation.name, 0))
        if push is None or not any(self._outside(index).any() for index in self._chosen):
            return
        for reach in (runs.TIE_REACH, -runs.TIE_REACH):
            tipped = runs.tip(self._operation, push, reach)
            for index in self._chosen:
                values = tipped[index].astype(np.float64)
                self._lowest[index] = np.fmin(self._lowest[index], values)
                self._highest[index] = np.fmax(self._highest[index], values)

    def require_legal(self) -> None:
        for index, chosen in self._chosen.items():
            outside = self._outside(index)
            if outside.any():
                first = tuple(np.argwhere(outside)[0].tolist())
                low, high = self._lowest[index][first], self._highest[index][first]
                legal = f"{low:g}" if low == high else f"{low:g} to {high:g}"
                raise self._illegal(
                    f"rounds {outside.sum()} of {outside.size} elements of "
                    f"{self._node.output[index]!r} wrongly: at {list(first)} it gives "
                    f"{float(chosen[first]):g}, where only {legal} is right"
                )

    def _outside(self, index: int) -> Tensor:
        chosen, lowest = self._chosen[index].astype(np.float64), self._lowest[index]
        inside = (lowest <= chosen) & (chosen <= self._highest[index])
        return np.asarray(~(inside | np.isnan(chosen) & np.isnan(lowest)))

    def _illegal(self, what: str) -> IllegalRounding:
        name = self._node.name or self._node.output[0]
        return IllegalRounding(f"{self._node.op_type} {name!r} {what}")
