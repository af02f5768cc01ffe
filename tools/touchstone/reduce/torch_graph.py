"""Cuts pieces out of a `torch.export` program, and exports them to ONNX as the whole was."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export.graph_signature import InputKind, TensorArgument
from torch.utils import _pytree as pytree

from touchstone.authoring.declaration import DEFAULT_OPSET
from touchstone.authoring.torch import exporters
from touchstone.cases import graphs, torch_files, writes
from touchstone.cases.case import Case, Format
from touchstone.cases.io import files, model_files
from touchstone.cases.torch_programs import FlatProgram
from touchstone.cases.torch_tensors import from_numpy, to_numpy
from touchstone.goldens import torch_golden
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, Values
from touchstone.reduce import pieces
from touchstone.reduce.pieces import NodeLabel


@dataclasses.dataclass(frozen=True)
class Exporter:
    """One of torch's two ONNX exporters, and the opset that it is asked for."""

    dynamo: bool
    opset: int

    @classmethod
    def of(cls, case: Case) -> "Exporter":
        """The exporter that made the case's ONNX model, or failed to."""
        if Format.ONNX not in case.models:
            suffix = re.search(r"_opset(\d+)$", case.name)  # As a source names such variants.
            return cls(False, int(suffix[1])) if suffix else cls(True, DEFAULT_OPSET)
        model = model_files.load_graph(case.models[Format.ONNX])
        on_inputs = (entry for info in model.graph.input for entry in info.metadata_props)
        remarks = (entry.key for entry in (*model.graph.metadata_props, *on_inputs))
        opsets = {entry.domain: entry.version for entry in model.opset_import}
        return cls(any(key.startswith("pkg.torch") for key in remarks), opsets[""])

    def add_export(
        self, case: Case, module: torch.nn.Module, program: torch.export.ExportedProgram
    ) -> Case:
        path = case.models[Format.PT2].with_name(Format.ONNX.file_name)
        static: exporters.DynamicAxes = {name: {} for name in case.input_sets[0]}
        names = case.output_names
        try:
            if self.dynamo:
                exporters.dynamo(program, path, static, names, self.opset)
            else:
                example = [from_numpy(value) for value in case.input_sets[0].values()]
                exporters.torchscript(module, example, path, static, names, self.opset)
            failure = model_files.full_check(path)
        except Exception as error:
            failure = exporters.causes(error)
        if failure:
            return dataclasses.replace(case, export_failures={Format.ONNX: failure})
        operators = graphs.operators(model_files.load_graph(path))
        models = case.models | {Format.ONNX: path}
        return dataclasses.replace(case, models=models, operators=operators)


def program_golden(draft: Case) -> Case:
    """The golden of the case's model.pt2, whatever module that came from."""
    plain = writes.apart(draft)
    golden = torch_golden.from_module(plain, FlatProgram(_load(draft)))
    return golden if plain is draft else writes.as_outputs(golden)


@dataclasses.dataclass(frozen=True)
class TorchPiece:
    """See `pieces.Piece`. Its weights are among its inputs, which have numbers for names."""

    module: fx.GraphModule
    inputs: dict[str, Tensor]
    exporter: Exporter | None

    @property
    def nodes(self) -> list[NodeLabel]:
        return [_describe(node) for node in _calls(self.module)]

    def tensors(self) -> dict[str, Tensor]:
        return self.inputs

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> "TorchPiece":
        return dataclasses.replace(self, inputs={**self.inputs, **tensors})

    def renamed(self) -> "TorchPiece":
        return self

    def draft(self, folder: Path) -> Case:
        path = folder / Format.PT2.file_name
        try:
            with torch.no_grad():
                count = len(pytree.tree_leaves(self.module(*self._example())))
            program = exporters.program(self.module, self._example(), {n: {} for n in self.inputs})
            exporters.save_program(program, path)
        except Exception as error:
            raise Refused(f"torch cannot run or save the piece: {error}") from error
        outputs = tuple(exporters.default_output_names(count))
        case = Case(pieces.NAME, {Format.PT2: path}, ({**self.inputs},), outputs)
        return self.exporter.add_export(case, self.module, program) if self.exporter else case

    def complete(self, draft: Case) -> Case:
        golden = torch_golden.from_module(draft, self.module)
        return golden if self.exporter else writes.as_outputs(golden)

    def _example(self) -> list[torch.Tensor]:
        return [from_numpy(value) for value in self.inputs.values()]


