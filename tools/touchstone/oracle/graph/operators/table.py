"""Finds the record for a version of an operator. What has not been audited is refused."""

import functools
import importlib
import itertools
import pkgutil
import types

import onnx

from touchstone.numerics.refusals import RandomModel, require
from touchstone.oracle.graph import operators
from touchstone.oracle.graph.operators.family import Family, Operator

# Before raising the newest, read what it changes in each operator.
OLDEST_OPSET, NEWEST_OPSET = 7, 29


def families_in(package: types.ModuleType) -> list[Family]:
    """The `OPERATORS` of every module in a package, and in the packages inside it."""
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    modules = (importlib.import_module(m.name) for m in found if not m.name.endswith("_test"))
    return [module.OPERATORS for module in modules if hasattr(module, "OPERATORS")]


FAMILIES = families_in(operators)
_VERSIONS: dict[tuple[str, str], dict[int, Operator]] = {}
# Operators that a vendor has put in the default domain. Each serves the opsets in which ONNX has no
# operator of that name.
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
    """Outside the default domain no opset is audited whole, so a record serves one version."""
    known = records(domain, name)
    require(known, "the operator has not been audited")
    is_in_onnx = onnx.defs.has(name, opset, domain)
    schema = onnx.defs.get_schema(name, opset, domain) if is_in_onnx else None
    version = schema.since_version if schema else opset
    require(version in known, f"version {version} of the operator has not been audited")
    return schema, known[version]
