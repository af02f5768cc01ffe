"""Operators that run a subgraph."""

import itertools
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.adapters import on_bits
from touchstone.runtimes.torch.graph import Subgraph
from touchstone.runtimes.torch.ops.shapes import pad_constant
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import Value, torch_dtype


@operator("If", 1, 25)
def if_else(
    condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph
) -> tuple[Value, ...]:
    return tuple(then_branch() if condition else else_branch())


@on_bits
def _stack(items: list[Tensor], axis: int, declared: onnx.ValueInfoProto) -> Tensor:
    """Stacks the iterations' results. If there are none, the body's declaration gives the type."""
    if items:
        return torch.stack(items, axis)
    tensor_type = declared.type.tensor_type
    if not tensor_type.elem_type:
        raise Unsupported(f"no iteration ran, and the body declares no type for {declared.name}")
    shape = [0, *(dim.dim_value for dim in tensor_type.shape.dim)]
    return torch.empty(shape, dtype=torch_dtype(tensor_type.elem_type)).movedim(0, axis)


@on_bits
def _unstack(x: Tensor, axis: int, reverse: int = 0) -> list[Tensor]:
    items = list(x.unbind(axis))
    return items[::-1] if reverse else items


@operator("Loop", 1, 25, any_type=True)
def loop(
    trip_count: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Value,
    body: Subgraph,
) -> tuple[Value, ...]:
    if trip_count is None and condition is None:
        raise Unsupported("with neither a trip count nor a condition, the loop never ends")
    state: Sequence[Value] = initial
    declared = body.graph.outputs[1 + len(state) :]
    keep_going = torch.tensor(True) if condition is None else condition
    steps = []
    for i in itertools.count() if trip_count is None else range(int(trip_count)):
        if condition is not None and not keep_going:  # Without one, the body's is ignored too.
            break
        keep_going, *results = body(torch.tensor(i), keep_going, *state)
        state = results[: len(state)]
        steps.append(results[len(state) :])
    scans = (_stack([step[i] for step in steps], 0, info) for i, info in enumerate(declared))
    return (*state, *scans)


@operator("Scan", 9, 25, any_type=True)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> tuple[Tensor, ...]:
    state: Sequence[Tensor] = inputs[:-num_scan_inputs]
    axes = scan_input_axes or [0] * num_scan_inputs
    directions = scan_input_directions or [0] * num_scan_inputs
    sequences = map(_unstack, inputs[-num_scan_inputs:], axes, directions)
    steps = []
    for elements in zip(*sequences, strict=True):
        results = body(*state, *elements)
        state = results[: len(state)]
        steps.append(results[len(state) :])

    scans = []
    for i, info in enumerate(body.graph.outputs[len(state) :]):
        items = [step[i] for step in steps]
        if scan_output_directions and scan_output_directions[i]:
            items.reverse()
        scans.append(_stack(items, scan_output_axes[i] if scan_output_axes else 0, info))
    return (*state, *scans)


@operator("Scan", 8, 8)
def scan_8(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> tuple[Tensor, ...]:
    """This version scans each entry of a batch, and pads the results to the longest."""
    states = len(inputs) - num_scan_inputs
    batch, longest = inputs[-1].shape[:2]
    entries = []
    for i in range(batch):
        length = longest if lengths is None else int(lengths[i])
        results = scan(
            *(x[i] for x in inputs[:states]),
            *(x[i, :length] for x in inputs[states:]),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = [
            pad_constant(y, [0] * y.ndim, [longest - length] + [0] * (y.ndim - 1))
            for y in results[states:]
        ]
        entries.append([*results[:states], *padded])
    return tuple(torch.stack(column) for column in zip(*entries, strict=True))


@operator("SequenceMap", 17, 17, any_type=True)
def sequence_map(first: list[Value], *others: Value, body: Subgraph) -> tuple[list[Any], ...]:
    columns = [x if isinstance(x, list) else [x] * len(first) for x in others]
    rows = [body(*items) for items in zip(first, *columns, strict=True)]
    return tuple([row[i] for row in rows] for i in range(len(body.graph.outputs)))