class TorchGraph:
    """See `pieces.Cuttable`. With an `exporter`, each piece is exported to ONNX too."""

    def __init__(self, case: Case, exporter: Exporter | None = None) -> None:
        program = _load(case)
        self._root, self.exporter = program.graph_module, exporter
        self._calls = _calls(self._root)
        self.nodes = [_describe(node) for node in self._calls]
        self.names = {node.name for node in self._root.graph.nodes}
        fed = map(from_numpy, case.input_sets[0].values())
        stored = {**program.state_dict, **program.constants}
        self._output_names = case.output_names
        self._arguments = [
            stored[spec.target]
            if spec.kind is not InputKind.USER_INPUT and spec.target in stored
            else next(fed)
            if isinstance(spec.arg, TensorArgument)
            else getattr(spec.arg, "value", None)
            for spec in program.graph_signature.input_specs
        ]
        self._values = _Recorder(self._root).record(self._arguments, {})

    def cut(self, indices: Collection[int], *, all_shown: bool = False) -> TorchPiece:
        kept = self._with_unfed_ancestors(indices)
        graph, inputs = fx.Graph(), dict[str, Tensor]()
        copies: dict[fx.Node, Any] = {}
        ordered = [node for node in self._root.graph.nodes if node in kept]
        for source in dict.fromkeys(n for node in ordered for n in node.all_input_nodes):
            if source not in kept:
                copies[source] = value = self._values[source]
                if torch.is_tensor(value):
                    name = f"x{len(inputs)}"
                    copies[source], inputs[name] = graph.placeholder(name), to_numpy(value)
        for node in ordered:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
        graph.output([copies[node] for node in self._leaving(kept, all_shown)])
        return TorchPiece(fx.GraphModule(self._root, graph), inputs, self.exporter)

    def cut_open(self, indices: Collection[int]) -> TorchPiece:
        return self.cut(indices, all_shown=True)

    def outputs_after(self, indices: Collection[int], actual: Values) -> "Values | None":
        tensors = map(from_numpy, actual.values())
        forced = {
            node: pytree.tree_map(lambda _: next(tensors), self._values[node])
            for node in self._leaving(self._with_unfed_ancestors(indices))
        }
        values = _Recorder(self._root).record(self._arguments, forced)
        returned = pytree.tree_leaves(values.get(self._root.graph.output_node()))
        results = [to_numpy(result) for result in returned if result is not None]
        names = self._output_names
        return dict(zip(names, results, strict=True)) if len(results) == len(names) else None

    def writes(self, index: int) -> bool:
        """Whether a node changes a tensor in place."""
        target = self._calls[index].target
        return isinstance(target, torch._ops.OpOverload) and bool(target._schema.is_mutable)

    def _with_unfed_ancestors(self, indices: Collection[int]) -> set[fx.Node]:
        """Those nodes, and the nodes that make any of their operands that cannot be fed."""
        kept = {self._calls[index] for index in indices}
        for node in reversed(self._calls):
            if node in kept:
                kept.update(n for n in node.all_input_nodes if not self._can_feed(n))
        return kept

    def _leaving(self, kept: set[fx.Node], all_shown: bool = False) -> list[fx.Node]:
        return [
            node
            for node in self._root.graph.nodes
            if node in kept
            and (all_shown or node.users.keys() - kept or not node.users)
            and self._holds_tensors(node)
        ]

    def _can_feed(self, node: fx.Node) -> bool:
        fed = isinstance(self._values.get(node), torch.Tensor | int | float)
        return node.op == "placeholder" or (fed and node.op != "get_attr")

    def _holds_tensors(self, node: fx.Node) -> bool:
        value = self._values.get(node, node.meta.get("val"))
        return all(map(torch.is_tensor, pytree.tree_leaves(value)))


class _Recorder(fx.Interpreter):
    def record(self, arguments: list[Any], forced: Mapping[fx.Node, Any]) -> dict[fx.Node, Any]:
        """Each node's value when it was made, up to the first that raises. Some are `forced`."""
        self._seen: dict[fx.Node, Any] = {}
        self._forced = forced
        with contextlib.suppress(Exception), torch.no_grad():  # It may be the very failure.
            self.run(*arguments, enable_io_processing=False)
        return self._seen

    def run_node(self, n: fx.Node) -> Any:
        value = self._forced[n] if n in self._forced else super().run_node(n)
        if n.op == "placeholder" and torch.is_tensor(value):
            value = value.clone()  # The program may write to it, and is run again.
        self._seen[n] = pytree.tree_map_only(torch.Tensor, torch.clone, value)
        return value


def _load(case: Case) -> torch.export.ExportedProgram:
    with files.blame(case.models[Format.PT2], Exception):
        return torch_files.load(case.models[Format.PT2])


def _calls(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.nodes if node.op == "call_function"]


def _describe(node: fx.Node) -> NodeLabel:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    operator = str(node.target) if is_operator else getattr(node.target, "__name__", "")
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return NodeLabel(operator, node.name, graphs.without_wrapper(paths[-1]) if paths else "")
