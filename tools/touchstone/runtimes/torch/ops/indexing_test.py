from absl.testing import absltest, parameterized

from touchstone.runtimes.torch.testing import assert_same, floats, int64s, run, run_all


class IndexingTest(parameterized.TestCase):
    def test_top_k_prefers_the_lower_index(self):
        values, indices = run_all("TopK", 9, [floats([1, 5, 5, 5])], 2, k=2)
        assert_same(values, floats([5, 5]))
        assert_same(indices, int64s([1, 2]))

    def test_scatter_9(self):
        y = run("Scatter", 9, floats([1, 2, 3]), int64s([2, 0]), floats([8, 9]))
        assert_same(y, floats([9, 2, 8]))

    def test_integer_scatter_mean_rounds_down_and_does_not_overflow(self):
        x = int64s([2**63 - 1, -1])
        y = run("ScatterElements", 29, x, int64s([0, 1]), int64s([2**63 - 3, 0]), reduction="mean")
        assert_same(y, int64s([2**63 - 2, -1]))

    @parameterized.parameters((9, [0, 0]), (11, [0, 1]))
    def test_one_hot_of_a_negative_index(self, opset, expected):
        assert_same(
            run("OneHot", opset, int64s([-1]), int64s(2), floats([0, 1])), floats([expected])
        )

    def test_unique_in_order_of_appearance(self):
        outputs = run_all("Unique", 11, [int64s([7, 3, 7, 5])], 4, sorted=0)
        expected = [[7, 3, 5], [0, 1, 3], [0, 1, 0, 2], [2, 1, 1]]
        self.assertEqual([y.tolist() for y in outputs], expected)


if __name__ == "__main__":
    absltest.main()
