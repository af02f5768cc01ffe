import json
from pathlib import Path

import numpy as np
from absl.testing import absltest

from touchstone.authoring import Suite, Tolerance, source
from touchstone.cases import testing
from touchstone.cases.errors import InputError
from touchstone.cases.golden import NoteKind
from touchstone.cases.io import folder
from touchstone.goldens import golden
from touchstone.verdicts import outputs

X = np.float32([3, 5, 7])


class GoldenTest(absltest.TestCase):
    def golden(self, body="y = Reciprocal(x)", **options):
        self.root = Path(self.create_tempdir())
        suite = Suite()
        graph = f"g (float[3] x) => (float[3] y) {{ {body} }}"
        suite.onnx("a", graph, opset=20, inputs={"x": X}, **options)
        return golden.onnx_golden(*source.build(suite, self.root, lambda name: True))

    def test_known_values_check_the_oracle(self):
        self.assertIn("float64", self.golden(known={"y": 1 / X}).oracle)
        with self.assertRaisesRegex(InputError, "disagrees with the known value"):
            self.golden(known={"y": [1 / 3, 1 / 5, 1.000001 / 7]})

    def test_supplied_values_are_kept_even_when_wrong(self):
        wrong = 1.01 / X
        case = self.golden(expected={"y": wrong})
        self.assertEmpty(outputs.compare(case, [{"y": np.nextafter(wrong, 0)}], None))
        self.assertNotEmpty(outputs.compare(case, [{"y": 1 / X}], None))

    def test_supplied_values_may_give_way_to_an_oracle_that_agrees(self):
        options = {"tolerances": [Tolerance(1e-3, 0, "lax")], "prefer_oracle": True}
        near = [{"y": 1.0001 / X}]
        self.assertNotEmpty(outputs.compare(self.golden(expected=near, **options), near, None))
        far = [{"y": 1.01 / X}]
        self.assertEmpty(outputs.compare(self.golden(expected=far, **options), far, None))

    def test_a_stored_golden_has_the_tests_of_the_whole_error_and_the_range(self):
        suite, root = Suite(), Path(self.create_tempdir())
        x = np.linspace(-3, 3, 512).astype(np.float16).reshape(16, 32)
        graph = "g (float16[16,32] x) => (float16[16,32] y) { y = Exp(x) }"
        suite.onnx("a", graph, opset=20, inputs={"x": x})
        golden.save(golden.onnx_golden(*source.build(suite, root, lambda _: True)), root / "out")
        case = folder.read(root / "out")
        (found,) = outputs.compare(case, [{"y": np.float16(1.002 * np.exp(x, dtype="f"))}], None)
        self.assertIn("every element is 0.20% too large", found.detail)
        self.assertEqual(case.answers[0].allowances["y"].bounds, (0, np.inf))

    def test_a_random_model_is_lifted_or_noted(self):
        lifted = self.golden("y = RandomUniformLike(x)")
        self.assertEqual([note.kind for note in lifted.notes], [NoteKind.LIFTED_NOISE])
        testing.assert_same(lifted.answers[0].expected["y"], lifted.input_sets[0]["noise_0"])
        (note,) = self.golden("y = RandomUniformLike(x)", expected={"y": X}).notes
        self.assertEqual(note.kind, NoteKind.RANDOM_MODEL)

    def test_a_golden_that_cannot_fail_is_flagged(self):
        self.assertEmpty(self.golden().notes)
        for weak in (
            self.golden("y = Div(x, x)"),
            self.golden(tolerances=[Tolerance(0, 9, "lax")]),
        ):
            self.assertEqual({note.kind for note in weak.notes}, {NoteKind.WEAK_GOLDEN})

    def test_other_runners_get_a_fixed_tolerance(self):
        def written(case):
            golden.save(case, self.root / "out")
            return json.loads((self.root / "out/data.json").read_text())

        self.assertBetween(written(self.golden("y = Exp(x)"))["rtol"], 1e-7, 1e-5)
        by_hand = self.golden(tolerances=[Tolerance(0.01, 0.001, "why")])
        self.assertEqual(written(by_hand), {"rtol": 0.01, "atol": 0.001})


if __name__ == "__main__":
    absltest.main()
