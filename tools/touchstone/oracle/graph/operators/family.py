"""How an operator is written: as a plain function, which a family records with its rounding.

Inputs are positional, and None when omitted. Their floats are widened to float64, and they must not
be changed. Attributes are keywords, with the defaults of the node's own version filled in, so an
attribute that a function does not name is refused and never ignored. A function with the keyword
`call` gets a `NodeCall`, and one with the keyword `step` computes through `steps.Steps`.

`table` finds the `Family` named `OPERATORS` in every module of this package.
"""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np
import onnx

from touchstone.cases import traits
from touchstone.cases.traits import Traits
from touchstone.numerics.floats import DType
from touchstone.numerics.operation import Bounds, Domain, Rounding
from touchstone.numerics.refusals import Undefined, require
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.protos import plain_value

Kernel: TypeAlias = Callable[..., Any]
# The type of an attribute for which some engines test `== 1`, and others `!= 0`.
Flag: TypeAlias = Literal[0, 1]
_T = TypeVar("_T")
_KernelT = TypeVar("_KernelT", bound=Kernel)

_P = ParamSpec("_P")


@dataclasses.dataclass(frozen=True)
class NodeCall:
    """The operator's version and the node's declared types. An absent value has no dtype."""

    version: int
    input_dtypes: list[DType | None]
    output_dtypes: list[DType | None]
    _made: dict[object, Any] = dataclasses.field(default_factory=dict, init=False, compare=False)

    def once(self, make: Callable[[], _T]) -> _T:
        """Calls `make` on the node's first run, and gives the same result on its later runs."""
        if make.__code__ not in self._made:
            self._made[make.__code__] = make()
        return cast(_T, self._made[make.__code__])

    def input_dtype(self, index: int) -> DType:
        dtype = self.input_dtypes[index]
        assert dtype is not None
        return dtype

    @property
    def output_dtype(self) -> DType:
        dtype = self.output_dtypes[0]
        assert dtype is not None
        return dtype

    def wants(self, index: int) -> bool:
        """Whether the node names this output."""
        return index < len(self.output_dtypes) and self.output_dtypes[index] is not None


@dataclasses.dataclass(frozen=True)
class EvaluatedNode:
    """A node that has just run, with those of its values that are tensors."""

    node: onnx.NodeProto
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    input_dtypes: Sequence[DType]
    output_dtypes: Sequence[DType]

    def attribute(self, name: str, default: Any) -> Any:
        given = (plain_value(each) for each in self.node.attribute if each.name == name)
        return next(given, default)


RoundingRule: TypeAlias = Rounding | Callable[[EvaluatedNode], Rounding] | None
# In place of a rounding, for an operator whose function shows each of its steps with its own.
IN_STEPS = None
# The types of a node's outputs, given those of its inputs and its attributes. The last one repeats.
TypeRule: TypeAlias = Callable[[Sequence[DType | None], Mapping[str, Any]], Sequence[DType | None]]


def like_input(index: int) -> TypeRule:
    return lambda inputs, attributes: [inputs[index]]


@dataclasses.dataclass(frozen=True)
class Operator:
    """All that the oracle knows of one operator, from version `since` until its next record.

    Attributes:
        rounding: How a correct backend may round it, or a function if that differs by node.
        edges: The inputs on which it is finite, or a function that gives them. None means all.
        types: The types of its outputs, if the onnx package does not know the operator. The
            kernel's signature then says which inputs and attributes it has, and their defaults.
        coarseness: The text of a note, for a node that asks for less precision than its types have.
        ranks: Whether it puts elements in order, and so picks each at most once.
        bounds: The range of its first output. This and the next two are those of `Operation`.
        vector_inputs: The spec's names for the inputs that must be 1-D. `axes` must be by default.
        scalar_inputs: The same for those that may have at most one axis. Exporters write a vector
            of one element for a scalar, and engines take that.
    """

    name: str
    rounding: RoundingRule
    kernel: Kernel
    domain: str = ""
    since: int = 1
    edges: Domain | Callable[[EvaluatedNode], Domain | None] | None = None
    types: TypeRule | None = None
    coarseness: Callable[[onnx.NodeProto], str | None] = lambda node: None
    ranks: bool = False
    bounds: Bounds | None = None
    convolves: bool = False
    is_inner: bool = False
    vector_inputs: str = ""
    scalar_inputs: str = ""

    @property
    def traits(self) -> Traits:
        return traits.of(self.name)

    def rounding_of(self, evaluated: EvaluatedNode) -> Rounding:
        """Seen from outside, an operator in steps rounds in no particular way."""
        rounding = self.rounding(evaluated) if callable(self.rounding) else self.rounding
        return rounding or Rounding.GENERAL

    def edges_of(self, evaluated: EvaluatedNode) -> Domain | None:
        return self.edges(evaluated) if callable(self.edges) else self.edges


class Family(list[Operator]):
    """Related operators. `shared` and `more` are for the other fields of `Operator`."""

    def __init__(self, **shared: Any) -> None:
        super().__init__()
        self._shared = shared

    def add(self, name: str, rounding: RoundingRule, kernel: Kernel, **more: Any) -> None:
        self.append(Operator(name, rounding, _checked(kernel), **self._shared | more))

    def define(
        self, name: str, rounding: RoundingRule, **more: Any
    ) -> Callable[[_KernelT], _KernelT]:
        def register(kernel: _KernelT) -> _KernelT:
            self.add(name, rounding, kernel, **more)
            return kernel

        return register


def _checked(kernel: Kernel) -> Kernel:
    """Wraps a kernel to check each `Flag`, and to turn numpy's errors into `Undefined`.

    Kernels rely on numpy to reject shapes that do not fit, and indices out of range.
    """
    flags = [
        name for name, type_ in getattr(kernel, "__annotations__", {}).items() if type_ == Flag
    ]

    @functools.wraps(kernel)
    def checked(*inputs: Any, **attributes: Any) -> Any:
        for name in flags:
            value = attributes.get(name, 0)
            require(value in (0, 1), f"{name} is {value}, and engines differ on all but 0 and 1")
        try:
            return kernel(*inputs, **attributes)
        except (IndexError, ValueError, TypeError) as error:
            cause = error.__cause__ or error  # The reference wraps some in a TypeError.
            # The reference also fails on some empty tensors that are valid.
            empty = any(getattr(x, "size", None) == 0 for x in inputs)
            if empty or not isinstance(cause, IndexError | ValueError):
                raise
            raise Undefined(f"{type(cause).__name__}: {cause}") from error

    return checked


def once_per_weights(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Caches a pure function's result for as long as its constant array arguments are alive.

    Constants are the arrays that cannot be written to. Other arguments must be hashable, and the
    result must be no view of an argument, which would keep it alive.
    """
    results: dict[Any, _T] = {}
    lock = threading.RLock()

    @functools.wraps(function)
    def remembering(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        given: tuple[Any, ...] = (*args, *kwargs.values())
        arrays = [x for x in given if isinstance(x, np.ndarray)]
        if not arrays or any(x.flags.writeable for x in arrays):
            return function(*args, **kwargs)
        key = (*kwargs, *((id(x),) if isinstance(x, np.ndarray) else x for x in given))
        with lock:
            if key not in results:
                results[key] = function(*args, **kwargs)
                for array in arrays:
                    weakref.finalize(array, results.pop, key, None).atexit = False
            return results[key]

    return remembering
