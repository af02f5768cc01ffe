import numpy as np
from absl.testing import absltest, parameterized

from touchstone.numerics import derivation, judge
from touchstone.numerics.operation import Operation, Rounding
from touchstone.numerics.runs import OneByOne

X, W = (np.random.default_rng(seed).normal(size=(16, 16)) for seed in range(2))


def model(rounding, function, dtype):
    """One operation on arrays, which is all that a front end has to give."""
    inputs, types = [x.astype(dtype).astype(float) for x in (X, W)], [np.dtype(dtype)] * 2

    def run(visitor):
        def compute(operands):
            return [function(*operands)]

        operation = Operation("only", rounding, inputs, compute(inputs), types, types, compute)
        return {"y": visitor(operation)[0]}

    return OneByOne({"y": function(*inputs).astype(dtype)}, run)


class ScreenTest(parameterized.TestCase):
    @parameterized.product(
        operator=[(Rounding.PRODUCT, np.matmul), (Rounding.EXACT, np.maximum)],
        dtype=[np.float16, np.float32],
    )
    def test_it_clears_nothing_that_the_allowance_fails(self, operator, dtype):
        derived, outcomes = derivation.derive(model(*operator, dtype)), set()
        right = derived.expected["y"]
        for roundings in (0, 1, 2, 4, 8, 16, 32, 64):
            actual = (right * (1 + roundings * np.finfo(dtype).eps)).astype(dtype)
            passes = not judge.measure(actual, right, derived.allowances["y"]).wrong.any()
            outcomes.add(
                (passes, derivation.is_surely_right(model(*operator, dtype), {"y": actual}))
            )
        self.assertContainsSubset({(True, True), (False, False)}, outcomes)
        self.assertNotIn((False, True), outcomes)

    def test_it_clears_an_honest_product(self):
        honest = X.astype(np.float32) @ W.astype(np.float32)
        product = model(Rounding.PRODUCT, np.matmul, np.float32)
        self.assertTrue(derivation.is_surely_right(product, {"y": honest}))


if __name__ == "__main__":
    absltest.main()
