"""A case whose model is an ONNX graph or an existing `.onnx` file."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from touchstone.authoring.declaration import Declaration
from touchstone.authoring.graphs import GraphSource, Opset, to_model
from touchstone.cases import graphs, input_hints, signature
from touchstone.cases.case import Case, Format
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputSpec
from touchstone.cases.io import model_files, overrides
from touchstone.cases.verdict import Gap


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
        inputs, given = overrides.settle(path, model, self.specs)
        # One mapping serves both `single_node` and the case, so it may name what is not fed.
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
