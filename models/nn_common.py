"""What the torch.nn suites share."""

import functools
from collections.abc import Callable
from typing import Any

from touchstone.authoring import Draw, Normal, Suite, fails_to_export
from touchstone.cases.verdict import Gap

BATCH = "batch"


def adder(suite: Suite, batches: list[int] | None, **defaults: Any) -> Callable[..., None]:
    """`suite.torch`, with an export at opset 11 for PopART and an input set per batch size."""
    dims = {BATCH: batches} if batches else {}
    return functools.partial(suite.torch, torchscript_opset=11, dims=dims, **defaults)


def normal(*shape: int | str, std: float = 1) -> dict[str, Draw]:
    """The inputs of a layer that has one."""
    return {"x": Normal(std=std, shape=shape)}


def not_at_opset_11(operator: str) -> dict[str, Gap]:
    reason = f"The TorchScript exporter cannot write {operator} at opset 11."
    message = (
        rf"(Exporting the operator '|Unsupported: ONNX export of operator )(aten::)?{operator}\b"
    )
    return {"torchscript": fails_to_export(message, reason)}


def not_in_dynamo(operator: str, variant: str = "dynamo") -> dict[str, Gap]:
    reason = f"The dynamo exporter has no translation for {operator}."
    return {variant: fails_to_export(rf"No ONNX function found for .*?{operator}\b", reason)}
