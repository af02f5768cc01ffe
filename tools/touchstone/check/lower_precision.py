"""Holds a case to the rounding of bfloat16, float16 or TF32, in place of that of float32."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from touchstone.cases import writes
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.io import model_files
from touchstone.check.evidence import Evidence
from touchstone.numerics import judge
from touchstone.numerics.floats import Precision
from touchstone.numerics.judge import Allowance
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import Tensor, describe, leaves
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.process import Process
from touchstone.verdicts import outputs


def probe(evidence: Evidence, process: Process) -> Evidence:
    """Widens the golden, if the backend declares a precision."""
    precision = process.description.precision_under(process.backend.options)
    if not precision:
        return evidence
    return evidence.judged_by(declared(evidence.case, precision, process.backend))


def declared(case: Case, precision: Precision, backend: Backend) -> Case:
    """The case as it holds for a backend that declares a precision, with notes that say so."""
    from touchstone.check import weak_golden  # Most tests are spared importing the oracle.

    try:
        wider = widened(case, precision, backend)
    except Refused as refusal:
        detail = f"no error could be derived for {precision}, so that of float32 holds: {refusal}"
        return _noted(case, detail)
    if Format.ONNX in case.models and not case.weak_reason:  # Wider allowances hide more faults.
        wider = weak_golden.measured(wider)
    return _noted(wider, f"the backend declares {precision}, and is allowed its rounding")


def widened(case: Case, precision: Precision, backend: Backend) -> Case:
    """The expected values stay, and no element is allowed less than before. Raises Refused."""
    answers = []
    for own, coarse in zip(case.answers, _derived(case, precision), strict=True):
        rights, allowances = dict(leaves(coarse.expected)), dict[str, Allowance]()
        for name, value in own.expected.items():
            allowances |= outputs.allowance_for(case, own, name, backend.name)
            for label, expected in leaves({name: value}):
                if describe(rights.get(label)) == describe(expected):
                    allowances[label] = _joined(
                        expected, allowances[label], rights[label], coarse.allowances[label]
                    )
        answers.append(dataclasses.replace(own, allowances=allowances))
    return dataclasses.replace(case, answers=tuple(answers), tolerances=())


def _derived(case: Case, precision: Precision) -> Iterator[Answer]:
    """From the graph, if it has every output: a backend's test under Bazel has no torch."""
    from touchstone.oracle.answer import reduced_graph_answers, reduced_program_answers

    if Format.ONNX in case.models and not any(map(writes.is_write, case.output_names)):
        model = model_files.outline(case.models[Format.ONNX])
        return reduced_graph_answers(model, case.input_sets, precision)
    return reduced_program_answers(
        case.models[Format.PT2], case.input_sets, case.output_names, precision
    )


def _joined(expected: Tensor, own: Allowance, right: Tensor, coarse: Allowance) -> Allowance:
    error = coarse.error if own.error is None else own.error
    if own.error is not None and coarse.error is not None:
        error = np.maximum(own.error, coarse.error)
    others = [] if own.alternatives is None else [own.alternatives]
    if coarse.alternatives is not None:
        # Where the graph departs from the expected values, it must not vouch for a backend.
        departs = judge.measure(right, expected, Allowance(error)).wrong
        others.append(np.where(departs, expected, coarse.alternatives))
    alternatives = np.concatenate(others) if others else None
    # An output with a tolerance that was set by hand has no test of its whole error.
    is_set = own.whole is None and own.error is not None and (own.error > coarse.error).any()
    whole = None if is_set else coarse.whole
    if whole and own.whole:
        whole = dataclasses.replace(whole, spread=np.maximum(whole.spread, own.whole.spread))
    return dataclasses.replace(
        coarse, error=error, alternatives=alternatives, whole=whole, bounds=own.bounds
    )


def _noted(case: Case, detail: str) -> Case:
    return dataclasses.replace(case, notes=(*case.notes, Note(NoteKind.LOWER_PRECISION, detail)))
