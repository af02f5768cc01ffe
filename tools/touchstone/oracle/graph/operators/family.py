"""How an operator is written: as a plain function, which a family lists under its ONNX name.

Inputs are positional, None when omitted, and hold wide values that must not be changed. Attributes
are keywords, with the defaults of the node's own version filled in, so an attribute that a function
does not name is refused and never ignored. A function that takes `call` also learns of its node.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from touchstone.oracle.graph.types import DType

Kernel: TypeAlias = Callable[..., Any]
_KernelT = TypeVar("_KernelT", bound=Kernel)


@dataclasses.dataclass(frozen=True)
class Call:
    """What wide values and attributes do not tell about a node. Absent values have no dtype."""

    version: int
    input_dtypes: list[DType | None]
    output_dtypes: list[DType | None]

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


class Family:
    """Related operators: `kernels[name][since]` serves from version `since` until the next."""

    def __init__(self) -> None:
        self.kernels: dict[str, dict[int, Kernel]] = {}

    def add(self, name: str, kernel: Kernel, since: int = 1) -> None:
        self.kernels.setdefault(name, {})[since] = kernel

    def define(self, name: str, since: int = 1) -> Callable[[_KernelT], _KernelT]:
        def register(kernel: _KernelT) -> _KernelT:
            self.add(name, kernel, since)
            return kernel

        return register
