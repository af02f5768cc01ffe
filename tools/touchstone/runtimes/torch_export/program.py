"""Runs a `.pt2` program, whose inputs and outputs are bound in the model's order."""

import io

import torch

from touchstone.cases import torch_tensors
from touchstone.cases.torch_programs import FlatProgram
from touchstone.cases.values import Values
from touchstone.runtimes.child import Request


def run(request: Request) -> list[Values]:
    module = FlatProgram(torch.export.load(request.model))
    output_sets: list[Values] = []
    for inputs in request.input_sets:
        before = {name: buffer.clone() for name, buffer in module.named_buffers()}
        with torch.no_grad():
            results = module(*map(torch_tensors.from_numpy, inputs.values()))
        arrays = map(torch_tensors.to_numpy, results)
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
