"""Runs a user's kernel: in this process, or as a child that speaks the protocol.

A request's model is a file that holds a `Call`. Its option `setup` is Python that defines `kernel`.
"""

import contextlib
import dataclasses
import functools
import inspect
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from touchstone.cases import torch_calls
from touchstone.cases.torch_calls import STATE, Call, Callee, Made
from touchstone.numerics.values import Values
from touchstone.runtimes import child, programs

# The output that holds, as JSON, all of a reply but its tensors.
REST = ""
# Past its limit, `torch.compile` would run the reference's own code, and pass.
_RECOMPILES = 10_000


@dataclasses.dataclass(frozen=True)
class Traits:
    """What the harness must know of a kernel.

    Attributes:
        places: See `Callee`, as for `kept`.
        takes_weights: Whether all its weights are the reference's, so that they can be varied.
        compiler: The backend of `torch.compile`, if that made the kernel.
    """

    places: Mapping[str, str]
    kept: tuple[str, ...]
    takes_weights: bool
    compiler: str


class Kernel:
    """A kernel, whose weights are matched with those of the `given` call."""

    def __init__(self, function: Callable[..., Any], reference: object, given: Call) -> None:
        own = torch_calls.module_of(function)
        module = torch_calls.module_of(reference) if own is None else own
        state = {n: x for n, x in given.tensors.items() if n.startswith(STATE)}
        places, kept = _counterparts(state, torch_calls.state_of(module))
        self._callee = Callee(function, module, places, kept)
        is_all = own is not None and not kept and len(places) == len(state) == _count_tensors(own)
        compiler = getattr(compiler_behind(function), "compiler_name", "")
        self.traits = Traits(places, kept, is_all, compiler)

    def observe(self, call: Call, stage: str = "") -> Made:
        """`stage` is a backend for `torch.compile` to use in place of its own."""
        # A compiler would take another path in deterministic mode.
        filling = contextlib.nullcontext if self.traits.compiler else _new_memory_filled
        with _compiling(stage), filling():
            return self._callee.observe(call)


def compiler_behind(function: Any) -> Any:
    """The backend with which `torch.compile` made `function`, in torch's wrapper; or None."""
    inner = getattr(function, "_compiled_call_impl", None) or function
    if not hasattr(inner, "_torchdynamo_orig_callable"):
        return None
    from torch._dynamo import eval_frame

    held = inspect.getclosurevars(inner).nonlocals if inspect.isfunction(inner) else vars(inner)
    contexts = (x for x in held.values() if isinstance(x, eval_frame.OptimizeContext))
    callback: Any = next((each.callback for each in contexts), None)
    return callback and eval_frame.innermost_backend(callback)


def _counterparts(
    theirs: torch_calls.Tensors, ours: torch_calls.Tensors
) -> tuple[dict[str, str], tuple[str, ...]]:
    """The kernel's tensor for each of the reference's: of the same name, or else of equal values.

    One of the same name and other values keeps those, since they may be what is wrong.
    """

    def is_equal(x: torch.Tensor, y: torch.Tensor) -> bool:
        return x.dtype == y.dtype and torch.equal(x, y.detach().cpu())

    named = {name: name.removeprefix(STATE) for name in theirs}
    places = {n: p for n, p in named.items() if p in ours and ours[p].shape == theirs[n].shape}
    for name, x in theirs.items():
        free = (p for p, y in ours.items() if p not in places.values() and is_equal(x, y))
        if name not in places and (place := next(free, None)):
            places[name] = place
    return places, tuple(n for n, place in places.items() if not is_equal(theirs[n], ours[place]))


def _count_tensors(module: torch.nn.Module) -> int:
    """With plain attributes, which may have been worked out from the weights."""
    plain = (value for part in module.modules() for value in vars(part).values())
    return len(torch_calls.state_of(module)) + sum(map(torch.is_tensor, plain))


@contextlib.contextmanager
def _new_memory_filled() -> Iterator[None]:
    """`torch.empty` gives NaN, so that an element which the kernel leaves out cannot pass."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(before or "warn")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deterministic")
            yield
    finally:
        torch.set_deterministic_debug_mode(before)


@contextlib.contextmanager
def _compiling(stage: str) -> Iterator[None]:
    if "torch._dynamo" not in sys.modules:  # It takes a second to import.
        yield
        return
    limits = dict.fromkeys(["recompile_limit", "accumulated_recompile_limit"], _RECOMPILES)
    with torch._dynamo.config.patch(limits), torch.compiler.set_stance(force_backend=stage or None):
        yield


@functools.cache
def _loaded(setup: str) -> dict[str, Any]:
    names = {"load": torch_calls.load, "run_file": torch_calls.run_file}
    exec(setup, names)
    return names


def _run(request: child.Request) -> list[Values]:
    """Gives the kernel's traits, or makes the call if the request has its `stage`."""
    names = _loaded(request.options["setup"])  # In the fork, since a kernel may open a device.
    if "prepared" not in names:
        names["prepared"] = Kernel(
            names["kernel"], names.get("reference"), _read(request.options["given"])
        )
    kernel: Kernel = names["prepared"]
    if "stage" not in request.options:
        return [{REST: np.array(json.dumps(vars(kernel.traits)))}]
    made = kernel.observe(_read(str(request.model)), request.options["stage"])
    results: Values = {name: programs.fetch(y) for name, y in made.results.items()}
    return [results | {REST: np.array(json.dumps(made.effects))}]


def _read(path: str) -> Call:
    return Call(**torch.load(path, weights_only=False))  # The harness has just written it.


if __name__ == "__main__":
    child.serve(lambda: child.Engine(_run, {"torch": torch.__version__}))
