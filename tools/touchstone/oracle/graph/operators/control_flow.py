"""Operators that run a subgraph. They pass typed values, since the subgraph decides the types."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators.family import Family
from touchstone.oracle.graph.protos import Type, Typed

OPERATORS = Family()

# Drawn inputs can keep a loop's condition true for ever, and nothing else would stop the oracle.
MAX_TURNS = 100_000


@dataclasses.dataclass(frozen=True)
class Body:
    """A subgraph that is ready to run in its node's scope."""

    proto: onnx.GraphProto
    run: Callable[[Sequence[Typed]], list[Typed]]


@OPERATORS.define("If", Rounding.PASSIVE)
def if_(condition: Typed, *, then_branch: Body, else_branch: Body) -> list[Typed]:
    return (then_branch if condition.value.item() else else_branch).run([])


@OPERATORS.define("Loop", Rounding.PASSIVE)
def loop(limit: Typed, condition: Typed, *initial: Typed, body: Body) -> list[Typed]:
    has_condition = condition.value is not None
    require(
        has_condition or limit.value is not None, "a loop without limit or condition never ends"
    )
    condition = condition if has_condition else Typed.of(np.array(True))
    state = results = list(initial)
    rows: list[list[Typed]] = []
    while limit.value is None or len(rows) < limit.value.item():
        if not condition.value.item():
            # The spec's table says to go on, its sample code says to stop, and runtimes stop.
            require(has_condition, "the body ends a loop that has no condition input")
            break
        require(len(rows) < MAX_TURNS, f"it has not ended after {MAX_TURNS} turns")
        condition, *results = body.run([Typed.of(np.array(len(rows), np.int64)), condition, *state])
        # A body may return a plain value for an optional. The next iteration takes it as optional.
        state = [Typed(new.value, old.type) for old, new in zip(initial, results, strict=False)]
        rows.append(results[len(state) :])
    declared = body.proto.output[1 + len(state) :]
    return results[: len(state)] + [
        _stack([row[i] for row in rows], info) for i, info in enumerate(declared)
    ]


@OPERATORS.define("Scan", Rounding.PASSIVE, since=9)
def scan(
    *inputs: Typed,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Typed]:
    state = list(inputs[:-num_scan_inputs])
    scanned = []
    for i, (tensor, type_) in enumerate(inputs[-num_scan_inputs:]):
        slices = np.moveaxis(tensor, _nth(scan_input_axes, i), 0)
        slices = slices[::-1] if _nth(scan_input_directions, i) else slices
        scanned.append([Typed(np.asarray(item, tensor.dtype), type_) for item in slices])
    rows = []
    for items in zip(*scanned, strict=True):
        results = body.run([*state, *items])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    outputs = []
    for i, info in enumerate(body.proto.output[len(state) :]):
        column = [row[i] for row in rows]
        tensor, type_ = _stack(column[::-1] if _nth(scan_output_directions, i) else column, info)
        outputs.append(Typed(np.moveaxis(tensor, 0, _nth(scan_output_axes, i)), type_))
    return state + outputs


@OPERATORS.define("Scan", Rounding.PASSIVE, since=8)
def scan_batches(
    lengths: Typed, *inputs: Typed, body: Body, num_scan_inputs: int, directions: Sequence[int] = ()
) -> list[Typed]:
    batch, steps = inputs[-1].value.shape[:2]
    require(
        lengths.value is None or (lengths.value == steps).all(),
        "with short sequence_lens, the padding of the outputs is undefined",
    )
    rows = [
        scan(
            *(Typed(tensor[i, ...], type_) for tensor, type_ in inputs),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        for i in range(batch)
    ]
    require(rows, "the batch is empty")
    return [_stack([row[i] for row in rows], info) for i, info in enumerate(body.proto.output)]


@OPERATORS.define("SequenceMap", Rounding.PASSIVE)
def sequence_map(*inputs: Typed, body: Body) -> list[Typed]:
    count = len(inputs[0].value)
    columns = [
        [Typed(item, type_ and Type(type_.dtype)) for item in value]
        if isinstance(value, list)
        else [Typed(value, type_)] * count
        for value, type_ in inputs
    ]
    rows = [body.run(items) for items in zip(*columns, strict=True)]
    outputs = []
    for i, info in enumerate(body.proto.output):
        type_ = (rows[0][i].type if rows else None) or Type.from_proto(info.type)
        outputs.append(Typed([row[i].value for row in rows], type_.inside("sequence_type")))
    return outputs


def _nth(values: Sequence[int], index: int) -> int:
    return values[index] if values else 0


def _stack(items: Sequence[Typed], declared: onnx.ValueInfoProto) -> Typed:
    if items:
        return Typed(np.stack([item.value for item in items]), items[0].type)
    tensor_type = declared.type.tensor_type
    require(
        tensor_type.HasField("shape")
        and all(dim.HasField("dim_value") for dim in tensor_type.shape.dim),
        f"the body never runs, and does not declare the shape of {declared.name!r}",
    )
    shape = [0, *(dim.dim_value for dim in tensor_type.shape.dim)]
    empty: Tensor = np.empty(shape, Type.from_proto(declared.type).dtype)
    return Typed.of(empty)
