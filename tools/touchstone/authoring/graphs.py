"""Makes ONNX models from the forms that sources write them in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.io import protos

Graph = onnx.GraphProto | onnx.ModelProto | str
GraphSource = Graph | Callable[[], Graph]
Opset = int | Mapping[str, int]

# Before this version, every initializer had to be an input as well.
_OLDEST_IR_VERSION = 4


def single_node(
    op_type: str,
    inputs: Mapping[str, Any],
    outputs: Sequence[str] | Mapping[str, Any] = ("y",),
    *,
    constants: Sequence[str] = (),
    domain: str = "",
    **attributes: Any,
) -> onnx.GraphProto:
    """A graph of one node, whose output types ONNX infers unless they are given.

    Args:
        op_type: The operator.
        inputs: In the operator's order: an array, a Draw with a shape, or None to leave an
            optional input out. Give the same mapping to `Suite.onnx`.
        outputs: Their names, or "" to leave one out. ONNX infers no types for a vendor's operator,
            so for one of those, give a mapping as for `inputs`.
        constants: The inputs to store in the model as initializers.
        domain: The operator's domain.
        **attributes: The node's attributes.
    """
    names = _names(inputs)
    if isinstance(outputs, Mapping):
        results = [_declare(name, like) for name, like in outputs.items() if like is not None]
        outputs = _names(outputs)
    else:
        results = [onnx.ValueInfoProto(name=name) for name in outputs if name]
    return helper.make_graph(
        [helper.make_node(op_type, names, outputs, op_type, domain=domain, **attributes)],
        op_type,
        [_declare(name, inputs[name]) for name in names if name and name not in constants],
        results,
        [numpy_helper.from_array(np.asarray(inputs[name]), name) for name in constants],
    )


def to_model(source: GraphSource, opset: Opset | None) -> onnx.ModelProto:
    graph = source() if callable(source) else source
    if isinstance(graph, str):
        is_model = graph.lstrip().startswith("<")
        graph = onnx.parser.parse_model(graph) if is_model else onnx.parser.parse_graph(graph)
    if isinstance(graph, onnx.ModelProto):
        if opset is not None:
            raise InputError("a whole model states its own opset; leave out `opset`")
        return graph
    if not isinstance(graph, onnx.GraphProto):
        raise InputError(f"expected a GraphProto, a ModelProto or ONNX text, not {type(graph)}")
    if opset is None:  # onnx's default is its newest, which backends do not accept yet.
        raise InputError("say which opset the graph is written in, such as `opset=20`")
    versions = {"": opset} if isinstance(opset, int) else opset
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    ir_version = max(_OLDEST_IR_VERSION, helper.find_min_ir_version_for(imports, True))
    model = helper.make_model(graph, opset_imports=imports, ir_version=ir_version)
    _infer_output_types(model)
    return model


def _names(values: Mapping[str, Any]) -> list[str]:
    return ["" if value is None else name for name, value in values.items()]


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if not isinstance(value, Draw):
        value = protos.normalize(np.asarray(value))
    dtype = np.dtype(np.float32 if value.dtype is None else value.dtype)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), value.shape)


def _infer_output_types(model: onnx.ModelProto) -> None:
    if all(output.HasField("type") for output in model.graph.output):
        return
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    for output, found in zip(model.graph.output, inferred.graph.output, strict=True):
        if not output.HasField("type"):
            if not found.type.WhichOneof("value"):
                raise InputError(
                    f"ONNX cannot infer the type of output {output.name!r}; declare it"
                )
            output.type.CopyFrom(found.type)
