import torch
from absl.testing import absltest, parameterized
from torch.nn import functional

from touchstone.kernels import dimensions


def found(function, **shapes):
    """Each dimension, as its axes and its step."""

    def takes(shapes):
        try:
            function(*map(torch.ones, shapes.values()))
        except RuntimeError:
            return False
        return True

    each = dimensions.find(shapes, takes)
    return {" ".join(f"{name}{axis}" for name, axis in x.sizes): x.step for x in each}


class DimensionsTest(parameterized.TestCase):
    def test_a_product_of_square_matrices(self):
        self.assertEqual(found(torch.mm, a=(8, 8), b=(8, 8)), {"a0": 1, "a1 b0": 1, "b1": 1})

    def test_a_query_and_its_keys_keep_one_length(self):
        shapes = dict.fromkeys("qkv", (1, 8, 8))
        self.assertCountEqual(
            found(functional.scaled_dot_product_attention, **shapes),
            ["q0 k0 v0", "q1 k1 v1", "q2 k2 v2"],
        )

    def test_sizes_in_a_ratio(self):
        def gated(x, scale):
            return functional.glu(x) * scale

        self.assertEqual(found(gated, x=(4, 12), s=(6,)), {"x0": 1, "s0 x1": 1})

    def test_a_size_that_must_be_a_multiple(self):
        self.assertEqual(found(lambda x: x.unflatten(1, (4, -1)), x=(3, 16)), {"x0": 1, "x1": 4})

    def test_a_fixed_size_and_one_for_broadcasting(self):
        def function(x, y):
            return x @ torch.ones(5) + y.sum(1)

        self.assertEqual(found(function, x=(4, 5), y=(4, 1)), {"x0 y0": 1})


if __name__ == "__main__":
    absltest.main()
