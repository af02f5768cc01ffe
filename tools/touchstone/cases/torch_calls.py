"""Calls a torch function on tensors in given layouts, and sees all that it does.

A reference and its kernel are both called by this code. It needs only torch, so a repro has a copy.
"""

import contextlib
import copy
import dataclasses
import enum
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

Tensors = dict[str, torch.Tensor]
# A tensor's strides and its offset, in elements.
Layout = tuple[tuple[int, ...], int]

OUTPUT, STATE = "output", "self."
# What else happens around a call: another one before it, in the same tensors, or another forward
# pass between its own and its backward pass.
REPEATED, INTERLEAVED = "repeated", "interleaved"
_VERSIONS = itertools.count(2**30, 64)
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.int64}


def upstream_of(output: str) -> str:
    return f"grad_{output}"


def gradient_of(name: str) -> str:
    return f"the gradient of {name}"


def after_the_call(name: str) -> str:
    return f"{name} after the call"


@dataclasses.dataclass(frozen=True)
class Call:
    """All that is needed to make one call, in any process.

    Attributes:
        positional: The arguments, by the names of their parameters, as are `keywords`. Each tensor
            in them is a stand-in with no data.
        tensors: On the CPU: the arguments' tensors, a module's state and the upstream gradients.
        differentiated: The tensors whose gradients are wanted.
        written: The tensors that the call is meant to write.
        history: `REPEATED`, `INTERLEAVED` or nothing. The other call takes the values in `other`.
    """

    positional: dict[str, Any]
    keywords: dict[str, Any]
    tensors: Tensors
    layouts: dict[str, Layout] = dataclasses.field(default_factory=dict)
    devices: dict[str, str] = dataclasses.field(default_factory=dict)
    differentiated: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    history: str = ""
    other: Tensors = dataclasses.field(default_factory=dict)

    def laid_out(self, name: str, values: torch.Tensor | None = None) -> torch.Tensor:
        """A new tensor, with NaN in its gaps, and room for a kernel that ignores its strides."""
        values = self.tensors[name] if values is None else values
        device = self.devices.get(name, "cpu")
        if name not in self.layouts:
            return values.to(device, memory_format=torch.contiguous_format, copy=True)
        strides, offset = self.layouts[name]
        span = 1 + sum((size - 1) * step for size, step in zip(values.shape, strides, strict=True))
        length, filler = max(span, values.numel()), math.nan if values.is_floating_point() else 0
        memory = torch.full((offset + length,), filler, dtype=values.dtype, device=device)
        tensor = memory.as_strided(values.shape, strides, offset)
        _fill(tensor, values)
        return tensor.data  # Autograd must not take it for a view.


