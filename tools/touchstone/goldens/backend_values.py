"""Expected values from a named backend, for models that the oracle refuses."""

import dataclasses

from touchstone.cases.case import FROM_BACKEND, Case
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer
from touchstone.check import running
from touchstone.goldens import golden
from touchstone.runtimes.process import Process, RunFailed


def supply(draft: Case, process: Process) -> Case:
    name, draft = process.backend.name, golden.lifted(draft)
    try:
        output_sets = running.run(draft, process).output_sets
    except RunFailed as failure:
        raise InputError(f"{name} gave no expected values: {failure}") from failure
    for values in output_sets:
        if values.keys() != set(draft.output_names):
            raise InputError(f"{name} gave {list(values)}, not {list(draft.output_names)}")
    return dataclasses.replace(
        draft,
        answers=tuple(Answer({n: each[n] for n in draft.output_names}) for each in output_sets),
        oracle=FROM_BACKEND + name,
        libraries={**draft.libraries, **process.versions},
    )
