"""Runs torch code in float64 while it goes on seeing the types that it asked for.

Each operator runs twice. The real call settles types, strides and aliasing, so `x.dtype` and
`x.float()` mean what they always do. The float64 call, on the tensors' shadows, settles the values.
"""

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from touchstone.cases.torch_tensors import numpy_dtype
from touchstone.numerics.operation import Bounds, Operation, Rounding
from touchstone.numerics.refusals import RandomModel, Refused
from touchstone.numerics.runs import Visitor
from touchstone.oracle.eager import fused, kinds
from touchstone.oracle.eager.calls import Call, Shadows, WideCall, is_inexact, targets
from touchstone.oracle.eager.dataflow import Dataflow


def _sort(x: torch.Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    """Leaves equal values in the order that ONNX's TopK does: the earlier one first."""
    return tuple(torch.sort(x, stable=True, dim=dim, descending=descending))


def _topk(x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    ordered = _sort(x, dim, largest)
    return tuple(y.narrow(dim, 0, k).contiguous() if y.ndim else y for y in ordered)


# The operators that may put equal values in any order, each with a stable stand-in.
_UNSTABLE_SORTS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.sort.default: _sort,
    torch.ops.aten.sort.stable: _sort,
    torch.ops.aten.topk.default: _topk,
}


class WideMode(TorchDispatchMode):
    """Shows each operator to a visitor, and goes on with the results that it returns.

    Attributes:
        sorted_unstably: Whether an operator has run that may put equal values in any order.
    """

    supports_higher_order_operators = True

    def __init__(
        self,
        shadows: Shadows,
        visitor: Visitor | None,
        *,
        coarse_scalars: bool,
        stable_sorts: bool,
        flow: Dataflow | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sorted_unstably = False
        self._stable_sorts = stable_sorts
        self._shadows = shadows
        self._visitor, self._flow = visitor, flow
        self._coarse_scalars = coarse_scalars
        self._made_here: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._bounds: weakref.WeakKeyDictionary[torch.UntypedStorage, Bounds | None]
        self._bounds = weakref.WeakKeyDictionary()
        self._originals: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def has_written(self, tensor: torch.Tensor) -> bool:
        """Whether the run has overwritten any of a tensor that was there before it."""
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._originals

    def bounds_of(self, tensor: torch.Tensor) -> Bounds | None:
        """The range of the operator whose results a tensor holds, if that has one."""
        return self._bounds.get(tensor.untyped_storage())

    def undo_writes(self) -> None:
        """Restores the tensors that were there before the run and that it overwrote."""
        for storage, original in self._originals.items():
            if storage.nbytes() == original.nbytes():
                storage.copy_(original)
            self._shadows.forget(storage)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator):
            return func(*[self._inside(arg) if callable(arg) else arg for arg in args], **kwargs)
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)

        if func in _UNSTABLE_SORTS and not kwargs.get("stable"):
            self.sorted_unstably = True
            if self._stable_sorts:
                return self._inside(_UNSTABLE_SORTS[func])(*args, **kwargs)

        call = Call(func, args, kwargs)
        written = [call.operands[i] for i in call.written]
        _require_plain(call.operands, func)
        for tensor in written:
            self._save(tensor.untyped_storage())
        operands = [self._shadows.read(x) for x in call.operands]
        for i in call.written:  # An integer tensor is its own shadow, and is about to change.
            operands[i] = operands[i].clone()
        result = _call_without_chance(func, args, kwargs)
        reals = targets(result, written)
        _require_plain(reals, func)
        if self._flow:
            self._flow.add(call, reals)

        if not reals:  # Such as `item` and `equal`, which give Python values.
            return result if result is None else call.widened(torch.bool, False).raw(operands)
        storages = [x.untyped_storage() for x in call.operands]
        if not written and any(reals[0].untyped_storage() is known for known in storages):
            return result  # A view that its schema does not declare.
        self._made_here.update(y.untyped_storage() for y in reals if not written)
        bounds = self.bounds_of(call.operands[0]) if call.name in kinds.COPIES else None
        self._bounds.update(dict.fromkeys(y.untyped_storage() for y in reals))
        if reals[0].nbytes == reals[0].untyped_storage().nbytes():
            self._bounds[reals[0].untyped_storage()] = bounds or kinds.BOUNDS.get(call.name)
        if call.name in kinds.UNINITIALISED:
            return result.zero_()
        if call.name in kinds.CONSTANTS or not _any_inexact(call.operands + reals):
            for tensor in written:
                self._shadows.forget(tensor.untyped_storage())
            return result

        wide_call = call.widened(reals[0].dtype, self._coarse_scalars)
        try:
            wides = wide_call(operands)
        except RuntimeError as error:
            raise Refused(f"{func} does not run in float64: {error}") from error
        for real, wide in zip(
            reals, self._visit(call, wide_call, operands, reals, wides), strict=True
        ):
            if real.shape != wide.shape:  # The data decide the shape, as in `unique`.
                real.resize_(wide.shape)
            self._shadows.write(real, wide)
        return result

    def _visit(
        self,
        call: Call,
        wide_call: WideCall,
        operands: list[torch.Tensor],
        reals: list[torch.Tensor],
        wides: list[torch.Tensor],
    ) -> list[torch.Tensor]:
        moves_data = call.rounding is Rounding.EXACT and all(y.is_floating_point() for y in reals)
        if self._visitor is None or moves_data:
            return wides
        if self._flow:
            self._flow.mark_visited(call)
        operation = Operation(
            name=call.name,
            rounding=call.rounding,
            inputs=[x.numpy(force=True) for x in operands],
            outputs=[y.numpy(force=True) for y in wides],
            input_dtypes=[numpy_dtype(x.dtype) for x in call.operands],
            output_dtypes=[numpy_dtype(y.dtype) for y in reals],
            compute=wide_call.on_arrays,
            label=str(call.operator),
            domain=call.domain,
            ranks=call.name in ("sort", "topk"),
            bounds=kinds.BOUNDS.get(call.name),
            convolves=call.convolves,
        )
        is_real = reals[0].is_floating_point() and reals[0].numel() > 0
        if call.name in fused.EXPANSIONS and is_real and not call.has_out:
            arguments = wide_call.all_arguments(operation.inputs)
            outputs = fused.expanded(operation, arguments, wide_call.first_result, self._visitor)
            # The whole is shown too, as the place for a planted fault.
            operation = dataclasses.replace(operation, rounding=Rounding.EXACT, outputs=outputs)
        return [torch.from_numpy(np.asarray(y)) for y in self._visitor(operation)]

    def _save(self, storage: torch.UntypedStorage) -> None:
        if storage not in self._made_here and storage not in self._originals:
            self._originals[storage] = storage.clone()  # type: ignore[no-untyped-call]

    def _inside(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A branch or a loop body, which torch would otherwise run outside this mode."""

        def run(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return run


def _call_without_chance(func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Many operators may draw numbers, as attention may; only those that do are random."""
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return func(*args, **kwargs)
    given = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Generator)]
    generator = given[0] if given else torch.default_generator
    state = generator.get_state()
    result = func(*args, **kwargs)
    if not torch.equal(state, generator.get_state()):
        generator.set_state(state)
        raise RandomModel(f"{func} draws random numbers")
    return result


def _require_plain(values: Sequence[torch.Tensor], func: OpOverload) -> None:
    for tensor in values:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise Refused(f"{func} works on a sparse, nested or quantised tensor")
        if not tensor.is_cpu:
            raise Refused(f"{func} works on a tensor on {tensor.device}, not on the CPU")


def _any_inexact(values: Sequence[torch.Tensor]) -> bool:
    return any(is_inexact(tensor.dtype) for tensor in values)
