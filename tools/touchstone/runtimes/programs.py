"""What the runtimes of `.pt2` programs share. Inputs and outputs are bound in the model's order."""

import io
from collections.abc import Callable, Iterable

import numpy as np
import torch

from touchstone.cases.values import Tensor, Value, Values, describe
from touchstone.runtimes import protocol
from touchstone.runtimes.child import Request


def run(
    request: Request,
    call: Callable[..., Iterable[torch.Tensor]],
    state: Iterable[torch.Tensor] = (),
) -> list[Values]:
    """Calls the program on each input set. Each starts from the `state` that was saved."""
    saved = [(tensor, tensor.clone()) for tensor in state]
    output_sets: list[Values] = []
    for inputs in request.input_sets:
        with torch.no_grad():
            arrays = map(_fetch, call(*map(_feed, inputs.values())))
            output_sets.append(dict(zip(request.output_names, arrays, strict=True)))
            for tensor, before in saved:
                tensor.copy_(before)
    return output_sets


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
    """Not the oracle's conversion, which needs ml_dtypes: a user's own Python may lack that."""
    name = protocol.name_of(value.dtype) if isinstance(value, np.ndarray) else ""
    if not isinstance(value, np.ndarray) or not hasattr(torch, name):
        raise TypeError(f"torch has no tensor for {describe(value)}")
    if protocol.is_numpy(name):
        return torch.from_numpy(value)
    return torch.from_numpy(value.view(f"i{value.itemsize}")).view(getattr(torch, name))


def _fetch(result: torch.Tensor | float) -> Tensor:
    tensor = torch.as_tensor(result).detach().resolve_conj().resolve_neg().contiguous()
    name = str(tensor.dtype).removeprefix("torch.")
    if protocol.is_numpy(name):
        return tensor.numpy().copy()
    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.array(bits.numpy().view(protocol.dtype_named(name)))
