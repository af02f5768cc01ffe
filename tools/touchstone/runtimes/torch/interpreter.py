"""Executes an ONNX model node by node on torch's kernels."""

import functools
import importlib
import itertools
import pkgutil
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import AttributeProto, defs, helper

from touchstone.numerics.values import Values
from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch import ops, protos, registry, tensors
from touchstone.runtimes.torch.graph import BoundNode, CompiledGraph, Scope, Subgraph
from touchstone.runtimes.torch.tensors import Emulated, Value

Opsets = Mapping[str, int]

# Importing a module of `ops` registers its operators.
for _module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
    if not _module.name.endswith("_test"):
        importlib.import_module(_module.name)


class Interpreter:
    """A model, ready to run. Both building and running it may raise `Unsupported`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._seeds = itertools.count()
        self._graph = self._compile(model.graph, protos.opsets_of(model.opset_import))

    def run(self, inputs: Values) -> Values:
        graph = self._graph
        if unknown := inputs.keys() - graph.inputs:
            raise ValueError(f"the model has no input named {', '.join(sorted(unknown))}")
        if missing := set(graph.inputs) - inputs.keys() - graph.constants.keys():
            raise ValueError(f"no value is given for input {', '.join(sorted(missing))}")
        results = graph.run({name: tensors.from_numpy(x) for name, x in inputs.items()}, {})
        return {
            info.name: tensors.to_numpy(result)
            for info, result in zip(graph.outputs, results, strict=True)
        }

    def _compile(self, graph: onnx.GraphProto, opsets: Opsets) -> CompiledGraph:
        return CompiledGraph(graph, lambda node: self._bind(node, opsets))

    def _bind(self, node: onnx.NodeProto, opsets: Opsets) -> BoundNode:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._bind_function(function, node, attributes, opsets)

        if kernel := _vendors_kernel(node, opsets):
            return self._bind_kernel(kernel, node, attributes, opsets)
        schema = _schema(node, opsets)
        if unknown := attributes.keys() - schema.attributes.keys():
            raise Unsupported(f"version {schema.since_version} has no attribute {min(unknown)}")
        for name, declared in schema.attributes.items():
            if declared.default_value.type != AttributeProto.UNDEFINED:
                attributes.setdefault(name, declared.default_value)

        kernels = registry.kernels(schema.domain, schema.name)
        for kernel in kernels:
            if schema.since_version in kernel.versions:
                return self._bind_kernel(kernel, node, attributes, opsets)
        if not kernels and (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
            return self._bind_schema_body(schema, node, attributes, opsets)
        raise Unsupported(f"version {schema.since_version} is not implemented")

    def _bind_kernel(
        self,
        kernel: registry.Kernel,
        node: onnx.NodeProto,
        attributes: Mapping[str, AttributeProto],
        opsets: Opsets,
    ) -> BoundNode:
        keywords: dict[str, Any] = {
            name: protos.decode(helper.get_attribute_value(attribute))
            for name, attribute in attributes.items()
        }
        if "output_count" in kernel.parameters:
            keywords["output_count"] = len(node.output)
        if "generator" in kernel.parameters:
            # ONNX's seeds may be floats, and torch reads only 32 bits of an integer.
            seed = zlib.crc32(str(keywords.pop("seed", f"node {next(self._seeds)}")).encode())
            keywords["generator"] = torch.Generator().manual_seed(seed)
        kernel.check(keywords)
        graphs = {
            name: self._compile(keywords.pop(name), opsets)
            for name, attribute in attributes.items()
            if attribute.type == AttributeProto.GRAPH
        }

        def call(inputs: list[Value], scope: Scope) -> Sequence[Value]:
            for x in inputs:
                if isinstance(x, Emulated) and not kernel.any_type:
                    raise Unsupported(f"type {tensors.type_name(x.elem_type)} is not implemented")
            subgraphs = {name: Subgraph(graph, scope) for name, graph in graphs.items()}
            result = kernel.function(*inputs, **keywords, **subgraphs)
            return result if isinstance(result, tuple) else (result,)

        return call

    def _bind_function(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        attributes: Mapping[str, AttributeProto],
        opsets: Opsets,
    ) -> BoundNode:
        body = protos.instantiate(function, attributes)
        # A schema's body need not compute an output that the node leaves out.
        for info, name in itertools.zip_longest(body.output, node.output[: len(body.output)]):
            if not name:
                info.name = ""
        graph = self._compile(body, {**opsets, **protos.opsets_of(function.opset_import)})
        return lambda inputs, scope: graph.run(
            dict(itertools.zip_longest(graph.inputs, inputs)), scope
        )

    def _bind_schema_body(
        self,
        schema: Any,  # onnx's stubs leave out the methods that give an OpSchema's body.
        node: onnx.NodeProto,
        attributes: Mapping[str, AttributeProto],
        opsets: Opsets,
    ) -> BoundNode:
        """Binds an operator that ONNX defines by others, in a body that may depend on its types."""

        @functools.cache
        def expand(*types: bytes) -> BoundNode:
            if schema.has_function:
                body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
            else:
                body = schema.get_context_dependent_function_with_opset_version(
                    min(schema.context_dependent_function_opset_versions),
                    node.SerializeToString(),
                    list(types),
                )
            if not body:
                raise Unsupported(f"ONNX gives no body for these types with {_settings(node)}")
            return self._bind_function(
                onnx.FunctionProto.FromString(body), node, attributes, opsets
            )

        def call(inputs: list[Value], scope: Scope) -> Sequence[Value]:
            body = expand(*(protos.type_of(x).SerializeToString() for x in inputs))
            try:
                return body(inputs, scope)
            except RuntimeError as error:
                # Bodies reshape to sizes of 0 and -1, which mean something else if there are none.
                if any(isinstance(x, torch.Tensor) and not x.numel() for x in inputs):
                    raise Unsupported(f"ONNX's body fails on an empty tensor: {error}") from error
                raise

        return call


def _vendors_kernel(node: onnx.NodeProto, opsets: Opsets) -> registry.Kernel | None:
    """The kernel for an operator that has no ONNX schema. The kernel itself holds the defaults."""
    domain = protos.domain_of(node.domain)
    if domain not in opsets or defs.has(node.op_type, opsets[domain], domain):
        return None
    kernels = registry.kernels(domain, node.op_type)
    return next((each for each in kernels if opsets[domain] in each.versions), None)


def _schema(node: onnx.NodeProto, opsets: Opsets) -> defs.OpSchema:
    domain = protos.domain_of(node.domain)
    if domain not in opsets:
        raise ValueError(f"the model imports no opset for domain {domain!r}")
    opset = opsets[domain]
    if domain == "" and opset > defs.onnx_opset_version():
        raise Unsupported(f"opset {opset} is newer than {defs.onnx_opset_version()}")
    if not defs.has(node.op_type, opset, domain):
        raise Unsupported(f"no such operator is known in opset {opset} of {domain or 'ai.onnx'}")
    return defs.get_schema(node.op_type, opset, domain)


def _settings(node: onnx.NodeProto) -> str:
    return ", ".join(str(helper.printable_attribute(a)) for a in node.attribute) or "no attributes"
