"""The builder of generated graphs, which gives each node and tensor knobs of its own.

`g.Mul(x, 0.5)` adds a node. A number, a list or an array among its operands becomes a constant. A
keyword is an attribute or an input, whichever the opset makes it.
"""

import collections
import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from touchstone.hunt import knobs
from touchstone.hunt.graphs import forms, tensors
from touchstone.hunt.graphs.graph import UNKNOWN, DType, GrowingGraph, Shape, Value
from touchstone.hunt.knobs import InvalidChoices, Knobs
from touchstone.numerics.values import Tensor

T = TypeVar("T")

_SIBLINGS = (
    ("Add", "Sub", "Mul"),
    ("Mul", "Div"),
    ("Div", "Mul"),
    ("Relu", "LeakyRelu", "Abs"),
    ("Sigmoid", "Tanh", "HardSigmoid"),
    ("Erf", "Tanh"),
    ("Softmax", "LogSoftmax"),
    ("ReduceMean", "ReduceSum", "ReduceMax"),
)
_NEAR = {first: (first, *rest) for first, *rest in _SIBLINGS} | {"Sub": ("Sub", "Add")}
_EITHER_ORDER = frozenset({"Add", "Sub", "Mul", "Div", "Sum", "Max", "Min"})
_BROADCASTING = _EITHER_ORDER | {"Pow", "Where", "Less"}


