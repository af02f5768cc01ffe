"""The bodies of the operators that ONNX defines as functions."""

from collections.abc import Mapping

import onnx
import onnx.parser

from touchstone.popart.graph import Type
from touchstone.popart.nodes import attributes


def standard(
    node: onnx.NodeProto, opset: int, types: Mapping[str, Type]
) -> onnx.FunctionProto | None:
    """How ONNX defines `node` in terms of other operators, if it does."""
    if node.op_type == "LayerNormalization":
        return _layer_normalization(node, types)
    schema = onnx.defs.get_schema(node.op_type, opset)
    fixed = schema.function_opset_versions  # type: ignore[attr-defined]
    varying = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if version := max((v for v in varying if v <= opset), default=0):
        given = [types[name].proto() if name else onnx.TypeProto() for name in node.input]
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.SerializeToString(), [each.SerializeToString() for each in given]
        )
    elif version := max((v for v in fixed if v <= opset), default=0):
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        return None
    function = onnx.FunctionProto.FromString(body)
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.name)
    return function if function.node else None


def _layer_normalization(node: onnx.NodeProto, types: Mapping[str, Type]) -> onnx.FunctionProto:
    """ONNX's own body takes the variance as a difference of squares, which cancels badly."""
    given, x = attributes(node), types[node.input[0]]
    axes = list(range(len(x.shape)))[given.get("axis", -1) :]
    stash = given.get("stash_type", onnx.TensorProto.FLOAT)
    has_bias = len(node.input) > 2 and node.input[2]
    return onnx.parser.parse_function(f"""
        <domain: "touchstone", opset_import: ["" : 11]>
        LayerNormalization (X, Scale, B) => (Y, Mean, InvStdDev) {{
            stashed = Cast <to = {stash}> (X)
            Mean = ReduceMean <axes = {axes}> (stashed)
            centered = Sub (stashed, Mean)
            squares = Mul (centered, centered)
            variance = ReduceMean <axes = {axes}> (squares)
            given_epsilon = Constant <value = float {{{given.get("epsilon", 1e-5)!r}}}> ()
            epsilon = Cast <to = {stash}> (given_epsilon)
            padded = Add (variance, epsilon)
            deviation = Sqrt (padded)
            InvStdDev = Reciprocal (deviation)
            quotient = Div (centered, deviation)
            normalized = Cast <to = {x.element}> (quotient)
            scaled = Mul (normalized, Scale)
            Y = {"Add (scaled, B)" if has_bias else "Identity (scaled)"}
        }}
    """)
