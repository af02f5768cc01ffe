"""How an operator is written: as a plain function, which a family records with its rounding.

Inputs are positional, None when omitted, and hold wide values that must not be changed. Attributes
are keywords, with the defaults of the node's own version filled in, so an attribute that a function
does not name is refused and never ignored. A function that takes `call` also learns of its node,
and one that takes `step` does its work through that.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, cast

import onnx

from touchstone.cases import traits
from touchstone.cases.traits import Traits
from touchstone.numerics.floats import DType
from touchstone.numerics.operation import Domain, Rounding
from touchstone.numerics.refusals import Undefined, require
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.attributes import plain_value

Kernel: TypeAlias = Callable[..., Any]
# The type of an attribute for which some engines test `== 1`, and others `!= 0`.
Flag: TypeAlias = Literal[0, 1]
_T = TypeVar("_T")
_KernelT = TypeVar("_KernelT", bound=Kernel)


@dataclasses.dataclass(frozen=True)
class Call:
    """What wide values and attributes do not tell about a node. Absent values have no dtype."""

    version: int
    input_dtypes: list[DType | None]
    output_dtypes: list[DType | None]
    _made: dict[object, Any] = dataclasses.field(default_factory=dict, init=False, compare=False)

    def once(self, make: Callable[[], _T]) -> _T:
        """What `make` works out from the node's attributes, kept for the node's later runs."""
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
class Use:
    """A node that has just run, with those of its values that are tensors."""

    node: onnx.NodeProto
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    input_dtypes: Sequence[DType]
    output_dtypes: Sequence[DType]

    def attribute(self, name: str, default: Any) -> Any:
        given = (plain_value(each) for each in self.node.attribute if each.name == name)
        return next(given, default)


class Steps(Protocol):
    """Computes one step of a fused operator, which then rounds and decides as a node would."""

    def __call__(
        self,
        rounding: Rounding,
        function: Kernel,
        *operands: Tensor,
        dtype: DType | None = None,
        edges: Domain | None = None,
    ) -> Any:
        """What `function` gives for `operands`: a tensor, or a tuple of them.

        Args:
            dtype: The type in which a backend holds the step's floats. By default it is that of
                the node's first float output or input, or else float32.
        """


RoundingRule: TypeAlias = Rounding | Callable[[Use], Rounding]
# The types of a node's outputs, given those of its inputs and its attributes. The last one repeats.
TypeRule: TypeAlias = Callable[[Sequence[DType | None], Mapping[str, Any]], Sequence[DType | None]]


def like_input(index: int) -> TypeRule:
    return lambda inputs, attributes: [inputs[index]]


@dataclasses.dataclass(frozen=True)
class Operator:
    """All that the oracle knows of one operator, from version `since` until its next record.

    Attributes:
        rounding: How a correct backend may round it, or a function if that differs by node.
        edges: Where it is finite, unless that is everywhere. Likewise a value or a function.
        types: For an operator that the onnx package does not know. Its kernel's own signature
            then says which inputs and attributes it has, and their defaults.
        coarseness: If a node asks for less precision than its types have, words that say so.
        ranks: Whether it puts elements in order, and so picks each at most once.
    """

    name: str
    rounding: RoundingRule
    kernel: Kernel
    domain: str = ""
    since: int = 1
    edges: Domain | Callable[[Use], Domain | None] | None = None
    types: TypeRule | None = None
    coarseness: Callable[[onnx.NodeProto], str | None] = lambda node: None
    ranks: bool = False

    @property
    def traits(self) -> Traits:
        return traits.of(self.name)

    def rounding_of(self, use: Use) -> Rounding:
        return self.rounding(use) if callable(self.rounding) else self.rounding

    def edges_of(self, use: Use) -> Domain | None:
        return self.edges(use) if callable(self.edges) else self.edges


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
    """Kernels leave it to numpy to find shapes that do not fit, and indices out of range."""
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
