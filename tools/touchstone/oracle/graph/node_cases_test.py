"""Holds the evaluator to ONNX's own node cases."""

import re
import warnings

import numpy as np
import onnx
from absl.testing import absltest
from onnx.backend.test.case import node

from touchstone.numerics.floats import limits, widen
from touchstone.numerics.refusals import Refused
from touchstone.numerics.values import is_float, leaves
from touchstone.oracle.graph.evaluator import Evaluator

# Cases are refused if and only if they are listed, so that the oracle cannot pass by refusing.
REFUSED = re.compile(
    "|".join(
        [
            r"test_(adagrad|adam|(nesterov_)?momentum).*",  # Other domains.
            r"test_flexattention(?!.*expanded).*",
            r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)",
            r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?",  # Values out of range.
            r"test_(dequantizepacked|image_decoder).*",
            r"test_roialign_mode_max",
        ]
    )
)
WRONG_IN_ONNX = re.compile(
    "|".join(
        [
            # Its divisor counts what ceil_mode adds beyond the pads. onnxruntime's does not either.
            r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
            # The expanded graph takes log(1 + 1e-18), which is 0 in its own float64.
            r"test_logsoftmax_small_log_probability_float64_.*_expanded(_ver18)?",
        ]
    )
)
# These round by definition, so a small change to an input is rightly lost.
ROUNDING = {"BitCast", "Cast", "CastLike", "DynamicQuantizeLinear", "QuantizeLinear"}
ROUNDING.add("TreeEnsemble")  # It tests a feature for equality as its declared type holds it.


def as_value(data):
    if isinstance(data, list):
        return [as_value(item) for item in data]
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return None if data is None else np.asarray(data)


def by_name(infos, data):
    return {info.name: as_value(item) for info, item in zip(infos, data, strict=True)}


def agrees(actual, expected, case):
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if not is_float(expected.dtype):
        return actual.tolist() == expected.tolist()
    wide = widen(expected)
    rtol, atol = case.rtol, case.atol
    if expected.itemsize == 2:  # ONNX worked these out in 16 bits, and they carry that error.
        rtol = max(rtol, 2 * float(limits(expected.dtype).eps))
    if case.name.startswith("test_dft"):  # Zeros there carry the error of the largest element.
        atol = max(atol, 1e-7 * np.abs(wide).max())
    return np.allclose(widen(actual), wide, rtol, atol, equal_nan=True)


def outcome(case):
    graph = case.model.graph
    for inputs, outputs in case.data_sets:
        try:
            actual = dict(leaves(Evaluator(case.model).run(by_name(graph.input, inputs))))
        except Refused as refusal:
            return f"refused: {refusal}"
        expected = dict(leaves(by_name(graph.output, outputs)))
        if actual.keys() != expected.keys():
            return "differs"
        if not all(agrees(actual[label], expected[label], case) for label in expected):
            return "differs"
    return "agrees"


def elements_moved(evaluator, inputs, name, nudge, least):
    """How many output elements move by `least` when one input does by `nudge`, both relative."""
    factors = 1 + nudge * np.random.default_rng(0).uniform(0.5, 1, inputs[name].shape)
    before = leaves(evaluator.run_wide(inputs))
    after = leaves(evaluator.run_wide(inputs | {name: widen(inputs[name]) * factors}))
    return sum(
        np.count_nonzero(np.abs(new - old) > least * np.abs(old))
        for (_, old), (_, new) in zip(before, after, strict=True)
        if old.dtype == np.float64 and old.shape == new.shape
    )


class NodeCasesTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        with warnings.catch_warnings(action="ignore"):
            cls.cases = node.collect_testcases(None)

    def test_each_case_is_right_or_refused(self):
        self.assertGreater(len(self.cases), 2000)
        surprises = {}
        for case in self.cases:
            wanted = "differs" if WRONG_IN_ONNX.fullmatch(case.name) else "agrees"
            wanted = "refused" if REFUSED.fullmatch(case.name) else wanted
            if not (found := outcome(case)).startswith(wanted):
                surprises[case.name] = found
        self.assertEmpty(surprises)

    def test_no_operator_falls_back_to_float32(self):
        """float32 would lose a change of 1e-10, though not one of 1e-5."""
        checked, deaf = set(), []
        for case in self.cases:
            first, *others = case.model.graph.node
            if others or first.op_type in ROUNDING or REFUSED.fullmatch(case.name):
                continue
            evaluator = Evaluator(case.model)
            inputs = by_name(case.model.graph.input, case.data_sets[0][0])
            for position, (name, value) in enumerate(inputs.items()):
                is_geometry = first.op_type in ("Resize", "Upsample") and position > 0
                if is_geometry or not (isinstance(value, np.ndarray) and is_float(value.dtype)):
                    continue
                try:
                    with np.errstate(all="ignore"):
                        fine = elements_moved(evaluator, inputs, name, 1e-10, least=1e-14)
                        coarse = elements_moved(evaluator, inputs, name, 1e-5, least=1e-7)
                except Refused:  # The nudge took the input out of the operator's domain.
                    continue
                if coarse:
                    checked.add(first.op_type)
                if fine < 0.8 * coarse:
                    deaf.append((case.name, name))
        self.assertEmpty(deaf)
        self.assertContainsSubset({"Erf", "GridSample", "LayerNormalization", "LSTM"}, checked)


if __name__ == "__main__":
    absltest.main()
