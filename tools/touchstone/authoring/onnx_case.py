"""A case whose model is an ONNX graph or an `.onnx` file, and the forms that a graph may take."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from touchstone.authoring.declaration import Declaration
from touchstone.cases import graphs, input_hints, signature
from touchstone.cases.case import Case, Format
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputSpec
from touchstone.cases.io import model_files, overrides, protos
from touchstone.cases.verdict import Gap

_WrittenGraph = onnx.GraphProto | onnx.ModelProto | str
GraphSource = _WrittenGraph | Callable[[], _WrittenGraph]
Opset = int | Mapping[str, int]

# Before this version, every initializer had to be an input as well.
_OLDEST_IR_VERSION = 4


@dataclasses.dataclass(frozen=True)
class OnnxCase(Declaration):
    source: GraphSource | Path
    opset: Opset | None
    specs: Sequence[InputSpec]
    gap: Gap | None

    def build(self, names: Sequence[str], root: Path) -> Iterator[Case]:
        path = root / self.name / Format.ONNX.file_name
        path.parent.mkdir(parents=True)
        if isinstance(self.source, Path):
            # Engines run files that ONNX's check rejects, and people ship them.
            model_files.copy(self.source, path)
        else:
            path.write_bytes(to_model(self.source, self.opset).SerializeToString())
            if fault := model_files.full_check(path):
                raise InputError(f"the model {fault}")
        yield self.draft(path)

    def draft(self, path: Path) -> Case:
        model = model_files.outline(path)
        outputs = signature.outputs(model)
        inputs, given = overrides.with_input_defaults(path, model, self.specs)
        # One mapping serves both `single_node` and the case, so it may name constants and omitted
        # inputs, which are not fed.
        unfed = {t.name for t in model.graph.initializer} - {v.name for v in model.graph.input}
        fed = {port.name for port in inputs}
        specs = [
            {k: v for k, v in spec.items() if k in fed or not (v is None or k in unfed)}
            for spec in given
        ]
        plan, moments = input_hints.for_decoder(self.plan(specs), model, self.steps)
        input_sets, notes = input_hints.make(plan, inputs, model)
        sizes = input_hints.open_sizes(self.plan(specs), inputs, input_sets, model)
        case = Case(
            name=self.name,
            models={Format.ONNX: path},
            input_sets=input_sets,
            output_names=tuple(port.name for port in outputs),
            gaps={Format.ONNX: self.gap} if self.gap else {},
            notes=(*moments, *notes),
            operators=graphs.operators(model),
            freedom=dataclasses.replace(plan.freedom(inputs, input_sets[0]), sizes=sizes),
        )
        return self.apply_options(case, outputs)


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
