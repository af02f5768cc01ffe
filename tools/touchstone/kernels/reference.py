"""Runs a reference: as it is, to see what it takes and does, and on the oracle."""

import contextlib
import dataclasses
import hashlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from touchstone.cases import torch_calls
from touchstone.cases.golden import Answer
from touchstone.cases.torch_calls import STATE, Call, Callee, Made
from touchstone.cases.torch_tensors import numpy_dtype, to_numpy
from touchstone.numerics.refusals import Refused, refusing, require
from touchstone.numerics.runs import Visitor
from touchstone.numerics.values import Values, leaves
from touchstone.oracle.eager import kernel_rounding, program
from touchstone.oracle.eager.answer import answer_of
from touchstone.oracle.eager.calls import tensors_in
from touchstone.oracle.eager.fault_sites import FaultyModule
from touchstone.oracle.eager.program import Program

# To start an operator costs the oracle as much as this many elements do.
_OPERATOR_WORK = 5000


@dataclasses.dataclass
class Cost:
    """How many operators a forward pass runs, and how many elements they give."""

    operators: int = 0
    elements: int = 0

    @property
    def work(self) -> int:
        return self.elements + _OPERATOR_WORK * self.operators


class Reference:
    """A torch function or module, which is left as it was found. Its methods raise Refused."""

    def __init__(self, function: Callable[..., Any], answers_kept: int = 4) -> None:
        module = torch_calls.module_of(function)
        places = {STATE + place: place for place in torch_calls.state_of(module)}
        self._callee = Callee(torch_calls.uncompiled(function), module, places)
        self._answers: dict[bytes, Answer] = {}
        self._kept = answers_kept

    def forward(self, call: Call, most_work: float = math.inf) -> tuple[torch_calls.Tensors, Cost]:
        """The outputs of a call with no upstream gradients, and what they cost."""
        with self._running(), _Counting(most_work) as counting:
            return self._callee.results(_on_cpu(call)), counting.cost

    def has_gradient(self, call: Call, name: str) -> bool:
        """Whether torch can differentiate it with respect to one tensor."""
        if not name.startswith(STATE):
            try:
                self.forward(dataclasses.replace(call, differentiated=(name,)))
            except Refused as refusal:
                return "not differentiable" not in str(refusal)
        return True

    def observe(self, call: Call) -> Made:
        with self._running():
            return self._callee.observe(_on_cpu(call))

    def answer(self, call: Call, names: Sequence[str]) -> Answer:
        """The right results. Calls on the same values share one derivation."""
        inputs, digest = values_of(call.tensors), hashlib.blake2b(repr(call.layouts).encode())
        for name, x in leaves(inputs):
            digest.update(f"{name}{x.shape}".encode() + x.tobytes())
        with self._running():
            found = self._answers.pop(digest.digest(), None) or answer_of(
                self._program(call, names), inputs
            )
        self._answers = dict([*self._answers.items(), (digest.digest(), found)][-self._kept :])
        return found

    def exact(self, call: Call, names: Sequence[str]) -> Values:
        """The results, in float64."""
        with self._running():
            return self._program(call, names).run_wide(values_of(call.tensors), lambda x: x.outputs)

    def _program(self, call: Call, names: Sequence[str]) -> Program:
        return _KernelProgram(_Flat(self._callee, call), names)

    def with_faults(self, call: Call, names: Sequence[str]) -> FaultyModule:
        return FaultyModule(_Flat(self._callee, call), names, values_of(call.tensors))

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        module = self._callee.module or torch.nn.Identity()
        with (
            program.plain_kernels(),
            program.attributes_restored(module),
            refusing("the reference"),
            _not_compiling(),
        ):
            yield


def values_of(tensors: torch_calls.Tensors) -> Values:
    return {name: to_numpy(x) for name, x in tensors.items()}


def _not_compiling() -> Any:
    """A compiled part of a reference runs as it was written."""
    if "torch._dynamo" not in sys.modules:  # It takes a second to import.
        return contextlib.nullcontext()
    return torch.compiler.set_stance("force_eager")


def _on_cpu(call: Call) -> Call:
    return dataclasses.replace(call, devices={}, history="")


class _Flat(torch.nn.Module):
    """A call as a module, which takes all its tensors and gives all its results."""

    def __init__(self, callee: Callee, call: Call) -> None:
        super().__init__()
        self.inner, self._callee, self.call = callee.module, callee, _on_cpu(call)

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        call = dataclasses.replace(
            self.call, tensors=dict(zip(self.call.tensors, tensors, strict=True))
        )
        return list(self._callee.results(call, copies=False).values())


class _KernelProgram(Program):
    def __init__(self, module: _Flat, output_names: Sequence[str]) -> None:
        super().__init__(module, output_names)
        types = (x.dtype for x in module.call.tensors.values())
        narrow = (each for each in types if each in (torch.float16, torch.bfloat16))
        self._narrow = next(map(numpy_dtype, narrow), None)

    def run_wide(self, inputs: Values, visitor: Visitor) -> Values:
        return super().run_wide(inputs, kernel_rounding.allowed(visitor, self._narrow))


class _Counting(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, most: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.cost, self._most = Cost(), most

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not getattr(func, "is_view", False):
            self.cost.operators += 1
            self.cost.elements += sum(y.numel() for y in tensors_in(result))
        require(self.cost.work <= self._most, "it is too large")
        return result
