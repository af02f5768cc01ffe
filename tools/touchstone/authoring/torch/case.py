"""A case written as a torch module, with a variant for each exporter and precision."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from touchstone.authoring.declaration import Declaration
from touchstone.authoring.file_case import FileOptions
from touchstone.authoring.torch import (
    binding,
    caches,
    compiled,
    decoding,
    exporters,
    indices,
    module_ports,
    seeding,
)
from touchstone.cases import graphs, signature, torch_programs, torch_tensors
from touchstone.cases.case import Case, Format
from touchstone.cases.decoding import decoder
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note
from touchstone.cases.inputs import InputPlan, InputSpec
from touchstone.cases.io import files, model_files, tensor_files
from touchstone.cases.signature import Port
from touchstone.cases.verdict import Gap, Verdict
from touchstone.numerics.values import Value, Values

DYNAMO, TORCHSCRIPT, FLOAT16, PT2 = "dynamo", "torchscript", "float16", "pt2"


@dataclasses.dataclass(frozen=True)
class TorchCase(Declaration):
    """See `Suite.torch`.

    Attributes:
        declared: The inputs as a source declares them, if others have taken their place.
        prefers_keys: Whether a dict's keys name its outputs even where nothing asks for them. Under
            Bazel they do not, since locks and known gaps hold the numbered names.
        expected_files: Expected values, which can be read only once the outputs are known.
        input_seed: For the inputs alone, since the case's own seed also makes the weights.
        constants: Arguments that hold no tensor, such as an empty cache.
    """

    make: Callable[[], Callable[..., Any]]
    specs: Sequence[InputSpec]
    outputs: Sequence[str] | None
    call: Callable[..., Any] | None
    opset: int
    torchscript_opset: int | None
    float16: bool
    gaps: Mapping[str, Gap]
    declared: Sequence[Port] = ()
    prefers_keys: bool = False
    expected_files: Sequence[tensor_files.Source] = ()
    input_seed: int | None = None
    constants: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.make, torch.nn.Module):
            raise InputError("give a function that makes the module, such as `lambda: nn.ReLU()`")
        for key in self.gaps.keys() - {PT2, *self._variants().values()}:
            raise InputError(
                f"a gap on {key!r}, but the exports are {[*self._variants().values()]}"
            )

    def case_names(self) -> list[str]:
        return list(self._variants())

    def with_inputs(self, given: FileOptions, ports: Sequence[Port]) -> "TorchCase":
        """The case with other inputs, for which it is exported anew. Dynamic axes stay dynamic."""
        free = [dataclasses.replace(port, shape=None) for port in ports] if given.inputs else ports
        specs, options = dataclasses.replace(given, expected=()).interpret(free, [])
        if not given.inputs:
            if given.expected:
                raise InputError(
                    "expected values need the inputs that they are for; give those too"
                )
            own = dict(self.specs[0])
            specs = [
                own | {n: module_ports.draw_like(own[n], draw) for n, draw in spec.items()}
                for spec in specs
            ]
        kept = self.lasting_options()
        if given.expected:
            kept.pop("known", None)
        options["dims"] = options["dims"] or ({} if given.inputs else kept.get("dims", {}))
        return dataclasses.replace(
            self,
            specs=specs,
            options=kept | options | {"seed": self.seed},
            declared=ports,
            expected_files=given.expected,
            input_seed=given.seed,
        )

    def plan(self, specs: Sequence[InputSpec]) -> InputPlan:
        plan = super().plan(specs)
        return plan if self.input_seed is None else dataclasses.replace(plan, seed=self.input_seed)

    def ports(self) -> list[Port]:
        return module_ports.inputs_of(self.specs, self.declared)

    def module(self, case_name: str, *, keep_mode: bool = False) -> torch.nn.Module:
        """A new copy of the module behind one of the cases, by default in eval mode."""
        with seeding.seeded(self.seed):
            module = self.make()
        compiled.refuse(module)
        names = list(self.specs[0])
        if self.constants or binding.needs_names(module, self.call, names):
            module = binding.ByName(module, self.call, names, self.constants)
        elif self.call or not isinstance(module, torch.nn.Module):
            module = _Call(module, self.call)
        caches.open_results(module if keep_mode else module.eval())
        return module.half() if self._variants()[case_name] == FLOAT16 else module

    @functools.cached_property
    def for_steps(self) -> "TorchCase":
        """The case to export. One with steps gains a cache input, and dynamic lengths."""
        if not self.steps:
            return self
        drawn, notes = self.drawn()
        if not any(map(decoder.is_cache, drawn[0])):
            empty = (name for name, value in self.constants.items() if caches.is_cache(value))
            module = self.module(self.name)
            own = module.inner if isinstance(module, binding.ByName | _Call) else module
            parameter = next(empty, None) or caches.parameter_of(self.call or own)
            drawn = tuple(decoding.with_cache(inputs, module, parameter) for inputs in drawn)
        options = self.options | {"dims": {}, "sets": 1}
        options["notes"] = (*notes, *options.get("notes", ()))
        declared = decoding.lengths_open(module_ports.inputs_of(drawn, self.ports()))
        return dataclasses.replace(self, specs=drawn, options=options, declared=declared)

    def build(self, names: Sequence[str], root: Path) -> Iterator[Case]:
        return self.for_steps._build(names, root)

    def _build(self, names: Sequence[str], root: Path) -> Iterator[Case]:
        drawn, notes = self.drawn()
        freedom = module_ports.float_freedom(self.plan(self.specs), self.ports(), drawn)
        example, dynamic = self.example()
        exports: dict[bool, _Export] = {}  # The two float32 variants share one program.
        for name in names:
            variant = self._variants()[name]
            half = variant == FLOAT16
            input_sets = tuple(map(_to_float16, drawn)) if half else drawn
            if half not in exports:
                values = _to_float16(example) if half else example
                exports[half] = _Export(self.module(name), values, dynamic, self._output_names)
            export = exports[half]
            draft = Case(name, {}, input_sets, export.output_names, notes=notes, freedom=freedom)
            (root / name).mkdir(parents=True)
            draft = _add_model(draft, Format.PT2, root, export.save_program, self.gaps.get(PT2))
            if variant == TORCHSCRIPT and self.torchscript_opset:
                write = functools.partial(export.save_torchscript, opset=self.torchscript_opset)
            else:
                write = functools.partial(export.save_dynamo, opset=self.opset)
            draft = _add_model(draft, Format.ONNX, root, write, self.gaps.get(variant))
            if Format.ONNX in draft.models:
                model = model_files.outline(draft.models[Format.ONNX])
                draft = dataclasses.replace(draft, operators=graphs.operators(model))
            # Known values are for the model as written, not for its rounded copy.
            options = self.options.copy()
            if half:
                options.pop("known", None)
            if self.expected_files:
                options["expected"] = tensor_files.read_sets(
                    self.expected_files, export.output_ports, "output"
                )
            yield dataclasses.replace(self, options=options).apply_options(
                draft, export.output_ports, "onnxscript", "torch"
            )

    def drawn(self) -> tuple[tuple[Values, ...], tuple[Note, ...]]:
        """The input sets, and notes on what was chosen for them."""
        return self._draw(self.plan(self.specs))

    def example(self) -> tuple[Values, exporters.DynamicAxes]:
        """The first input set, but with no dynamic size below 2, which torch takes as fixed."""
        ports = self.ports()
        dynamic = {
            port.name: {i: size for i, size in enumerate(port.shape or ()) if isinstance(size, str)}
            for port in ports
        }
        names = {name for axes in dynamic.values() for name in axes.values()}
        names = {name for name in names if not signature.is_formula(name, names)}
        plan = self.plan(self.specs)
        first = plan.open_sizes(ports, plan.make(ports)[0]).get(0)
        stated = {**(first.chosen if first else {}), **self.options.get("dims", {})}
        dims = {name: max(2, int(np.ravel(stated.get(name, 2))[0])) for name in names}
        (example,), _ = self._draw(InputPlan(self.specs[:1], dims, seed=self.seed))
        if self.steps:
            example = decoding.example(ports, example)
        for name, axes in dynamic.items():  # Values that were given have the sizes that they have.
            for axis in axes:
                if isinstance(x := example[name], np.ndarray) and x.shape[axis] == 1:
                    example[name] = x.repeat(2, axis)
        return example, dynamic

    def _draw(self, plan: InputPlan) -> tuple[tuple[Values, ...], tuple[Note, ...]]:
        return indices.draw(plan, self.ports(), lambda: self.module(self.name))

    def _output_names(self, result: Any) -> Sequence[str] | None:
        prefers = self.prefers_keys and not any("output" in g.message for g in self.gaps.values())
        prefers |= isinstance(result, dict) and caches.PRESENT in result and bool(self.steps)
        return self.outputs or module_ports.chosen_output_names(
            result, self.specs[0], self.options, prefers
        )

    def _variants(self) -> dict[str, str]:
        variants = {self.name: DYNAMO}
        if self.torchscript_opset:
            variants[f"{self.name}_opset{self.torchscript_opset}"] = TORCHSCRIPT
        if self.float16:
            variants[f"{self.name}_float16"] = FLOAT16
        return variants


class _Call(torch.nn.Module):
    """Makes a module of a function, or calls a module in another way.

    Exports record this class's module and name, so to change either changes models' bytes.
    """

    def __init__(self, inner: Callable[..., Any], call: Callable[..., Any] | None) -> None:
        super().__init__()
        self.inner = inner
        self.call = call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.inner, *inputs) if self.call else self.inner(*inputs)


class _Export:
    """A module with its example inputs, ready for any exporter."""

    def __init__(
        self,
        module: torch.nn.Module,
        example: Values,
        dynamic: exporters.DynamicAxes,
        name_outputs: Callable[[Any], Sequence[str] | None],
    ) -> None:
        self._module, self._values, self._dynamic = module, example, dynamic
        with torch.no_grad(), torch_programs.state_restored(module), compiled.calls_refused():
            result = module(*self._example())
        names, results = (
            name_outputs(result),
            [r for r in pytree.tree_leaves(result) if r is not None],
        )
        self.output_names = tuple(names or exporters.default_output_names(len(results)))
        if len(self.output_names) != len(results):
            raise InputError(f"the module gives {len(results)} outputs, not {list(names or ())}")
        self.output_ports = [
            Port(name, dtype=torch_tensors.to_numpy(result).dtype)
            for name, result in zip(self.output_names, results, strict=True)
        ]

    def save_program(self, path: Path) -> None:
        exporters.save_program(self._program, path)

    def save_dynamo(self, path: Path, opset: int) -> None:
        exporters.dynamo(self._program, path, self._dynamic, self.output_names, opset)

    def save_torchscript(self, path: Path, opset: int) -> None:
        example, outputs = self._example(), self.output_names
        with torch_programs.state_restored(self._module):  # Tracing runs it.
            exporters.torchscript(self._module, example, path, self._dynamic, outputs, opset)

    @functools.cached_property
    def _program(self) -> torch.export.ExportedProgram:
        return exporters.program(self._module, self._example(), self._dynamic)

    def _example(self) -> list[torch.Tensor]:
        return [torch_tensors.from_numpy(value) for value in self._values.values()]


def _add_model(
    draft: Case, kind: Format, root: Path, write: Callable[[Path], None], gap: Gap | None
) -> Case:
    """Exports, or records why not. The case gets `gap` unless the export fails in another way."""
    path = root / draft.name / kind.file_name
    gaps = draft.gaps | ({kind: gap} if gap else {})
    try:
        write(path)
        invalid = kind is Format.ONNX and model_files.full_check(path)
        failure = f"the model {invalid}" if invalid else ""
    except Exception as error:
        failure = exporters.causes(error)
        files.require_space(failure)
    if not failure:
        return dataclasses.replace(draft, models=draft.models | {kind: path}, gaps=gaps)
    path.unlink(missing_ok=True)
    must_fail = gap is not None and Verdict.UNSUPPORTED in gap.verdicts
    if gap and must_fail and (found := re.search(gap.message, failure, re.DOTALL)):
        # Only the matched text is kept, since the rest may hold paths.
        draft, failure = dataclasses.replace(draft, gaps=gaps), found[0]
    return dataclasses.replace(draft, export_failures=draft.export_failures | {kind: failure})


def _to_float16(values: Values) -> Values:
    def narrow(value: Value) -> Value:
        is_float32 = isinstance(value, np.ndarray) and value.dtype == np.float32
        return np.asarray(value, np.float16) if is_float32 else value

    return {name: narrow(value) for name, value in values.items()}
