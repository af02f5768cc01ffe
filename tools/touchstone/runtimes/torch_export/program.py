"""Runs a `.pt2` program, whose inputs and outputs are bound in the model's order."""

import io

import numpy as np
import torch

from touchstone.cases import torch_files
from touchstone.cases.torch_programs import FlatProgram
from touchstone.cases.values import Tensor, Value, Values, describe
from touchstone.runtimes import protocol
from touchstone.runtimes.child import Request


def run(request: Request) -> list[Values]:
    module = FlatProgram(torch_files.load(request.model))
    output_sets: list[Values] = []
    for inputs in request.input_sets:
        before = {name: buffer.clone() for name, buffer in module.named_buffers()}
        with torch.no_grad():
            results = module(*map(_feed, inputs.values()))
        arrays = map(_fetch, results)
        output_sets.append(dict(zip(request.output_names, arrays, strict=True)))
        for name, buffer in module.named_buffers():  # Each set starts from the saved state.
            buffer.copy_(before[name])
    return output_sets


def warm_up() -> None:
    """Loading a first program imports much of torch. Do that once, and not in every fork."""
    saved = io.BytesIO()
    example, dynamic = (torch.zeros(2),), ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(torch.nn.ReLU(), example, dynamic_shapes=dynamic), saved)
    saved.seek(0)
    FlatProgram(torch.export.load(saved))(*example)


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
