"""Finds the record for a version of an operator. What has not been audited is refused."""

import functools
import itertools

import onnx

from touchstone.numerics.refusals import RandomModel, require
from touchstone.oracle.graph import control_flow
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
from touchstone.oracle.graph.operators.family import Operator
from touchstone.oracle.graph.operators.fused import families as fused
from touchstone.oracle.graph.operators.ml import families as ml
from touchstone.oracle.graph.operators.quantized import families as quantized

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
    *fused.FAMILIES,
    *ml.FAMILIES,
    *quantized.FAMILIES,
)
_VERSIONS: dict[tuple[str, str], dict[int, Operator]] = {}
# A vendor's operators in the default domain. Each serves the opsets that have none of its name.
_UNOFFICIAL: dict[str, Operator] = {}
for _operator in itertools.chain(*FAMILIES):
    if _operator.types and not _operator.domain:
        _UNOFFICIAL[_operator.name] = _operator
    else:
        _VERSIONS.setdefault((_operator.domain, _operator.name), {})[_operator.since] = _operator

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


def records(domain: str, name: str) -> dict[int, Operator]:
    """An operator's records, by the first version of each."""
    return _VERSIONS.get(("" if domain == "ai.onnx" else domain, name), {})


@functools.cache  # ONNX copies a schema each time that it is asked for one.
def find(domain: str, name: str, opset: int) -> tuple[onnx.defs.OpSchema | None, Operator]:
    """The record for a node, with the schema that the onnx package has for it, if any."""
    if domain:
        return _find_in_other_domain(domain, name, opset)
    require(opset <= NEWEST_OPSET, f"opsets after {NEWEST_OPSET} have not been audited")
    if opset and name in _UNOFFICIAL and not onnx.defs.has(name, opset):
        return None, _UNOFFICIAL[name]
    require(opset and onnx.defs.has(name, opset), "that opset has no such operator")
    if name in RANDOM:
        raise RandomModel("it draws random numbers")
    known = records(domain, name)
    require(known, UNANSWERED.get(name, "the operator has not been audited"))
    schema = onnx.defs.get_schema(name, opset)
    version = schema.since_version
    require(not schema.deprecated, f"version {version} of the operator is withdrawn")
    require(
        opset >= OLDEST_OPSET or version == onnx.defs.get_schema(name, OLDEST_OPSET).since_version,
        f"version {version} ended before opset {OLDEST_OPSET}, and has not been audited",
    )
    return schema, known[max(since for since in known if since <= version)]


def is_missing(domain: str, name: str) -> bool:
    """Whether the oracle has no record for any version of an operator that is not random."""
    return not records(domain, name) and (bool(domain) or name not in {*RANDOM, *_UNOFFICIAL})


def _find_in_other_domain(
    domain: str, name: str, opset: int
) -> tuple[onnx.defs.OpSchema | None, Operator]:
    """No opset of these is audited as a whole, so a record serves only its own version."""
    known = records(domain, name)
    require(known, "the operator has not been audited")
    is_in_onnx = onnx.defs.has(name, opset, domain)
    schema = onnx.defs.get_schema(name, opset, domain) if is_in_onnx else None
    version = schema.since_version if schema else opset
    require(version in known, f"version {version} of the operator has not been audited")
    return schema, known[version]
