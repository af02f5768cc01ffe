import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases.case import Case, Dropout, Fallback, Tolerance
from touchstone.cases.golden import Answer
from touchstone.numerics.judge import Allowance
from touchstone.verdicts import outputs

f32 = np.float32


def differences(actual, expected, allowance=None, backend="b", **fields):
    answer = Answer({"y": expected}, {"y": allowance} if allowance else {})
    case = Case("c", {}, ({},), ("y",), (answer,), **fields)
    return "\n".join(map(str, outputs.compare(case, [{"y": actual}], backend)))


class CompareTest(parameterized.TestCase):
    def test_says_which_output_how_many_and_the_worst(self):
        self.assertEqual(
            differences(f32([[1, 2.5, 5]]), f32([[1, 2, 3]]), Allowance(f32([[0.25] * 3]))),
            "output 'y' of input set 0: 2 of 3 elements differ; the worst, at [0, 2], is 5.0, "
            "expected 3.0 (off by 2, allowed 0.25)",
        )

    def test_the_worst_is_wrong_even_where_minus_zero_is_allowed(self):
        self.assertIn("at [0]", differences(f32([2, 1]), f32([1, 1]), Allowance(f32([-0.0, 1]))))

    @parameterized.named_parameters(
        ("dtype", np.float64([1]), f32([1]), r"got float64\[1\], expected float32\[1\]"),
        ("shape", f32([[1]]), f32([1]), r"got float32\[1, 1\]"),
        ("empty_shape", f32([[], []]), f32([]), r"got float32\[2, 0\]"),
        ("big_integer", np.int64([2**60 + 1]), np.int64([2**60]), "is 1152921504606846977"),
        ("boolean", np.array([True]), np.array([False]), "is True, expected False"),
        ("string", np.array(["a"], object), np.array(["A"], object), "is 'a', expected 'A'"),
        ("int4", np.array([1], ml_dtypes.int4), np.array([2], ml_dtypes.int4), "1 of 1"),
        ("new_nan", f32([np.nan]), f32([1]), "is nan"),
        ("lost_nan", f32([1]), f32([np.nan]), "expected nan"),
        ("lost_infinity", f32([3e38]), f32([np.inf]), "expected inf"),
        ("other_infinity", f32([-np.inf]), f32([np.inf]), "is -inf"),
        ("scalar", np.array(np.inf, f32), np.array(1, f32), r"at \[\]"),
        ("sequence_length", [f32([1])], [], "got a sequence of 1"),
        ("sequence_item", [f32([np.nan])], [f32([1])], r"output 'y\[0\]'"),
        ("optional", None, f32([1]), "got an empty optional"),
    )
    def test_no_tolerance_excuses(self, actual, expected, message):
        huge = (Tolerance(1e30, 1e300, "test"),)
        self.assertRegex(differences(actual, expected, tolerances=huge), message)
        self.assertEmpty(differences(expected, expected))

    def test_a_broken_allowance_excuses_nothing(self):
        self.assertNotEmpty(differences(f32([2]), f32([1]), Allowance(f32([np.nan]))))
        self.assertNotEmpty(differences(f32([np.nan]), f32([1]), Allowance(f32([np.inf]))))

    def test_names_must_match(self):
        case = Case("c", {}, ({},), ("y",), (Answer({"y": f32([1])}),))
        for actual in ({"z": f32([1])}, {}, {"y": f32([1]), "z": f32([1])}):
            self.assertIn("not ['y']", str(*outputs.compare(case, [actual], "b")))

    @parameterized.product(fill=[-1e9, -1e4, np.finfo(f32).min], masked=[1, 20, 999])
    def test_a_mask_does_not_widen_the_fallback(self, fill, masked):
        expected = f32([-1.23, *[fill] * masked])
        self.assertEmpty(differences(np.nextafter(expected, 0), expected))
        self.assertIn("at [0]", differences(f32([-1.231, *expected[1:]]), expected))

    def test_the_user_can_set_the_fallback(self):
        def passes(**bounds):
            return not differences(f32([1.01, 0.01]), f32([1, 0]), fallback=Fallback(**bounds))

        tried = [passes(), passes(rtol=0.02), passes(atol=0.02), passes(rtol=0.02, atol=0)]
        self.assertEqual(tried, [False, True, True, False])

    def test_the_default_is_tight_at_any_scale(self):
        for scale in (f32(1e-20), f32(1), f32(1e20)):
            expected = f32([1, 2, 3]) * scale
            self.assertEmpty(differences(np.nextafter(expected, 0), expected))
            self.assertNotEmpty(differences(expected * f32(1.0001), expected))

    def test_the_most_specific_tolerance_applies(self):
        tolerances = (Tolerance(0, 2, "all"),)
        tolerances += (Tolerance(0, 0, "exact", backend="strict"), Tolerance(0, 0, "z", output="z"))
        self.assertEmpty(differences(f32([2]), f32([1]), tolerances=tolerances))
        self.assertNotEmpty(
            differences(f32([2]), f32([1]), backend="strict", tolerances=tolerances)
        )

    def test_a_near_tie_allows_its_alternatives_and_nothing_between(self):
        tie = Allowance(None, np.int64([[5, 1]]))
        self.assertEmpty(differences(np.int64([5, 1]), np.int64([0, 1]), tie))
        self.assertNotEmpty(differences(np.int64([3, 1]), np.int64([0, 1]), tie))


class DropoutTest(parameterized.TestCase):
    KEPT = np.full((1000, 2), 2, f32)
    DRAWS = np.random.default_rng(0).random((1000, 2))

    @parameterized.parameters(
        (DRAWS[:, :1] < 0.5, "^$"),
        (DRAWS < 0.5, "only partly dropped"),
        (DRAWS[:, :1] < 0.7, "are dropped, not 50.0%"),
        (1, "0.0% of 1000 are dropped"),
        (0, "100.0% of 1000 are dropped"),
        ((DRAWS[:, :1] < 0.5) / 2, "is 1.0, expected 2.0"),
    )
    def test_checks_the_scale_the_groups_and_the_rate(self, mask, message):
        actual = (self.KEPT * mask).astype(f32)
        self.assertRegex(differences(actual, self.KEPT, dropout=Dropout(0.5, (1,))), message)


if __name__ == "__main__":
    absltest.main()
