"""What the runtimes of `.pt2` programs share. Inputs and outputs are bound in the model's order."""

import io
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from touchstone.cases import torch_files, torch_programs, writes
from touchstone.numerics.values import Tensor, Value, Values, describe
from touchstone.runtimes import protocol
from touchstone.runtimes.child import Request
from touchstone.runtimes.errors import Unsupported


class ProgramResults(NamedTuple):
    """A program's results, and its buffers as it has left them."""

    outputs: Iterable[torch.Tensor]
    buffers: Mapping[str, torch.Tensor]


def load(request: Request) -> torch.export.ExportedProgram:
    try:
        return torch_files.load(request.model)
    except torch_files.UnknownOperator as error:
        raise Unsupported(f"{error} in the backend's process") from error


def run(request: Request, call: Callable[..., ProgramResults]) -> list[Values]:
    """Calls the program on a copy of each input set, which it may write to.

    Besides the outputs and the writes that are asked for, this gives any input that has changed.
    """
    names = [name for name in request.output_names if not writes.is_write(name)]
    output_sets: list[Values] = []
    for inputs in request.input_sets:
        fed = {name: _feed(value) for name, value in inputs.items()}
        with torch.no_grad():
            # Views, so that `fed` keeps its shapes whatever `unsqueeze_` does to the arguments.
            ran = call(*(tensor.detach() for tensor in fed.values()))
        outputs: Values = dict(zip(names, map(fetch, ran.outputs), strict=True))
        for name, tensor in fed.items():
            after, before = fetch(tensor), np.asarray(inputs[name])
            if writes.of_input(name) in request.output_names or after.tobytes() != before.tobytes():
                outputs[writes.of_input(name)] = after
        for name, tensor in ran.buffers.items():
            if writes.of_buffer(name) in request.output_names:
                outputs[writes.of_buffer(name)] = fetch(tensor)
        output_sets.append(outputs)
    return output_sets


def run_module(request: Request, module: torch.nn.Module, call: Callable[..., Any]) -> list[Values]:
    """As `run`, for a `call` that uses `module`, whose state is restored after each input set."""

    def from_the_start(*tensors: torch.Tensor) -> ProgramResults:
        with torch_programs.state_restored(module):
            # An output may be a view of a buffer, which is about to be restored.
            outputs = [torch.as_tensor(y).clone() for y in call(*tensors)]
            buffers = torch_programs.buffers(module).items()
            asked = request.output_names
            return ProgramResults(
                outputs, {n: x.clone() for n, x in buffers if writes.of_buffer(n) in asked}
            )

    return run(request, from_the_start)


def example() -> tuple[torch.export.ExportedProgram, tuple[torch.Tensor]]:
    """A program to warm up on, with its inputs. It has been saved and loaded, as a case's is."""
    # If tqdm is there, torch's hidden progress bars would start a thread, which stops forks.
    torch.hub.tqdm.monitor_interval = 0  # type: ignore[attr-defined]
    saved = io.BytesIO()
    inputs, dynamic = (torch.zeros(2),), ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(torch.nn.ReLU(), inputs, dynamic_shapes=dynamic), saved)
    saved.seek(0)
    return torch.export.load(saved), inputs


def _feed(value: Value) -> torch.Tensor:
    """A copy as a torch tensor, made without ml_dtypes, which a user's own Python may lack."""
    name = protocol.name_of(value.dtype) if isinstance(value, np.ndarray) else ""
    if not isinstance(value, np.ndarray) or not hasattr(torch, name):
        raise TypeError(f"torch has no tensor for {describe(value)}")
    if not value.size:  # numpy would give it strides of 0, on which an engine may abort.
        return torch.empty(value.shape, dtype=getattr(torch, name))
    if protocol.is_numpy(name):
        return torch.from_numpy(value.copy())
    return torch.from_numpy(value.view(f"i{value.itemsize}").copy()).view(getattr(torch, name))


def fetch(result: torch.Tensor | float) -> Tensor:
    tensor = torch.as_tensor(result).detach().resolve_conj().resolve_neg().contiguous()
    name = str(tensor.dtype).removeprefix("torch.")
    if protocol.is_numpy(name):
        return tensor.numpy().copy()
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.array(bits.numpy().view(protocol.dtype_named(name)))
