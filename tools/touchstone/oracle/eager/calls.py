"""One call of an ATen operator, made again in float64 on twins of its tensors."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from touchstone.cases.torch_tensors import numpy_dtype
from touchstone.numerics.floats import round_to
from touchstone.numerics.operation import Rounding, cast_rounding
from touchstone.numerics.values import Tensor
from touchstone.oracle.eager.kinds import domain_of, rounding_of

_CASTS = {"_to_copy": "self", "copy": "src"}
# These take a Python number in the tensor's own type; arithmetic takes it in float32 at least.
_NARROW_SCALARS = {Rounding.EXACT, Rounding.STEP, Rounding.JUMP}


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


class Shadows:
    """A float64 twin for each float tensor's storage, so that twins alias as the real ones do."""

    def __init__(self) -> None:
        self._twins: weakref.WeakKeyDictionary[
            torch.UntypedStorage, tuple[torch.dtype, torch.Tensor]
        ] = weakref.WeakKeyDictionary()

    def read(self, real: torch.Tensor) -> torch.Tensor:
        """A view of the twin of `real`, which is made from its values the first time."""
        return self._view(real, keep_values=True) if is_inexact(real.dtype) else real

    def write(self, real: torch.Tensor, wide: torch.Tensor) -> None:
        """Sets the twin, and `real` as nearly as it can be, for code that reads it directly."""
        if is_inexact(real.dtype):
            whole = real.nbytes == real.untyped_storage().nbytes()
            self._view(real, keep_values=not whole).copy_(wide)
        else:
            self.forget(real.untyped_storage())
        real.copy_(wide)

    def forget(self, storage: torch.UntypedStorage) -> None:
        self._twins.pop(storage, None)

    def _view(self, real: torch.Tensor, keep_values: bool) -> torch.Tensor:
        storage = real.untyped_storage()
        part = real.dtype.to_real()
        length = storage.nbytes() // part.itemsize
        known_part, twin = self._twins.get(storage, (None, None))
        if twin is None or known_part != part or len(twin) != length:
            twin = torch.empty(length, dtype=torch.float64)
            if keep_values:
                twin.copy_(torch.empty(0, dtype=part).set_(storage, 0, (length,), (1,)))
            self._twins[storage] = (part, twin)
        if real.is_complex():
            twin = twin.view(torch.complex128)
        view = twin.as_strided(real.shape, real.stride(), real.storage_offset())
        if real.is_neg():
            view = torch._neg_view(view)
        return view.conj() if real.is_conj() else view


class Call:
    """An operator and its arguments by name.

    Attributes:
        operands: The tensors among the arguments.
        written: The positions in `operands` of those that the operator overwrites.
    """

    def __init__(self, operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.operator = operator
        self.name = operator.overloadpacket.__name__.removesuffix("_")
        self._arguments = dict(zip(_parameters(operator), args, strict=False)) | kwargs
        self._positional = len(args)
        self.operands: list[torch.Tensor] = []
        self.written: list[int] = []
        for name, argument in self._arguments.items():
            for tensor in tensors_in(argument):
                if self._overwrites(name):
                    self.written.append(len(self.operands))
                self.operands.append(tensor)
        self.rounding = rounding_of(self.name, self._arguments)
        self.domain = domain_of(self.name, self._arguments)
        self._cast_to: torch.dtype | None = None
        if self.name in _CASTS:
            source = self._arguments[_CASTS[self.name]]
            self._cast_to = self._arguments.get("dtype") or self._arguments["self"].dtype
            self.rounding = cast_rounding(
                numpy_dtype(torch.as_tensor(source).dtype),
                numpy_dtype(self._cast_to),
            )

    @property
    def convolves(self) -> bool:
        return "convolution" in self.name and not self._arguments.get("transposed")

    @property
    def has_out(self) -> bool:
        """Whether it writes its result into a tensor that is given for that."""
        return any(parameter.is_out for parameter in _parameters(self.operator).values())

    def widened(self, result_dtype: torch.dtype, coarse_scalars: bool) -> "WideCall":
        """This call with its types widened, holding no tensor of the run.

        Args:
            coarse_scalars: Rounds Python numbers to the narrow type, as exported graphs do.
        """
        inexact = [x.dtype for x in self.operands if x.is_floating_point()]
        dtype = result_dtype if result_dtype.is_floating_point else next(iter(inexact), None)
        if (
            dtype
            and dtype.itemsize < 4
            and not (coarse_scalars or self.rounding in _NARROW_SCALARS)
        ):
            dtype = torch.float32

        def widen(name: str, argument: Any) -> Any:
            if isinstance(argument, torch.Tensor):
                return _OPERAND
            if isinstance(argument, list | tuple):
                return [widen(name, item) for item in argument]
            if isinstance(argument, torch.dtype):
                return wide_dtype(argument)
            if isinstance(argument, float) and dtype and inexact and self._is_operand(name):
                return torch.tensor(argument, dtype=torch.float64).to(dtype).item()
            return False if name == "half_to_float" else argument

        arguments = {name: widen(name, argument) for name, argument in self._arguments.items()}
        # Of the casts to a float type, only a widening one leaves float64's extra bits alone.
        rounds = self.rounding is Rounding.CAST or not inexact
        return WideCall(
            self.operator,
            arguments,
            self._positional,
            self.written,
            self._cast_to if rounds else None,
        )

    def _overwrites(self, name: str) -> bool:
        alias = _parameters(self.operator)[name].alias_info
        # Batch norm updates its statistics without saying so in its schema.
        statistic = name.startswith("running_") and bool(self._arguments.get("training"))
        return statistic or (alias is not None and alias.is_write)

    def _is_operand(self, name: str) -> bool:
        """Whether a number is data, unlike a scale factor or a probability."""
        kind = str(_parameters(self.operator)[name].type)
        return "number" in kind or "Tensor" in kind


def _grouped_mm(a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """The product of a mixture of experts. `offs` are where each group ends, in a 2-D operand."""
    assert bias is None, "torch's own kernel has refused a bias by now"
    if offs is None:
        return a @ b
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs.tolist()])]
    if a.ndim == b.ndim:
        return torch.stack([a[:, group] @ b[group] for group in groups])
    y = a.new_zeros(a.shape[-2], b.shape[-1])
    for index, group in enumerate(groups):
        if a.ndim == 2:
            y[group] = a[group] @ b[index]
        else:
            y[:, group] = a[index] @ b[:, group]
    return y