@dataclasses.dataclass(frozen=True)
class Made:
    """What a call gave.

    Attributes:
        results: Its outputs, its gradients, and the tensors that it is meant to write.
        effects: What else it did that a caller could notice, each as the end of a sentence.
    """

    results: Tensors
    effects: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Callee:
    """A function, and the module whose state it uses.

    Attributes:
        places: For each tensor of a call's state, where the module keeps it.
        kept: Those for which the module's own values are used, and not the call's.
    """

    function: Callable[..., Any]
    module: torch.nn.Module | None = None
    places: Mapping[str, str] = dataclasses.field(default_factory=dict)
    kept: tuple[str, ...] = ()

    def results(self, call: Call, *, copies: bool = True) -> Tensors:
        """Unless it `copies` them, the function gets the call's own tensors."""
        with self._given(call, copies) as given:
            return self._results(call, given)[0]

    def observe(self, call: Call) -> Made:
        if self.kept:
            own = {name: state_of(self.module)[self.places[name]].data for name in self.kept}
            call = dataclasses.replace(call, tensors=call.tensors | own)
        with self._given(call) as given:
            if call.history == REPEATED:
                _refill(given, call.tensors | call.other)
                self._results(call, given)
                _refill(given, call.tensors)
            versions = {name: x._version for name, x in given.items()}
            results, outputs = self._results(call, given)
            effects = (
                *_sharing(outputs, given),
                *_writes(call, given, versions),
                *_lost(call, outputs),
            )
            return Made({name: y.detach().cpu() for name, y in results.items()}, effects)

    def _results(self, call: Call, given: Tensors) -> tuple[Tensors, Tensors]:
        """All its results, and its outputs alone."""
        outputs = self._forward(call, given)
        written = {after_the_call(name): self._now(name, given).clone() for name in call.written}
        if call.history == INTERLEAVED:
            others = {name: call.laid_out(name, x) for name, x in call.other.items()}
            for name in others.keys() & call.differentiated:
                others[name].requires_grad_()
            self._forward(call, given | others)
        return outputs | _gradients(call, outputs, given) | written, outputs

    def _forward(self, call: Call, given: Tensors) -> Tensors:
        fed: dict[int, torch.Tensor] = {}

        def feed(name: str, stand_in: torch.Tensor) -> torch.Tensor:
            if id(stand_in) not in fed:  # One tensor may be passed twice.
                x = given[name]
                is_written_leaf = x.requires_grad and name in call.written
                fed[id(stand_in)] = _Writable.apply(x) if is_written_leaf else x  # type: ignore[no-untyped-call]
            return fed[id(stand_in)]

        args, kwargs = (
            {name: map_tensors(feed, name, value) for name, value in arguments.items()}
            for arguments in (call.positional, call.keywords)
        )
        outputs: Tensors = {}
        map_tensors(outputs.setdefault, OUTPUT, self.function(*args.values(), **kwargs), True)
        return outputs

    def _now(self, name: str, given: Tensors) -> torch.Tensor:
        """A module may assign to a buffer, and not write into it."""
        is_state = name in self.places
        return (state_of(self.module)[self.places[name]] if is_state else given[name]).detach()

    @contextlib.contextmanager
    def _given(self, call: Call, copies: bool = True) -> Iterator[Tensors]:
        """The call's tensors. Until the block ends, the module's own hold those of its state."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(bool(call.differentiated)))
            given = {
                n: call.laid_out(n) if copies or n in call.layouts else x
                for n, x in call.tensors.items()
            }
            for name, place in self.places.items():
                given[name] = stack.enter_context(_holding(self.module, place, given[name]))
            for name, x in given.items():
                x.requires_grad_(name in call.differentiated)
            yield given


@contextlib.contextmanager
def _holding(module: Any, place: str, values: torch.Tensor) -> Iterator[torch.Tensor]:
    """One of a module's tensors, with other values. It stays the object that closures refer to."""
    path, _, name = place.rpartition(".")
    owner = uncompiled(module).get_submodule(path)
    held = own = getattr(owner, name)
    if own.is_inference():  # Such a tensor cannot be changed, so another stands in for it.
        held = torch.nn.Parameter(values, False) if isinstance(own, torch.nn.Parameter) else values
        setattr(owner, name, held)
    data, requires_grad, version = held.data, held.requires_grad, held._version
    try:
        held.data = values
        # A kernel may cache by a weight's version, which a step of training would change.
        torch._C._autograd._unsafe_set_version_counter((held,), (next(_VERSIONS),))
        yield held
    finally:
        held.data, held.requires_grad = data, requires_grad
        torch._C._autograd._unsafe_set_version_counter((held,), (version,))
        setattr(owner, name, own)


def state_of(module: torch.nn.Module | None) -> Tensors:
    """Its parameters and buffers."""
    if module is None:
        return {}
    return {
        **dict(uncompiled(module).named_parameters()),
        **dict(uncompiled(module).named_buffers()),
    }


def uncompiled(function: Any) -> Any:
    """What was given to `torch.compile`, if that made `function`."""
    if isinstance(function, torch.nn.Module):
        return getattr(function, "_orig_mod", function)
    return getattr(function, "_torchdynamo_orig_callable", function)


def module_of(function: Any) -> torch.nn.Module | None:
    owner = getattr(uncompiled(function), "__self__", uncompiled(function))
    return owner if isinstance(owner, torch.nn.Module) else None


