import contextlib
import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.cases import graphs
from touchstone.cases.case import SUPPLIED, Case, Format, Tolerance
from touchstone.cases.golden import NoteKind
from touchstone.cases.verdict import Verdict
from touchstone.check import harness
from touchstone.oracle.answer import onnx_answer
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.description import Description
from touchstone.runtimes.process import Outputs, RunFailed

f32 = np.float32
MODEL = onnx.parser.parse_model(
    """<ir_version: 10, opset_import: ["": 21]>
    g (float[6] x) => (float[6] y) <float s = {0.1}> {
        q = QuantizeLinear(x, s)
        d = DequantizeLinear(q, s)
        total = ReduceSum(d)
        y = Mul(x, total)
    }"""
)
X = f32([0.25, 0.45, 0.65, 0.85, 1.01, 1.21])  # The first four are near ties.
LEGAL = np.uint8([3, 4, 7, 8, 10, 12])


def outputs(q, factor=1.0):
    return {"q": q, "y": X * (q * f32(0.1)).sum() * f32(factor)}


@dataclasses.dataclass
class FakeProcess:
    """Gives `plain` for the model as it is, and `exposed` when it is asked for the integers."""

    plain: dict
    exposed: dict | None
    backend = Backend("fake", ("fake",))
    description = Description()
    versions = ()
    allowing = contextlib.nullcontext

    def wait_until_ready(self):
        pass

    def run(self, model, input_sets, names):
        assert [info.name for info in onnx.load(model).graph.output] == list(names)
        values = self.exposed if "q" in names else self.plain
        if values is None:
            raise RunFailed(Verdict.CRASH, "it cannot give integers")
        return Outputs([{name: values[name] for name in names}] * len(input_sets))


class ReplayTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        path = Path(self.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
        onnx.save(MODEL, path)
        (answer,) = onnx_answer(MODEL, [{"x": X}])
        self.case = Case(
            "case",
            {Format.ONNX: path},
            ({"x": X},),
            ("y",),
            (answer,),
            "oracle",
            operators=graphs.operators(MODEL),
            notes=answer.notes,
        )

    def check(self, plain, exposed, **changes):
        result = harness.check(
            dataclasses.replace(self.case, **changes), FakeProcess(plain, exposed)
        )
        return result.verdict, [note.kind for note in result.notes]

    def sharp(self):
        """Answers that leave no room for the ties, so that only a replay can excuse them."""
        (answer,) = self.case.answers
        strict = dataclasses.replace(
            answer.allowances["y"], error=f32([1e-5] * 6), alternatives=None
        )
        return {"answers": (dataclasses.replace(answer, allowances={"y": strict}),), "notes": ()}

    def test_a_replay_turns_a_weak_pass_into_a_sharp_one(self):
        self.assertEqual([note.kind for note in self.case.notes], [NoteKind.WEAK_GOLDEN])
        result = self.check(outputs(LEGAL), outputs(LEGAL))
        self.assertEqual(result, (Verdict.PASS, [NoteKind.REPLAYED]))

    def test_a_replay_finds_a_fault_that_the_ties_would_hide(self):
        faulty = outputs(LEGAL, 1.0001)
        self.assertEqual(self.check(faulty, faulty), (Verdict.MISMATCH, [NoteKind.REPLAYED]))

    def test_an_illegal_rounding_is_a_mismatch(self):
        faulty = outputs(np.uint8([3, 4, 7, 8, 11, 11]))
        result = harness.check(self.case, FakeProcess(faulty, faulty))
        self.assertEqual(result.verdict, Verdict.MISMATCH)
        self.assertIn("QuantizeLinear 'q' rounds 2 of 6 elements", result.message)

    @parameterized.parameters((None,), (outputs(LEGAL, 1.000001),))
    def test_without_a_replay_a_pass_stays_weak(self, exposed):
        result = self.check(outputs(LEGAL), exposed)
        self.assertEqual((result[0], {*result[1]}), (Verdict.PASS, {NoteKind.WEAK_GOLDEN}))

    def test_a_fault_that_goes_away_when_the_integers_are_exposed_is_not_excused(self):
        self.assertEqual(self.check(outputs(LEGAL, 3), outputs(LEGAL))[0], Verdict.MISMATCH)

    def test_a_replay_of_another_model_than_the_goldens_counts_for_nothing(self):
        swapped = onnx.parser.parse_model(onnx.printer.to_text(MODEL).replace("Mul", "Add"))
        onnx.save(swapped, self.case.models[Format.ONNX])
        own = {"q": LEGAL, "y": X + (LEGAL * f32(0.1)).sum()}
        self.assertEqual(self.check(own, own), (Verdict.MISMATCH, [NoteKind.WEAK_GOLDEN]))

    def test_only_identical_bits_excuse_a_difference(self):
        high = np.uint8([3, 5, 7, 9, 10, 12])
        self.assertEqual(self.check(outputs(high), outputs(high), **self.sharp())[0], Verdict.PASS)
        nearly = self.check(outputs(high), outputs(high, 1.0000002), **self.sharp())
        self.assertEqual(nearly[0], Verdict.MISMATCH)

    @parameterized.parameters(
        {"oracle": SUPPLIED},
        {"export_failures": {Format.PT2: "it was written in torch"}},
        {"tolerances": (Tolerance(0, 1e-5, "a reason"),)},
    )
    def test_the_graph_cannot_overrule_an_answer_from_elsewhere(self, **changes):
        high = outputs(np.uint8([3, 5, 7, 9, 10, 12]))
        self.assertEqual(self.check(high, high, **self.sharp(), **changes), (Verdict.MISMATCH, []))


if __name__ == "__main__":
    absltest.main()
