import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases.golden import Answer, NoteKind
from touchstone.check.weak_golden import weak_outputs
from touchstone.numerics.judge import Allowance


def notes_on(tensor, error):
    return weak_outputs([Answer({"y": tensor}, {"y": Allowance(np.array(error))})])


class WeaknessTest(parameterized.TestCase):
    @parameterized.parameters(
        (np.float32([3, 3]), 0, "is constant (3.0)"),
        (np.array([True, True]), 0, "is constant (True)"),
        (np.array(["a", "a"], object), 0, "is constant (a)"),
        (np.array([np.nan, np.nan], ml_dtypes.bfloat16), 0, "is all NaN"),
        (np.float32([1, -2, 3]), 0.5, "may be off by 0.5 where its values are about 2"),
        (np.float32([0, 0, 0, 1, 3]), [0, 0, 0, 1, 1], "may be off by 1"),
        (np.float32([1000, 1001]), 1, "varies by less than its allowed error"),
    )
    def test_flags(self, tensor, error, reason):
        (note,) = notes_on(tensor, error)
        self.assertEqual(note.kind, NoteKind.WEAK_GOLDEN)
        self.assertIn(f"output 'y' {reason}", note.detail)

    @parameterized.parameters(
        (np.float32([1, -2, 3]), 0.01),
        (np.float32([np.nan, 1]), 0.01),
        (np.float32([np.inf, -np.inf]), 0),
        (np.complex64([1j, 2j]), 0.01),
        (np.int64([2**60, 2**60 + 1]), 0),
        (np.array(np.nan), 9),
        (np.float32([1]), 9),
        (np.zeros((0, 3)), 9),
    )
    def test_leaves_alone(self, tensor, error):
        self.assertEmpty(notes_on(tensor, error))

    def test_names_the_weak_tensor_of_a_sequence(self):
        (note,) = weak_outputs([Answer({"y": [np.arange(3), np.ones(3)], "z": None})])
        self.assertIn("'y[1]'", note.detail)


if __name__ == "__main__":
    absltest.main()