def map_tensors(
    change: Callable[[str, torch.Tensor], Any], name: str, value: Any, numbers: bool = False
) -> Any:
    """`value`, or a copy with each tensor in it changed, and each number too if `numbers`."""

    def inner(part: str, item: Any) -> Any:
        return map_tensors(change, name + part, item, numbers)

    if torch.is_tensor(value) or (numbers and isinstance(value, int | float)):
        return change(name, torch.as_tensor(value))
    assign: Callable[[Any, Any, Any], None]
    if isinstance(value, torch.Size):
        return value
    if isinstance(value, list | tuple):
        items = [inner(f"[{index}]", item) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        old, form, assign = dict(value), "[{!r}]", operator.setitem
    elif callable(value) or isinstance(value, enum.Enum | types.ModuleType):
        return value
    else:
        names = getattr(value, "__dict__", getattr(value, "__slots__", ()))
        old, form, assign = {key: getattr(value, key) for key in names}, ".{}", object.__setattr__
    new = {key: inner(form.format(key), item) for key, item in old.items()}
    value = copy.copy(value) if any(new[key] is not old[key] for key in old) else value
    for key in (key for key in old if new[key] is not old[key]):
        assign(value, key, new[key])
    return value


def load(path: str, name: str, beside: types.ModuleType | None = None) -> Any:
    """What a file calls `name`. A module's class is built from `get_init_inputs`, if there is one.

    Args:
        beside: The reference's file, whose `get_init_inputs` serves its kernel too.
    """
    code = run_file(path)
    found = getattr(code, name)
    if isinstance(found, type) and issubclass(found, torch.autograd.Function):
        return found.apply
    if isinstance(found, type):
        torch.manual_seed(0)
        arguments: list[Any] = getattr(beside or code, "get_init_inputs", list)()
        torch.manual_seed(0)
        return found(*arguments)
    return found


def run_file(path: str) -> types.ModuleType:
    """Runs a Python file with seeded random numbers, unless it has run since it last changed."""
    file = Path(path).absolute()
    source, known = file.read_bytes(), sys.modules.get(file.stem)
    is_other = known is not None and getattr(known, "__file__", None) != str(file)
    name = f"{file.stem}_{file.stat().st_ino}" if is_other else file.stem
    if (known := sys.modules.get(name)) and getattr(known, "__source__", source) == source:
        return known
    code = sys.modules[name] = types.ModuleType(name)
    code.__file__, vars(code)["__source__"] = str(file), None
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    torch.manual_seed(0)
    exec(compile(source, file, "exec", dont_inherit=True), vars(code))
    vars(code)["__source__"] = source
    return code


class _Writable(torch.autograd.Function):
    """The same memory, as a tensor that is no leaf, since autograd forbids writing to a leaf."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.data

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]


def _gradients(call: Call, outputs: Tensors, given: Tensors) -> Tensors:
    pairs = [
        (y, upstream)
        for name, y in outputs.items()
        if (upstream := given.get(upstream_of(name))) is not None
        if y.requires_grad and y.shape == upstream.shape
    ]
    if not pairs:
        return {}
    ends, upstreams = zip(*pairs, strict=True)
    starts = [given[name] for name in call.differentiated]
    found = torch.autograd.grad(ends, starts, upstreams, materialize_grads=True)
    return dict(zip(map(gradient_of, call.differentiated), found, strict=True))


def _fill(tensor: torch.Tensor, values: torch.Tensor) -> None:
    once = tuple(slice(None if stride else 1) for stride in tensor.stride())
    with torch.no_grad():
        tensor[once].copy_(values[once])


def _refill(given: Tensors, values: Tensors) -> None:
    for name, tensor in given.items():
        _fill(tensor, values[name])


def _sharing(outputs: Tensors, given: Tensors) -> Iterator[str]:
    owners = {x.untyped_storage().data_ptr(): name for name, x in given.items()}
    for name, y in outputs.items():
        owner = owners.setdefault(y.untyped_storage().data_ptr(), name)
        # Outputs that are parts of one buffer do not overlap.
        is_shared = owner not in outputs or outputs[owner].data_ptr() == y.data_ptr()
        if owner != name and y.numel() and is_shared:
            yield f"returns {name} in the memory of {owner}"


def _writes(call: Call, given: Tensors, versions: Mapping[str, int]) -> Iterator[str]:
    """torch counts its own writes, even those that change nothing. Others show in the memory."""
    for name, after in given.items():
        before = call.laid_out(name)
        if name in call.written and after.shape == before.shape:
            _fill(before, after.detach())
        is_counted = name not in call.written and after._version != versions[name]
        if is_counted or not torch.equal(_memory(before), _memory(after)):
            yield f"writes {'outside' if name in call.written else 'to'} {name}"


def _lost(call: Call, outputs: Tensors) -> Iterator[str]:
    for name, y in outputs.items():
        if upstream_of(name) in call.tensors and not y.requires_grad:
            yield f"returns {name} with no backward pass"


def _memory(x: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=_BITS[x.element_size()], device=x.device).set_(x.untyped_storage())