class Builder:
    """Builds one graph.

    Attributes:
        dtype: The type that the graph mostly has.
        pool: Values that a later node may take in place of a new input.
        shown: Values to be outputs, beside those that the pattern returns.
    """

    def __init__(self, choices: Knobs, opset: int, dtype: npt.DTypeLike) -> None:
        self.graph = GrowingGraph(opset)
        self.opset, self.dtype = opset, np.dtype(dtype)
        self.pool: list[Value] = []
        self.shown: list[Value] = []
        self._knobs, self._scope = choices, ""
        self._data = choices.pick(knobs.DATA, knobs.DATA_SEEDS)
        self._labels = collections.Counter[str]()
        self._is_exact = False

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.op, op_type)

    def pick(self, name: str, *options: T) -> T:
        """One of the options. The first is the one that the pattern is about."""
        return self._knobs.pick(self._scope + name, options)

    def flag(self, name: str) -> bool:
        return self.pick(name, False, True)

    def seldom(self, name: str, *options: T) -> T:
        """As `pick`, but rarely turned: for knobs that mostly just stop a pattern from matching."""
        if self._is_exact:
            return options[0]
        return self._knobs.pick(self._scope + name, options, rare=True)

    def since(self, opset: int, value: T) -> T | None:
        return value if self.opset >= opset else None

    def axis(self, x: Value, name: str = "axis") -> int:
        """An axis, by default the last. Few operators count from the end before opset 11."""
        axis: int = self.pick(name, *range(-1, x.rank)[: 2 * x.rank], *range(-x.rank, -1))
        return axis if self.opset >= 11 else axis % x.rank

    def axes(self, x: Value, name: str = "axes") -> list[int]:
        choices = ([-1], [0], [1], [-2], [0, -1], [-2, -1], [2, 1], [*range(max(x.rank, 1))])
        fitting = [c for c in choices if all(-x.rank <= axis < x.rank for axis in c)]
        axes = self.pick(name, *(c for c in fitting if len({a % x.rank for a in c}) == len(c)))
        return axes if self.opset >= 11 else [axis % x.rank for axis in axes]

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Keeps the block's knobs apart from others of the same names."""
        outer = self._scope
        self._scope += f"{self._label(name)}."
        try:
            yield
        finally:
            self._scope = outer

    @contextlib.contextmanager
    def exactly(self) -> Iterator[None]:
        """The block's nodes get no knobs, so that they can keep a value within a domain."""
        outer, self._is_exact = self._is_exact, True
        try:
            yield
        finally:
            self._is_exact = outer

    def rng(self, name: str) -> np.random.Generator:
        """A generator seeded by name, so that turning one knob leaves other tensors unchanged."""
        label = self._scope + self._label(f"rng {name}")
        return np.random.default_rng([self._data, zlib.crc32(label.encode())])

    def weights(self, *shape: int, dtype: npt.DTypeLike | None = None) -> Tensor:
        return tensors.draw(self.rng("weights"), shape, np.dtype(dtype or self.dtype))

    def positives(self, *shape: int, dtype: npt.DTypeLike | None = None) -> Tensor:
        return tensors.draw(self.rng("weights"), shape, np.dtype(dtype or self.dtype), "positive")

    def input(
        self, *shape: int, ranks: Sequence[int] = tensors.RANKS, dtype: npt.DTypeLike | None = None
    ) -> Value:
        """A new input of that shape, or else of any shape with one of those ranks."""
        with self.scope("input"):
            chosen = shape or self.pick("shape", *tensors.shapes(tuple(ranks)))
            return self._input(chosen, np.dtype(dtype or self.dtype))

    def like(self, x: Value) -> Value:
        """Another value of the shape and type of `x`."""
        with self.scope("other"):
            fitting = [y for y in self.pool[::-1] if (y.shape, y.dtype) == (x.shape, x.dtype)]
            return self.pick("source", None, *fitting) or self._input(x.shape, x.dtype)

    def beside(self, x: Value, *usual: int, dtype: npt.DTypeLike | None = None) -> Tensor:
        """Weights that broadcast with `x`: by default along its last axis, or in a usual shape."""
        with self.scope("beside"):
            shape = self.pick("shape", usual or x.shape[-1:], *tensors.broadcasting(x.shape))
            return self.weights(*shape, dtype=dtype or x.dtype)

    def operand(self, x: Value) -> Value | Tensor:
        """A second operand for `x`."""
        return self.beside(x) if self.flag(self._label("constant operand")) else self.like(x)

    def op(self, op_type: str, *operands: Any, **keywords: Any) -> Value:
        return self.several(op_type, 1, *operands, **keywords)[0]

    def several(self, op_type: str, count: int, *operands: Any, **keywords: Any) -> list[Value]:
        """The first `count` outputs of a new node."""
        with self.scope(op_type):
            op_type = self.seldom("sibling", *_NEAR.get(op_type, (op_type,)))
            form = forms.of(op_type, self.opset)
            given, attributes = form.bind(operands, keywords)
            if droppable := sorted(form.optional_attributes & attributes.keys()):
                attributes.pop(self.seldom("dropped", "", *droppable), None)
            inputs = [self._operand(x, place, op_type) for place, x in enumerate(given)]
            if op_type in _EITHER_ORDER and self.seldom("swapped", False, True):
                inputs.reverse()
            outputs = [True] * count
            if len(inputs) < form.most_inputs and self.seldom("empty inputs", False, True):
                inputs += [None] * (form.most_inputs - len(inputs))
            if count < form.most_outputs and self.seldom("empty outputs", False, True):
                outputs += [False] * (form.most_outputs - count)
            first, *rest = self.graph.node(op_type, inputs, attributes, outputs)
            return [first if form.gives_sequence else self._used(first), *rest]

    def _label(self, name: str) -> str:
        self._labels[key := self._scope + name] += 1
        return name if self._labels[key] == 1 else f"{name} {self._labels[key]}"

    def _input(self, shape: Shape, dtype: DType) -> Value:
        if UNKNOWN in shape:
            raise InvalidChoices("a size is not known")
        style = self.seldom("values", *tensors.STYLES)
        fed = tensors.draw(self.rng("input"), shape, dtype, style)
        x = self.graph.input(fed, tensors.declared(shape, self.seldom("sizes", *tensors.SIZES)))
        if dtype.kind in "fi" and self.seldom("computed", False, True):
            return self.graph.node("Neg", [x], {})[0]
        return x

    def _operand(self, given: Value | Tensor | None, place: int, op_type: str) -> Value | None:
        if given is None or isinstance(given, Value):
            return given
        with self.scope(f"operand {place}"):
            tensor = given
            if given.ndim == 0 and given.dtype.kind in "fi":
                tensor = tensors.altered(given, self.seldom("value", *tensors.ALTERATIONS))
            if given.ndim == 0 and op_type in _BROADCASTING:
                tensor = tensor.reshape(self.seldom("shape", (), (1,), (1, 1), (1, 1, 1, 1, 1)))
            form = self.seldom("form", "initializer", "node", "input", "overridden")
            if form == "overridden":
                stale = np.asarray(tensor * 2) if tensor.dtype.kind == "f" else tensor
                return self.graph.input(tensor, default=stale)
            if form == "input":
                return self.graph.input(tensor)
            return self.graph.constant(tensor, as_node=form == "node")

    def _used(self, y: Value) -> Value:
        """A rewrite must keep whatever else reads a value that it would fuse away."""
        use = self.seldom("use", "once", "output", "twice", "in a branch", "copied")
        if use == "output":
            self.shown.append(y)
        elif use == "twice":
            self.shown += self.graph.node("Tile", [y, self._ones(y.rank)], {})
        elif use == "in a branch":
            (yes, _), (no, _) = self.graph.body(lambda: [y]), self.graph.body(lambda: [y])
            branches = {"then_branch": yes, "else_branch": no}
            condition = self.graph.input(np.array(True))
            self.shown += self.graph.node("If", [condition], branches, like=[y])
        elif use == "copied":
            return self.graph.node("Identity", [y], {})[0]
        return y

    def _ones(self, count: int) -> Value:
        return self.graph.constant(np.ones(count, np.int64))
