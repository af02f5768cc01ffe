"""Finds the kernel for a version of an operator. What has not been audited is refused."""

import functools
from typing import Any

import onnx

from touchstone.oracle.graph import control_flow
from touchstone.oracle.graph.errors import RandomModel, Undefined, require
from touchstone.oracle.graph.operators import (
    activations,
    arithmetic,
    attention,
    casts,
    containers,
    generators,
    indexing,
    normalization,
    quantization,
    recurrent,
    reductions,
    reference,
    resize,
    sampling,
    shapes,
    strings,
    windows,
)
from touchstone.oracle.graph.operators.family import Kernel

# Before raising the newest, read what it changes in each operator.
OLDEST_OPSET, NEWEST_OPSET = 7, 29

FAMILIES = (
    activations.OPERATORS,
    arithmetic.OPERATORS,
    attention.OPERATORS,
    casts.OPERATORS,
    containers.OPERATORS,
    control_flow.OPERATORS,
    generators.OPERATORS,
    indexing.OPERATORS,
    normalization.OPERATORS,
    quantization.OPERATORS,
    recurrent.OPERATORS,
    reductions.OPERATORS,
    reference.OPERATORS,
    resize.OPERATORS,
    sampling.OPERATORS,
    shapes.OPERATORS,
    strings.OPERATORS,
    windows.OPERATORS,
)
KERNELS = {name: versions for family in FAMILIES for name, versions in family.kernels.items()}

RANDOM = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)
UNANSWERED = {
    "DequantizePacked": "its block formats have not been audited",
    "ImageDecoder": "decoders may differ in their pixels",
    "MaxRoiPool": "the spec does not say how to round a region to pixels",
}


def find(domain: str, name: str, opset: int) -> tuple[onnx.defs.OpSchema, Kernel]:
    require(not domain, f"the oracle knows only the default domain's operators, not {domain}'s")
    require(opset <= NEWEST_OPSET, f"opsets after {NEWEST_OPSET} have not been audited")
    require(opset and onnx.defs.has(name, opset), "that opset has no such operator")
    if name in RANDOM:
        raise RandomModel("it draws random numbers")
    require(name in KERNELS, UNANSWERED.get(name, "the operator has not been audited"))
    schema = onnx.defs.get_schema(name, opset)
    version = schema.since_version
    require(not schema.deprecated, f"version {version} of the operator is withdrawn")
    require(
        opset >= OLDEST_OPSET or version == onnx.defs.get_schema(name, OLDEST_OPSET).since_version,
        f"version {version} ended before opset {OLDEST_OPSET}, and has not been audited",
    )
    kernel = KERNELS[name][max(since for since in KERNELS[name] if since <= version)]
    return schema, _checked_by_numpy(kernel)


@functools.cache
def _checked_by_numpy(kernel: Kernel) -> Kernel:
    """Kernels leave it to numpy to find shapes that do not fit, and indices out of range."""

    @functools.wraps(kernel)
    def checked(*inputs: Any, **attributes: Any) -> Any:
        try:
            return kernel(*inputs, **attributes)
        except (IndexError, ValueError, TypeError) as error:
            cause = error.__cause__ or error  # The reference wraps some in a TypeError.
            # The reference also fails on some empty tensors that are valid.
            empty = any(getattr(x, "size", None) == 0 for x in inputs)
            if empty or not isinstance(cause, IndexError | ValueError):
                raise
            raise Undefined(f"{type(cause).__name__}: {cause}") from error

    return checked