# For the operators whose own kernels take no float64.
_IN_FLOAT64: dict[OpOverload, Any] = {torch.ops.aten._grouped_mm.default: _grouped_mm}
_OPERAND = object()


class WideCall:
    """A pure function from float64 operands to the results, then the overwritten operands."""

    def __init__(
        self,
        operator: OpOverload,
        arguments: dict[str, Any],
        positional: int,
        written: Sequence[int],
        rounds_to: torch.dtype | None,
    ) -> None:
        self._operator = operator
        self._arguments = arguments
        self._positional = positional
        self._written = written
        self._rounds_to = rounds_to

    def raw(self, operands: Sequence[torch.Tensor]) -> Any:
        """What the operator returns. It may overwrite `operands`."""
        items = [*self._filled(operands).items()]
        args = [argument for _, argument in items[: self._positional]]
        operator = _IN_FLOAT64.get(self._operator, self._operator)
        with _float64_by_default():
            return operator(*args, **dict(items[self._positional :]))

    def __call__(self, operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        operands = [x.clone() if i in self._written else x for i, x in enumerate(operands)]
        results = targets(self.raw(operands), [operands[i] for i in self._written])
        if self._rounds_to is not None and self._rounds_to.is_floating_point:
            dtype = numpy_dtype(self._rounds_to)
            narrowed = round_to(results[0].numpy(force=True), dtype)
            rounded = torch.from_numpy(narrowed.astype(np.float64))
            # Past its range, torch may make an 8-bit float the largest value, and not NaN.
            own = results[0].to(self._rounds_to).double() if dtype.itemsize == 1 else rounded
            return [torch.where(rounded.isnan(), own, rounded)]
        return results

    def all_arguments(self, operands: Sequence[Tensor]) -> list[Any]:
        """With the defaults, in the order of the schema."""
        given = self._filled(operands)
        parameters = _parameters(self._operator).items()
        return [given.get(name, each.default_value) for name, each in parameters if not each.is_out]

    def first_result(self, operands: Sequence[Tensor], **changed: Any) -> Tensor:
        arguments = self._arguments | changed
        other = WideCall(self._operator, arguments, self._positional, self._written, None)
        return other.on_arrays(operands)[0]

    def _filled(self, operands: Sequence[Any]) -> dict[str, Any]:
        remaining = iter(operands)

        def fill(argument: Any) -> Any:
            if isinstance(argument, list):
                return [fill(item) for item in argument]
            return next(remaining) if argument is _OPERAND else argument

        return {name: fill(argument) for name, argument in self._arguments.items()}

    def on_arrays(self, operands: Sequence[Tensor]) -> list[Tensor]:
        tensors = [torch.from_numpy(np.asarray(x)) for x in operands]  # Some may be scalars.
        return [y.numpy(force=True) for y in self(tensors)]


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [item for item in pytree.tree_leaves(value) if isinstance(item, torch.Tensor)]
    return []


def targets(result: Any, written: list[torch.Tensor]) -> list[torch.Tensor]:
    """Every tensor that a call has set, once each."""
    returned = tensors_in(result)
    return returned + [x for x in written if not any(x is y for y in returned)]


@functools.cache
def _parameters(operator: OpOverload) -> dict[str, torch.Argument]:
    return {parameter.name: parameter for parameter in operator._schema.arguments}


@contextlib.contextmanager
def _float64_by_default() -> Iterator[None]:
    """The default type is what integers become when divided, and what factories make."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
