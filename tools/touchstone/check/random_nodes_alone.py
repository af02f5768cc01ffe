"""A small model of only random nodes, like another model's, and what their draws must show."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from touchstone.cases import random_nodes
from touchstone.cases.case import Case, Format
from touchstone.cases.random_nodes import RandomNode
from touchstone.numerics.values import Tensor, Value, Values, describe
from touchstone.verdicts import draws

_CHANCES = np.array([0, 0.125, 0.5, 0.75, 1])
# Rows take turns between these, which are not normalised.
_LOGITS = np.array([[3, 1, -30, 2, 2.5], [-1, 0.5, 0, -30, -3]])
_RATIO = 0.25
_RARE = 2**-10
# The most elements of a probe's operand.
LARGEST = 2**22


class LoneNode:
    """One random node, on an operand of our choice."""

    chances = _CHANCES

    def __init__(self, random: RandomNode, shape: tuple[int, ...], name: str) -> None:
        self.random, self.shape, self.name = random, shape, name
        self._operator = random.node.op_type
        self._ratio = random.ratio or _RATIO
        self.outputs = [name] + [f"{name}_mask"] * any(random.node.output[1:])
        # Nodes that share an operand in the model do so here, since an optimiser may merge them.
        self.input = (
            type(self),
            self._operator,
            shape,
            random.operand_type,
            *random.node.input[:1],
        )
        self.operand = None if self._operator in random_nodes.SHAPED else self._operand()

    def nodes(self, operand: str) -> Iterator[onnx.NodeProto]:
        operands = [] if self.operand is None else [operand]
        if self._operator == "Dropout":
            for value in (np.float32(self._ratio), np.True_):
                operands.append(f"{self.name}_{value.dtype}")
                tensor = numpy_helper.from_array(np.asarray(value))
                yield helper.make_node("Constant", [], operands[-1:], value=tensor)
        node = helper.make_node(self._operator, operands, self.outputs)
        node.attribute.extend(self.random.node.attribute)
        for attribute in (each for each in node.attribute if each.name == "shape"):
            attribute.ints[:] = self.shape
        yield node

    def due(self) -> dict[str, Tensor]:
        """Stand-ins for its outputs, of the right types and shapes."""
        shape = self.shape
        if self._operator == "Multinomial":
            shape = (shape[0], self.random.attributes.get("sample_size", 1))
        dtypes = (helper.tensor_dtype_to_np_dtype(self.random.result_type), np.dtype(bool))
        return {n: np.zeros(shape, dtype) for n, dtype in zip(self.outputs, dtypes, strict=False)}

    def faults(self, outputs: Values) -> Iterator[str]:
        """Only the first is sure to make sense."""
        for name, due in self.due().items():
            if describe(outputs.get(name)) != describe(due):
                yield f"it gives {describe(outputs.get(name))}, not {describe(due)}"
        y, *mask = (np.asarray(outputs[name]) for name in self.outputs)
        if self._operator == "Bernoulli":
            yield from self._of_coins(y.astype(float))
        elif self._operator == "Multinomial":
            yield from self._of_choices(y)
        elif self._operator == "Dropout":
            yield from self._of_dropout(y, *mask)
        else:
            of_law = draws.of_normal if "Normal" in self._operator else draws.of_uniform
            yield from of_law(y, *self.random.parameters)
        events = self.events(y)
        for axis, length in enumerate(events.shape):
            pairs = (events.take(range(first, length - 1 + first, 2), axis) for first in (0, 1))
            if draws.move_together(*pairs):
                yield f"neighbours along axis {axis} are not independent"

    def events(self, result: Value) -> Tensor:
        """For each draw, whether something came about, less its chance."""
        y = np.asarray(result).astype(float)
        if self._operator == "Bernoulli":
            return np.asarray(y - self._wide_operand())
        if self._operator == "Multinomial":
            return np.asarray((y == 1) - self._softmax()[:, 1:2].sum(1, keepdims=True))
        hits = y == 0 if self._operator == "Dropout" else y < y.mean()
        return np.asarray(hits - hits.mean())

    def _of_coins(self, y: Tensor) -> Iterator[str]:
        if (others := y[(y != 0) & (y != 1)]).size:
            yield f"it gives {others[0]:g}, which is neither 0 nor 1"
        for chance in self.chances:
            hits = y[self._wide_operand() == chance] == 1
            yield from draws.of_share(hits, chance, "draws are 1")

    def _of_choices(self, y: Tensor) -> Iterator[str]:
        classes = self.shape[1]
        if (others := y[(y < 0) | (y >= classes)]).size:
            yield f"it gives {others[0]}, which is none of {classes} classes"
        yield from self._of_classes(y)

    def _of_classes(self, y: Tensor) -> Iterator[str]:
        for first, row in enumerate(self._softmax()[: len(_LOGITS)]):
            drawn = y[first :: len(_LOGITS)]
            for index, chance in enumerate(row[: _LOGITS.shape[1]]):
                yield from draws.of_share(drawn == index, chance, f"draws are class {index}")
            yield from draws.of_classes(drawn, row)

    def _of_dropout(self, y: Tensor, mask: Tensor | None = None) -> Iterator[str]:
        kept, due = y.astype(float) != 0, self._wide_operand() / (1 - self._ratio)
        rounding = 4 * float(ml_dtypes.finfo(y.dtype).eps) + 2**-22 / (1 - self._ratio)
        factors = (y.astype(float) / due)[kept]
        if (wrong := factors[~(np.abs(factors - 1) <= rounding)]).size:
            yield f"what it keeps is {wrong[0]:.7g} times what it should be"
        if mask is not None and (mask != kept).any():
            yield "its mask is not that of the elements that it keeps"
        yield from draws.of_share(~kept, self._ratio, "elements are dropped")

    def _operand(self) -> Tensor:
        dtype = helper.tensor_dtype_to_np_dtype(self.random.operand_type)
        if dtype.kind == "O":
            return np.full(self.shape, "word", object)
        if self._operator == "Multinomial":
            rows = [np.resize(row, self.shape[1]) for row in _LOGITS]
            return np.resize(rows, self.shape).astype(dtype)
        values = self.chances if self._operator == "Bernoulli" else 1 + self.chances
        return np.resize(values, self.shape).astype(dtype)

    def _wide_operand(self) -> Tensor:
        return np.asarray(self.operand, float)

    def _softmax(self) -> Tensor:
        weights = np.exp(self._wide_operand())
        return np.asarray(weights / weights.sum(1, keepdims=True))


class _RareCoins(LoneNode):
    """A Bernoulli whose chances need more than 8 bits."""

    chances = np.array([_RARE, 1 - _RARE])

    def _of_coins(self, y: Tensor) -> Iterator[str]:
        chances = self._wide_operand()
        for rare, is_rare in ((1, chances < 0.5), (0, (chances > 0.5) & (chances < 1))):
            yield from draws.of_rare_event(y[is_rare] == rare, _RARE, f"is {rare}")


class _SureClasses(LoneNode):
    """A Multinomial with one possible class in each row. They go from its first to its last."""

    def events(self, result: Value) -> Tensor:
        return np.zeros(())

    def _of_classes(self, y: Tensor) -> Iterator[str]:
        for drawn, due in zip(y, self._classes(), strict=True):
            if (others := drawn[drawn != due]).size:
                yield f"it gives class {others[0]} where only class {due} has a chance"

    def _operand(self) -> Tensor:
        is_due = np.arange(self.shape[1]) == self._classes()[:, np.newaxis]
        dtype = helper.tensor_dtype_to_np_dtype(self.random.operand_type)
        return np.where(is_due, 0, -1e4).astype(dtype)

    def _classes(self) -> Tensor:
        return np.rint(np.linspace(0, self.shape[1] - 1, self.shape[0])).astype(int)


def for_support(random: RandomNode, name: str) -> Iterator[LoneNode]:
    """Probes that ask for every outcome. Those of a normal or a uniform need none of their own."""
    classes = (random.shape or (None,))[-1]
    if random.node.op_type == "Bernoulli":
        yield _RareCoins(random, large_shape(random, 0), name)
    elif random.node.op_type == "Multinomial" and classes and classes > _LOGITS.shape[1]:
        samples = random.attributes.get("sample_size", 1)
        rows = max(LARGEST // (classes * max(samples // 4, 1)), 2)
        yield _SureClasses(random, (min(rows, classes), classes), name)
        yield LoneNode(random, (rows, classes), f"{name}_all")


def as_case(probes: Sequence[LoneNode], like: onnx.ModelProto, path: Path) -> Case:
    """Their model, in the versions of `like`, is written to `path`."""
    graph, names, inputs = onnx.GraphProto(name="probes"), dict[object, str](), dict[str, Value]()
    for probe in probes:
        name = names.setdefault(probe.input, f"x{len(names)}")
        if probe.operand is not None and name not in inputs:
            inputs[name] = probe.operand
            free = [f"{name}_{axis}" for axis in range(len(probe.shape))]
            sizes = free if probe.random.fixed_shape is None else probe.shape
            graph.input.append(_declared(name, probe.operand, sizes))
        graph.node.extend(probe.nodes(name))
        for output, due in probe.due().items():
            graph.output.append(_declared(output, due, [None] * due.ndim))
    imports = [helper.make_opsetid("", random_nodes.opset(like))]
    onnx.save(helper.make_model(graph, ir_version=like.ir_version, opset_imports=imports), path)
    return Case("probes", {Format.ONNX: path}, (inputs,), tuple(each.name for each in graph.output))


def faults(
    probes: Sequence[LoneNode], outputs: Values, next_outputs: Values
) -> Iterator[tuple[RandomNode, str]]:
    """Given the outputs of a run, and those of the next one in its session, if it had one."""
    unseeded = []
    for probe in probes:
        with np.errstate(all="ignore"):
            fault = next(probe.faults(outputs), None)
        if fault:
            yield probe.random, fault
        elif "seed" not in probe.random.attributes:  # Equal seeds may rightly give equal draws.
            events = probe.events(outputs[probe.name])
            unseeded.append((probe.random, events))
            again = next_outputs.get(probe.name)
            is_alike = describe(again) == describe(outputs[probe.name])
            if is_alike and draws.move_together(events, probe.events(again)):
                yield probe.random, "its draws are not independent of those of the run before"
    for index, (random, events) in enumerate(unseeded):
        twins = (other for other, its in unseeded[:index] if draws.move_together(events, its))
        for other in itertools.islice(twins, 1):
            yield random, f"its draws are not independent of those of {other.label}"


def large_shape(random: RandomNode, variant: int) -> tuple[int, int]:
    """Of an operand that gives some 2^18 draws. Odd sizes leave a kernel a remainder."""
    rows, columns = 509 + 2 * variant, 515
    if random.node.op_type == "Multinomial":
        samples = max(random.attributes.get("sample_size", 1), 1)
        return math.ceil(rows * columns / samples) + 1, _LOGITS.shape[1]
    return rows, columns


def _declared(name: str, like: Tensor, sizes: Sequence[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), sizes)
