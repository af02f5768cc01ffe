import contextlib
import dataclasses
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from absl.testing import absltest, parameterized
from onnx import numpy_helper

from touchstone.cases import graphs, testing
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import NoteKind
from touchstone.cases.verdict import Verdict
from touchstone.check import harness, weak_golden
from touchstone.oracle import stages
from touchstone.oracle.answer import onnx_answer
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.description import Description
from touchstone.runtimes.process import Outputs, RunFailed
from touchstone.verdicts import outputs

OSCILLATOR = """g (float[64] x) => (float[64] y) <float rate = {1234567.1}, float gain = {0.7}> {
    phase = Mul(x, rate)
    wave = Sin(phase)
    y = Mul(wave, gain)
}"""
# Exactly, the length is just over 3. In float32 it is 3.
DURATION = """g (float[1] x) => (float[n] y)
<float step = {0.1}, float zero = {0}, float one = {1}> {
    length = Mul(x, step)
    whole = Ceil(length)
    end = Squeeze(whole)
    y = Range(zero, end, one)
}"""
COUNTS = f"""g (float[64] x) => (float[64] y) <float[64] w = {{{", ".join(["2.5"] * 64)}}}> {{
    amount = Mul(x, w)
    y = Round(amount)
}}"""
# In float16 the masked scores fall on multiples of 8.
MASKED = """g (float16[64] x) => (float16[64] y) <float mask = {-10000}, float gain = {0.7}> {
    shift = CastLike(mask, x)
    scores = Add(x, shift)
    shares = Softmax(scores)
    factor = CastLike(gain, x)
    y = Mul(shares, factor)
}"""
TAIL = "g (float[4] x) => (float[4] y) { p = Sigmoid(x) y = Log(p) }"
X = np.random.default_rng(0).uniform(0.5, 1, 64).astype(np.float32)


@dataclasses.dataclass
class Double:
    """onnxruntime with a weight scaled: always, or only unless or if it must show more outputs."""

    weight: str = ""
    factor: float = 1.0001
    when_exposed: tuple[bool, ...] = (False, True)
    backend = Backend("double", ("double",))
    description = Description()
    versions = ()
    allowing = contextlib.nullcontext

    def wait_until_ready(self):
        pass

    def run(self, path, input_sets, names):
        model = onnx.load(path)
        for tensor in model.graph.initializer:
            if tensor.name == self.weight and (len(names) > 1) in self.when_exposed:
                scaled = numpy_helper.to_array(tensor) * np.float32(self.factor)
                tensor.CopyFrom(numpy_helper.from_array(np.asarray(scaled), tensor.name))
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return Outputs([dict(zip(names, session.run(None, x), strict=True)) for x in input_sets])


class StagesTest(parameterized.TestCase):
    def golden(self, graph=OSCILLATOR, x=X):
        path = testing.save(Path(self.create_tempdir()), graph)
        model, inputs = onnx.load(path), ({"x": x},)
        answers, operators = tuple(onnx_answer(model, inputs)), graphs.operators(model)
        case = Case(
            "c", {Format.ONNX: path}, inputs, ("y",), answers, "oracle", operators=operators
        )
        return weak_golden.measured(case)

    def check(self, case, double):
        result = harness.check(case, double)
        return result.verdict, {note.kind for note in result.notes}

    def test_stages_end_only_where_noise_is_magnified(self):
        model = testing.model(OSCILLATOR)
        self.assertEqual([*stages.find_cuts(model, [{"x": X}])], ["phase"])
        self.assertEmpty(stages.find_cuts(model, [{"x": X / 1e6}]))

    def test_a_weak_pass_becomes_a_sharp_one(self):
        case = self.golden()
        self.assertIn(NoteKind.WEAK_GOLDEN, {note.kind for note in case.notes})
        self.assertEqual(self.check(case, Double()), (Verdict.PASS, {NoteKind.REPLAYED}))

    @parameterized.parameters(("gain", 1.00001), ("rate", 1.000001))
    def test_a_small_fault_in_either_stage_is_caught(self, weight, factor):
        self.assertEqual(self.check(self.golden(), Double(weight, factor))[0], Verdict.MISMATCH)

    def test_the_golden_alone_would_miss_it(self):
        case = self.golden()
        actual = Double("gain", 1.001).run(case.models[Format.ONNX], case.input_sets, ["y"])
        self.assertEmpty(outputs.compare(case, actual, None))

    def test_another_run_cannot_vouch_for_the_real_one(self):
        verdict, notes = self.check(self.golden(), Double("gain", when_exposed=(False,)))
        self.assertEqual((verdict, notes), (Verdict.PASS, {NoteKind.WEAK_GOLDEN}))

    def test_a_crash_of_the_run_with_inner_tensors_is_noted(self):
        class Crashing(Double):
            def run(self, path, input_sets, names):
                if len(names) > 1:
                    raise RunFailed(Verdict.CRASH, "it died")
                return super().run(path, input_sets, names)

        notes = harness.check(self.golden(COUNTS), Crashing()).notes
        self.assertIn("with inner tensors as outputs, it is crash: it died", str(notes))

    def test_another_run_can_show_a_fault(self):
        verdict, _ = self.check(self.golden(), Double("gain", when_exposed=(True,)))
        self.assertEqual(verdict, Verdict.MISMATCH)

    def test_another_model_cannot_overrule_the_golden(self):
        case = self.golden()
        other = testing.save(Path(self.create_tempdir()), OSCILLATOR.replace("0.7", "70.0"))
        swapped = dataclasses.replace(case, models={Format.ONNX: other})
        self.assertEqual(self.check(swapped, Double())[0], Verdict.MISMATCH)

    def test_right_stages_do_not_excuse_a_lost_number(self):
        result = harness.check(self.golden(TAIL, np.float32([-2, -15, -17.5, -25])), Double())
        self.assertIn("is -inf", result.message)

    def test_a_backend_may_go_on_from_more_digits_than_it_shows(self):
        case = self.golden(MASKED, np.float16(8 * X - 4))
        self.assertEqual(self.check(case, Double()), (Verdict.PASS, {NoteKind.WEAK_GOLDEN}))
        self.assertIn("'scores', from Add", harness.check(case, Double("mask", 1.02)).message)

    def test_a_weight_behind_a_rounding_is_seen(self):
        case = self.golden(COUNTS)
        actual = Double("w").run(case.models[Format.ONNX], case.input_sets, ["y"])
        self.assertEmpty(outputs.compare(case, actual, None))
        self.assertEqual(self.check(case, Double()), (Verdict.PASS, {NoteKind.REPLAYED}))
        self.assertIn("'amount', from Mul", harness.check(case, Double("w")).message)

    def test_a_weight_that_shows_anyway_needs_no_replay(self):
        case = self.golden(
            COUNTS.replace("y = Round(amount)", "r = Round(amount) y = Add(r, amount)")
        )
        self.assertEqual(self.check(case, Double()), (Verdict.PASS, set()))

    def test_a_near_tie_may_change_a_shape(self):
        case = self.golden(DURATION, np.float32([30]))
        self.assertLen(case.answers[0].expected["y"], 4)
        verdict, notes = self.check(case, Double())
        self.assertEqual((verdict, NoteKind.REPLAYED in notes), (Verdict.PASS, True))
        self.assertEqual(self.check(case, Double("step", 0.999))[0], Verdict.MISMATCH)


if __name__ == "__main__":
    absltest.main()
