"""Turns a golden into one that PopART can run, or one that says why it cannot."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import compose, helper

from touchstone.cases import graphs
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.cases.rewriting import Unfit
from touchstone.cases.verdict import Gap, Verdict
from touchstone.numerics.values import Tensor, Values
from touchstone.popart import control_flow, lowering, prediction
from touchstone.popart.graph import TensorType, narrow
from touchstone.popart.lowering import Lowered

IR_VERSION = 6
_MAX_WEIGHT_BYTES = 2 * 10**9  # Weights go in the model's own file, and protobuf stops at 2 GiB.

# PopART words some refusals in ways that the runtime cannot tell from its other errors.
_REFUSED = (Verdict.UNSUPPORTED, Verdict.ERROR), r"^(popart|poplibs|poplar)_\w+: "


@dataclasses.dataclass(frozen=True)
class ConvertedCase:
    """A converted model, and the case to match. Only `case.models` still names the source model.

    Attributes:
        output_types: The types of the source model's outputs, for the first input set.
    """

    case: Case
    model: onnx.ModelProto
    note: Note
    output_types: dict[str, TensorType]


def fit(case: Case, path: Path) -> Case:
    """The golden for PopART, with its model written to `path`.

    A case that cannot be converted has no model. One that PopART should refuse keeps its model,
    so that a real SDK can prove the prediction wrong. Both have a predicted gap.
    """
    if Format.ONNX not in case.models:
        return _emptied(case)
    try:
        conversion = convert(case)
    except Unfit as error:
        gap = Gap((Verdict.UNSUPPORTED,), re.escape(str(error)), str(error), predicted=True)
        failures = {Format.ONNX: str(error)}
        return dataclasses.replace(
            _emptied(case), export_failures=failures, gaps={Format.ONNX: gap}
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(conversion.model.SerializeToString())
    gaps = conversion.case.gaps
    if reason := prediction.refusal(conversion.model):
        gaps = {Format.ONNX: Gap(*_REFUSED, reason, predicted=True)}
    # The harness must still see that the answers are torch's, and not the graph's.
    lost = {Format.PT2: "it was converted for PopART"} if Format.PT2 in case.models else {}
    return dataclasses.replace(
        conversion.case,
        models={Format.ONNX: path},
        gaps=gaps,
        export_failures=case.export_failures | lost,
        notes=(*case.notes, conversion.note),
        operators=graphs.operators(conversion.model),
    )


def convert(case: Case) -> ConvertedCase:
    """Converts a golden or a draft. Raises Unfit."""
    input_sets = [_tensors(values) for values in case.input_sets]
    known_sets = [
        {name: TensorType.of(tensor) for name, tensor in _tensors(answer.expected).items()}
        for answer in case.answers
    ] or [{} for _ in input_sets]
    for known in known_sets[0].values():
        known.on_device()  # An output type that PopART lacks is the clearest reason to give.
    source = model_files.load(case.models[Format.ONNX])
    variants = [
        lowering.lower(source, inputs, case.output_names, known, control_flow.lower)
        for inputs, known in zip(input_sets, known_sets, strict=True)
    ]
    fitted = dataclasses.replace(
        case,
        input_sets=tuple(map(_narrow_inputs, input_sets, variants)),
        answers=tuple(map(_narrow_answer, case.answers)),
    )
    graph, changes = variants[0].graph, _changes(variants)
    is_one_graph = all(variant.graph == graph for variant in variants[1:])
    if sum(v.weight_bytes for v in variants[: 1 if is_one_graph else None]) > _MAX_WEIGHT_BYTES:
        raise Unfit("Touchstone does not convert a model with over 2 GB of weights for PopART")
    if not is_one_graph:
        fitted, graph = _side_by_side(fitted, [variant.graph for variant in variants])
        changes.append(f"with its {len(variants)} input sets side by side")
    imports = [helper.make_opsetid("", variants[0].opset)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)
    if ignored := prediction.ignored(model):
        raise Unfit(ignored)
    note = Note(NoteKind.CONVERTED, "; ".join(changes))
    return ConvertedCase(fitted, model, note, variants[0].output_types)


def _changes(variants: Sequence[Lowered]) -> list[str]:
    changes = [f"for PopART, at opset {variants[0].opset}"]
    if fixed := sorted({name for variant in variants for name in variant.fixed}):
        changes.append(f"with constants for the inputs {', '.join(fixed)}")
    if expanded := sorted({name for variant in variants for name in variant.expanded}):
        changes.append(f"with {', '.join(expanded)} written out in other operators")
    if reworked := sorted({name for variant in variants for name in variant.reworked}):
        changes.append(f"with {', '.join(reworked)} in a form that PopART takes")
    return changes


def _emptied(case: Case) -> Case:
    """The case without its models and tensors, for when there is nothing to run."""
    return dataclasses.replace(
        case, models={}, input_sets=({},), output_names=(), answers=(Answer({}),)
    )


def _tensors(values: Values) -> dict[str, Tensor]:
    tensors = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    for name in sorted(values.keys() - tensors.keys()):
        raise Unfit(f"PopART has no sequences or optionals, such as {name!r}")
    return tensors


def _narrow_inputs(inputs: dict[str, Tensor], variant: Lowered) -> Values:
    return {i.name: narrow(inputs[i.name], f"the input {i.name!r}") for i in variant.graph.input}


def _narrow_answer(answer: Answer) -> Answer:
    """The answer in PopART's 32-bit types. No value changes, or else this raises Unfit."""
    expected: Values = {
        name: narrow(tensor, f"the output {name!r}")
        for name, tensor in _tensors(answer.expected).items()
    }
    allowances = dict(answer.allowances)
    for name, allowance in answer.allowances.items():
        if allowance.alternatives is not None:
            alternatives = narrow(allowance.alternatives, f"the output {name!r}")
            allowances[name] = dataclasses.replace(allowance, alternatives=alternatives)
    return Answer(expected, allowances, answer.notes)


def _side_by_side(case: Case, copies: Sequence[onnx.GraphProto]) -> tuple[Case, onnx.GraphProto]:
    """One graph with a copy for each input set, since a PopART graph has one set of shapes."""
    merged, answer = onnx.GraphProto(), Answer({})
    inputs: Values = {}
    prefixes = [f"set{index}." for index in range(len(copies))]
    for prefix, graph, values in zip(prefixes, copies, case.input_sets, strict=True):
        merged.MergeFrom(compose.add_prefix_graph(graph, prefix))
        inputs |= {prefix + name: value for name, value in values.items()}
    for prefix, each in zip(prefixes, case.answers, strict=False):
        answer.expected.update({prefix + name: v for name, v in each.expected.items()})
        answer.allowances.update({prefix + name: v for name, v in each.allowances.items()})
    tolerances = [tolerance for tolerance in case.tolerances if tolerance.output is None]
    tolerances += [
        dataclasses.replace(tolerance, output=prefix + tolerance.output)
        for prefix in prefixes
        for tolerance in case.tolerances
        if tolerance.output is not None
    ]
    together = dataclasses.replace(
        case,
        input_sets=(inputs,),
        output_names=tuple(prefix + name for prefix in prefixes for name in case.output_names),
        answers=(answer,) if case.answers else (),
        tolerances=tuple(tolerances),
        gaps={kind: _for_one_set(gap) for kind, gap in case.gaps.items()},
    )
    return together, merged


def _for_one_set(gap: Gap) -> Gap:
    """The gap for a model of several copies, whose messages name the input set in the output."""
    message = re.sub(r"input set (\d+)", r"'set\1\\..* of input set 0", gap.message)
    return dataclasses.replace(gap, message=message)
