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
from touchstone.authoring.torch import binding, exporters, indices, seeding
from touchstone.cases import graphs, torch_tensors
from touchstone.cases.case import Case, Format, Freedom
from touchstone.cases.draws import Draw
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Note
from touchstone.cases.inputs import InputPlan, InputSpec
from touchstone.cases.io import model_files
from touchstone.cases.signature import Port
from touchstone.cases.values import Value, Values, is_float
from touchstone.cases.verdict import Gap, Verdict

DYNAMO, TORCHSCRIPT, FLOAT16, PT2 = "dynamo", "torchscript", "float16", "pt2"


@dataclasses.dataclass(frozen=True)
class TorchCase(Declaration):
    """See `Suite.torch`."""

    make: Callable[[], Callable[..., Any]]
    specs: Sequence[InputSpec]
    outputs: Sequence[str] | None
    call: Callable[..., Any] | None
    opset: int
    torchscript_opset: int | None
    float16: bool
    gaps: Mapping[str, Gap]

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

    def module(self, case_name: str) -> torch.nn.Module:
        """A new copy of the module behind one of the cases."""
        with seeding.seeded(self.seed):
            module = self.make()
        if binding.needs_names(module, self.call, names := list(self.specs[0])):
            module = binding.ByName(module, self.call, names)
        elif self.call or not isinstance(module, torch.nn.Module):
            module = _Call(module, self.call)
        module.eval()
        return module.half() if self._variants()[case_name] == FLOAT16 else module

    def build(self, names: Sequence[str], root: Path) -> Iterator[Case]:
        drawn, notes = self._draw(self.plan(self.specs))
        freedom = float_freedom(self.plan(self.specs), self._ports(), drawn[0])
        example, dynamic = self.example()
        exports: dict[bool, _Export] = {}  # The two float32 variants share one program.
        for name in names:
            variant = self._variants()[name]
            half = variant == FLOAT16
            input_sets = tuple(map(_to_float16, drawn)) if half else drawn
            if half not in exports:
                values = _to_float16(example) if half else example
                exports[half] = _Export(self.module(name), values, dynamic, self.outputs)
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
                model = model_files.load_graph(draft.models[Format.ONNX])
                draft = dataclasses.replace(draft, operators=graphs.operators(model))
            # Known values are for the model as written, not for its rounded copy.
            options = self.options.copy()
            if half:
                options.pop("known", None)
            yield dataclasses.replace(self, options=options).apply_options(
                draft, export.output_ports, "onnxscript", "torch"
            )

    def example(self) -> tuple[Values, exporters.DynamicAxes]:
        """The first input set, but with no dynamic size below 2, which torch takes as fixed."""
        ports = self._ports()
        dynamic = {
            port.name: {i: size for i, size in enumerate(port.shape or ()) if isinstance(size, str)}
            for port in ports
        }
        names = {name for axes in dynamic.values() for name in axes.values()}
        stated = self.options.get("dims", {})
        dims = {name: max(2, int(np.ravel(stated.get(name, 2))[0])) for name in names}
        (example,), _ = self._draw(InputPlan(self.specs[:1], dims, seed=self.seed))
        return example, dynamic

    def _draw(self, plan: InputPlan) -> tuple[tuple[Values, ...], tuple[Note, ...]]:
        return indices.draw(plan, self._ports(), lambda: self.module(self.name))

    def _ports(self) -> list[Port]:
        return [_port(name, given) for name, given in self.specs[0].items()]

    def _variants(self) -> dict[str, str]:
        variants = {self.name: DYNAMO}
        if self.torchscript_opset:
            variants[f"{self.name}_opset{self.torchscript_opset}"] = TORCHSCRIPT
        if self.float16:
            variants[f"{self.name}_float16"] = FLOAT16
        return variants


class _Call(torch.nn.Module):
    """Makes a module of a function, or calls a module in another way."""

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
        names: Sequence[str] | None,
    ) -> None:
        self._module, self._values, self._dynamic = module, example, dynamic
        with torch.no_grad():
            results = [r for r in pytree.tree_leaves(module(*self._example())) if r is not None]
        self.output_names = tuple(names or default_output_names(len(results)))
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
        exporters.torchscript(self._module, example, path, self._dynamic, outputs, opset)

    @functools.cached_property
    def _program(self) -> torch.export.ExportedProgram:
        return exporters.program(self._module, self._example(), self._dynamic)

    def _example(self) -> list[torch.Tensor]:
        return [torch_tensors.from_numpy(value) for value in self._values.values()]


def float_freedom(plan: InputPlan, ports: Sequence[Port], made: Values) -> Freedom:
    """Only the module knows which integers it takes, and an export may have fixed any size."""
    floats = {port.name for port in ports if port.dtype is not None and is_float(port.dtype)}
    return Freedom({name: () for name in plan.freedom(ports, made).inputs if name in floats})


def default_output_names(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]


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
    if not failure:
        return dataclasses.replace(draft, models=draft.models | {kind: path}, gaps=gaps)
    path.unlink(missing_ok=True)
    must_fail = gap is not None and Verdict.UNSUPPORTED in gap.verdicts
    if gap and must_fail and (found := re.search(gap.message, failure, re.DOTALL)):
        draft, failure = dataclasses.replace(draft, gaps=gaps), found[0]  # The rest may hold paths.
    return dataclasses.replace(draft, export_failures=draft.export_failures | {kind: failure})


def _port(name: str, given: Any) -> Port:
    if isinstance(given, Draw):
        if given.shape is None:
            raise InputError(f"input {name!r} needs a shape, such as `Normal(shape=[2, 3])`")
        dtype = np.float32 if given.dtype is None else given.dtype
        return Port(name, dtype=np.dtype(dtype), shape=tuple(given.shape))
    # As in torch, plain Python floats are float32.
    array = np.asarray(given if hasattr(given, "__array__") else torch.tensor(given))
    return Port(name, dtype=array.dtype.newbyteorder("="), shape=array.shape)


def _to_float16(values: Values) -> Values:
    def narrow(value: Value) -> Value:
        is_float32 = isinstance(value, np.ndarray) and value.dtype == np.float32
        return np.asarray(value, np.float16) if is_float32 else value

    return {name: narrow(value) for name, value in values.items()}
