import dataclasses
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.cases.case import Case, Format, Tolerance
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer, Note, NoteKind
from touchstone.cases.rewriting import Rewritten
from touchstone.cases.verdict import Gap, Verdict
from touchstone.check import harness, older_version
from touchstone.numerics.judge import Allowance
from touchstone.runtimes import backend
from touchstone.runtimes.description import Description
from touchstone.runtimes.process import Process

X = np.float32([1, -2, 3])
NEGATE = "g (float[3] x) => (float[3] y) { y = Neg(x) }"
DOUBLED = Note(NoteKind.CONVERTED, "doubled")


def doubled(case, folder):
    changed = dataclasses.replace(case, input_sets=({"x": 2 * X},))
    yield Rewritten(case, changed, (DOUBLED,), lambda outputs: {"y": outputs["y"] / 2})


def twice(case, folder):
    return [Rewritten(case, case)] * 2


class HarnessTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.process = cls.enter_context(Process(backend.resolve("onnxruntime")))

    def check(self, graph=NEGATE, x=X, y=-X, opset=20, derived=True, **fields):
        path = testing.save(Path(self.create_tempdir()), graph, opset=opset)
        answer = Answer({"y": y}, {"y": Allowance()} if derived else {})
        case = Case("c", {Format.ONNX: path}, ({"x": x},), ("y",), (answer,), **fields)
        return harness.check(case, self.process)

    def test_tells_right_from_wrong(self):
        self.assertEqual(self.check().verdict, Verdict.PASS)
        wrong = self.check(y=X)
        self.assertEqual(wrong.verdict, Verdict.MISMATCH)
        self.assertEqual(wrong.actual[0]["y"].tolist(), [-1, 2, -3])

    def test_a_backends_own_values_are_noted(self):
        notes = self.check(oracle="backend onnxruntime").notes
        self.assertEqual([note.kind for note in notes], [NoteKind.SELF_COMPARISON])
        self.assertEmpty(self.check(oracle="backend torch").notes)

    @parameterized.parameters((-X, Verdict.PASS), (X, Verdict.MISMATCH))
    def test_the_fallback_is_noted_with_any_verdict(self, y, verdict):
        result = self.check(y=y, derived=False)
        self.assertEqual(result.verdict, verdict)
        self.assertRegex(str(*result.notes), "^fallback tolerance: .* 'y', so it is rtol 1e-05")

    def test_an_opset_that_is_only_too_new_is_lowered_if_the_case_asks(self):
        result = self.check(opset=29, adapt=True)
        self.assertEqual(result.verdict, Verdict.PASS)
        self.assertIn("opset 28, not 29", result.notes[0].detail)
        result = self.check(opset=29)
        self.assertEqual(result.verdict, Verdict.UNSUPPORTED)
        self.assertRegex(result.message, "till opset 28\nA changed model would run: .* opset 28")

    @parameterized.parameters("int4", "uint4", "int2", "bfloat16", "float8_e4m3fn")
    def test_onnxruntime_takes_and_gives_types_that_numpy_lacks(self, name):
        x = np.array([1, 0, 1], getattr(ml_dtypes, name))
        declared = name.replace("_", "")
        to = testing.model(f"g ({declared} x) => () {{}}").graph.input[0].type.tensor_type.elem_type
        widen = f"g ({declared}[3] x) => (float[3] y) {{ y = Cast<to = 1>(x) }}"
        narrow = f"g (float[3] x) => ({declared}[3] y) {{ y = Cast<to = {to}>(x) }}"
        for graph, values in ((widen, (x, x.astype("f"))), (narrow, (x.astype("f"), x))):
            result = self.check(graph, *values, opset=25)
            self.assertEqual(result.verdict, Verdict.PASS, result.message)

    def test_a_provider_that_is_given_no_node_does_not_pass(self):
        def on(*providers):
            options = {"providers": [f"{name}ExecutionProvider" for name in providers]}
            tuned = dataclasses.replace(self.process.backend, options=options)
            with mock.patch.object(self.process, "backend", tuned):
                return self.check()

        for result in (on("Azure"), on("Azure", "CPU")):
            self.assertEqual(result.verdict, Verdict.UNSUPPORTED)
            self.assertIn("AzureExecutionProvider was given no node", result.message)
        self.assertEqual([note.kind for note in on("CPU", "Azure").notes], [NoteKind.PARTLY_RUN])
        self.assertEmpty(on("CPU").notes)

    def test_a_gap_on_the_case_hides_no_other_failure(self):
        path = testing.save(Path(self.create_tempdir()), NEGATE)
        gaps = {Format.ONNX: Gap((Verdict.MISMATCH,), "3 of 3 elements", "A wrong export.")}

        def result(*expected):
            answers = tuple(Answer({"y": y}) for y in expected)
            inputs = ({"x": X},) * len(answers)
            case = Case("c", {Format.ONNX: path}, inputs, ("y",), answers, gaps=gaps)
            return harness.check(case, self.process)

        self.assertTrue(result(*[X] * 7).is_known_gap)
        self.assertFalse(result(*[X] * 6, X[:2]).expected)

    def check_rewritten(self, path):
        with mock.patch.object(Process, "description", Description(rewrites=(path,))):
            return self.check()

    def test_a_backends_rewrite_runs_in_place_of_the_case_which_is_still_what_is_judged(self):
        result = self.check_rewritten(f"{__name__}:doubled")
        self.assertEqual((result.verdict, result.notes), (Verdict.PASS, (DOUBLED,)))

    @parameterized.parameters(
        ("no.such:rewrite", "cannot import"),
        ("math:pi", "not a function"),
        (f"{__name__}:twice", "made 2 input sets of the case's 1"),
    )
    def test_a_bad_rewrite(self, path, message):
        self.assertRaisesRegex(InputError, message, self.check_rewritten, path)

    def test_unavailable_comes_before_a_missing_model(self):
        case = Case("c", {}, ({},), (), export_failures={Format.ONNX: "it broke"})
        result = harness.check(case, self.process)
        self.assertEqual((result.verdict, result.message[-8:]), (Verdict.UNSUPPORTED, "it broke"))
        with Process(backend.Backend("none", ("/no/such/program",))) as missing:
            self.assertEqual(harness.check(case, missing).verdict, Verdict.UNAVAILABLE)


