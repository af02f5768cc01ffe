"""ONNX's own node cases, from the onnx package, with its expected values and tolerances.

Where the oracle agrees with those values, its own values and derived allowances take their place.
"""

import re
import warnings
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx.backend.test.case import node

from touchstone.authoring import Suite, Tolerance, wrong_expected_values
from touchstone.cases import signature
from touchstone.cases.io import foreign_folder, protos
from touchstone.cases.signature import Port

suite = Suite(adapt=True)


# Expected values that a right backend does not give, by the pattern of the cases' names.
GAPS = {
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": wrong_expected_values(
        r"elements differ",
        "ONNX expects the draws of numpy's generator, which its spec does not ask for.",
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        wrong_expected_values(
            r"217 of 729 elements differ",
            "ONNX's expected values count the cells that ceil_mode adds past the padding.",
        )
    ),
    # Here the oracle, in float64, is no finer than a backend, so ONNX's values stand.
    r"test_logsoftmax_small_log_probability_float64.*_expanded(_ver18)?": wrong_expected_values(
        r"is 0\.0, expected -\S+e-\d\d",
        "ONNX's expansion takes the Log of a sum that rounds to 1, so in its own type it cannot "
        "give the value that ONNX expects.",
    ),
}


def by_name(ports: Sequence[Port], values: Sequence[Any]) -> dict[str, Any]:
    return {
        port.name: protos.to_value(value) if isinstance(value, onnx.TensorProto) else value
        for port, value in zip(ports, values, strict=True)
    }


# A few cases take whatever `np.empty` gives as their input, which would differ from run to run.
with warnings.catch_warnings(action="ignore"), mock.patch.object(np, "empty", np.zeros):
    CASES = node.collect_testcases(None)

for case in CASES:
    assert case.model and case.data_sets
    inputs, outputs = signature.inputs(case.model), signature.outputs(case.model)
    stated = Tolerance(case.rtol, case.atol, "ONNX's own")
    suite.onnx(
        case.name,
        case.model,
        inputs=[by_name(inputs, given) for given, _ in case.data_sets],
        expected=[by_name(outputs, wanted) for _, wanted in case.data_sets],
        tolerances=foreign_folder.runner_tolerances(stated, outputs),
        prefer_oracle=True,
        gap=next((gap for names, gap in GAPS.items() if re.fullmatch(names, case.name)), None),
        weak="ONNX's own expected values",
    )