class GivenOutputsTest(absltest.TestCase):
    def check(self, *given, answer=None):
        answer = answer or Answer({"y": -X}, {"y": Allowance()})
        case = Case("c", {}, ({"x": X},), ("y",), (answer,))
        return harness.check_outputs(case, given, "phone")

    def test_tells_right_from_wrong(self):
        right = self.check({"y": -X})
        self.assertEqual((right.verdict, right.backend, right.notes), (Verdict.PASS, "phone", ()))
        for wrong in ({"y": X}, {"z": -X}, {"y": -X[:2]}, {}):
            self.assertEqual(self.check(wrong).verdict, Verdict.MISMATCH)

    def test_a_pass_has_the_notes_of_a_run(self):
        overflowing = Answer({"y": -1.01 * X}, {"y": Allowance(None, -X[None], "Mul overflows")})
        for answer, kind in ((overflowing, "weak golden"), (Answer({"y": -X}), "fallback")):
            self.assertStartsWith(str(*self.check({"y": -X}, answer=answer).notes), kind)

    def test_nothing_to_compare_is_no_pass(self):
        self.assertRaisesRegex(InputError, "each input set: 1, not 0", self.check)
        with self.assertRaisesRegex(InputError, "no expected values"):
            harness.check_outputs(Case("c", {}, (), ()), [], "phone")


class InconclusiveTest(parameterized.TestCase):
    def check(self, *pairs, allowance=None, **fields):
        """Each pair is the expected and the actual values of one input set."""
        expected, actual = ([{"y": np.float32(y)} for y in ys] for ys in zip(*pairs, strict=True))
        answers = tuple(
            Answer(y, {"y": allowance or Allowance(np.full(y["y"].shape, 109))}) for y in expected
        )
        case = Case("c", {}, ({},) * len(pairs), ("y",), answers, **fields)
        return harness.check_outputs(case, actual, "device")

    def test_one_element_far_off(self):
        result = self.check(([1, 2, 3], [1, 2, 3]), ([np.inf, -30, 1], [np.inf, -1, 1]))
        self.assertEqual((result.verdict, result.expected), (Verdict.INCONCLUSIVE, False))
        self.assertEqual(
            result.message,
            "output 'y' of input set 1: 1 of 3 elements are right only if the model magnifies "
            "rounding that much; the worst, at [1], is -1.0, expected -30.0",
        )

    def test_a_mask_beside_it_is_no_measure_of_an_error(self):
        self.assertEqual(self.check(([-1e9, -17], [-1e9, -14])).verdict, Verdict.INCONCLUSIVE)

    @parameterized.parameters(np.nan, np.inf, 0)
    def test_what_an_overflow_gives(self, value):
        allowance = Allowance(np.zeros(2), np.float32([[1, value]]), "Mul 'p' overflows")
        self.assertEqual(self.check(([1, 2], [1, 2]), allowance=allowance).verdict, Verdict.PASS)
        result = self.check(([1, 2], [1, value]), allowance=allowance)
        self.assertEqual(result.verdict, Verdict.INCONCLUSIVE)
        self.assertIn("right only if Mul 'p' overflows", result.message)

    def test_the_other_side_of_a_near_tie_is_a_pass(self):
        allowance = Allowance(np.zeros(2), np.float32([[1, 3]]))
        self.assertEqual(self.check(([1, 2], [1, 3]), allowance=allowance).verdict, Verdict.PASS)

    @parameterized.named_parameters(
        ("close", [([-30, 1], [-29, 1])]),
        ("cancelled", [([1e-9, 1], [1e-7, 1])]),
        ("vanished_in_one_set", [([0.5, 1], [0.5, 1]), ([1e-30, 1e-20], [0, 0])]),
        ("zero", [([0], [1e-8])]),
        ("scalar", [(1, 1.01)]),
        ("empty", [([], [])]),
    )
    def test_an_error_that_is_small_for_its_output_is_a_pass(self, pairs):
        result = self.check(*pairs)
        self.assertEqual((result.verdict, result.notes), (Verdict.PASS, ()))

    def test_what_a_hand_set_tolerance_allows_is_a_pass(self):
        loose = (Tolerance(0, 100, "Any value will do."),)
        self.assertEqual(self.check(([-30, 1], [-1, 1]), tolerances=loose).verdict, Verdict.PASS)


class OlderVersionTest(absltest.TestCase):
    def test_an_operator_that_changed_keeps_its_opset(self):
        model = testing.model("g (float[2, 2] x) => (float[2, 2] y) { y = Softmax(x) }", 14)
        self.assertIsNone(older_version.restamp(model, {"opsets": {"": 12}}))
        self.assertEqual(older_version.restamp(model, {"opsets": {"": 13}}), "opset 13, not 14")

    def test_an_opset_that_we_do_not_know_is_kept(self):
        self.assertIsNone(older_version.restamp(testing.model(NEGATE, 99), {"opsets": {"": 20}}))


if __name__ == "__main__":
    absltest.main()
