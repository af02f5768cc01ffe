import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases import input_hints, signature, testing
from touchstone.cases.draws import Draw, Normal, Uniform
from touchstone.cases.errors import InputError
from touchstone.cases.inputs import InputPlan

PAIR = "g (float[n, 3] a, int32[n, m] b) => (float[n, 3] y) { y = Neg(a) }"


def make(graph=PAIR, spec=None, **plan):
    model = testing.model(graph)
    return input_hints.make(InputPlan([spec or {}], **plan), signature.inputs(model), model)


class InputsTest(parameterized.TestCase):
    def test_the_seed_decides_the_values(self):
        first, again, other = (make(seed=seed)[0][0]["a"].tolist() for seed in (1, 1, 2))
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_one_input_does_not_change_another(self):
        self.assertEqual(make()[0][0]["b"].tolist(), make(spec={"a": Normal()})[0][0]["b"].tolist())

    def test_each_size_gives_an_input_set(self):
        sets, notes = make(dims={"n": [1, 4], "m": 2})
        self.assertEqual([each["b"].shape for each in sets], [(1, 2), (4, 2)])
        self.assertEmpty(notes)

    def test_a_chosen_size_is_reported(self):
        (values,), notes = make(spec={"a": Draw(shape=[5, 3])})
        self.assertEqual(values["b"].shape, (5, 32))
        self.assertEqual([note.detail for note in notes], ["m = 32"])

    def test_a_range_leaves_out_its_end(self):
        (values,), _ = make(spec={"b": Uniform(5, 8)}, dims={"n": 9})
        self.assertEqual(np.unique(values["b"]).tolist(), [5, 6, 7])

    def test_initializers_listed_as_inputs_are_not_fed(self):
        (values,), _ = make("g (float x, float w = {2}) => (float y) { y = Mul(x, w) }")
        self.assertEqual({name: value.shape for name, value in values.items()}, {"x": ()})

    def test_indices_stay_valid_and_masks_stay_masks(self):
        (values,), _ = make("""
            g (int64[9, 9] ids, float[9, 9] attention_mask) => (float[9, 9] y)
            <float[3] t = {1, 2, 3}> {
                moved = Transpose(ids)
                picked = Gather(t, moved)
                y = Mul(picked, attention_mask)
            }""")
        self.assertEqual(np.unique(values["ids"]).tolist(), [0, 1, 2])
        self.assertEqual(np.unique(values["attention_mask"]).tolist(), [0, 1])
        self.assertTrue(values["attention_mask"][:, 0].all())

    @parameterized.parameters(
        ("float[5, 2] x, int64[99] i", "a = Tanh(x) y = Gather(a, i)", 5),
        ("float[n, m] x, int64[999] i", "y = Gather<axis = -1>(x, i)", 32),
        ("float[n, 2] x, int64[99] i", "y = Gather(x, i)", 8),
        ("float[99, 3] x, int64[99] i", "a = Neg(x) y = SoftmaxCrossEntropyLoss(a, i)", 3),
        ("float[1, 4, 1] x, int64[99, 2] i", "y = GatherND(x, i)", 4),
    )
    def test_indices_take_every_value_of_the_size_that_they_index(self, inputs, body, size):
        (values,), _ = make(f"g ({inputs}) => (float[] y) {{ {body} }}")
        self.assertEqual(np.unique(values["i"]).tolist(), list(range(size)))

    @parameterized.parameters(("ScatterElements", "6", "6"), ("ScatterND", "6, 1", "6"))
    def test_a_scatter_gets_no_index_twice(self, operator, indices, updates):
        (values,), _ = make(
            f"g (float[6] x, int64[{indices}] i, float[{updates}] u) => (float[6] y)"
            f"{{ y = {operator}(x, i, u) }}"
        )
        self.assertCountEqual(values["i"].flat, range(6))

    @parameterized.product(shape=["2, 8, 1", "1, 2", "4, 1, 1", "1, 1, 3"], seed=[0, 1, 2, 3])
    def test_a_mask_hides_something(self, shape, seed):
        (values,), _ = make(
            f"g (float[{shape}] mask) => (float[] y) {{ y = Neg(mask) }}", seed=seed
        )
        self.assertEqual(np.unique(values["mask"]).tolist(), [0, 1])

    def test_a_loop_turns(self):
        sets, _ = make(
            """g (int64 n, bool go, float x) => (float y) { y = Loop(n, go, x) <body =
                b (int64 i, bool c, float s) => (bool d, float t) {
                    d = Identity(c) t = Cos(s) }> }""",
            sets=50,
        )
        self.assertTrue(all(each["n"] > 1 and each["go"] for each in sets))

    @parameterized.parameters(
        ({"spec": {"c": Draw()}}, "no input 'c'"),
        ({"spec": {"a": [[1, 2]]}}, r"is float32\[1, 2\]"),
        ({"spec": {"b": Uniform(0, 2**40)}}, "does not fit int32"),
        ({"spec": {"a": Uniform(1, 1)}}, "is empty"),
        ({"dims": {"k": 1}}, "no input has a dimension named 'k'"),
        ({"dims": {"n": [1, 2]}, "sets": 3}, "different numbers of sets"),
        ({"dims": {"n": 10**9}}, "the limit is"),
        ({"sets": 0}, "from 1 to"),
    )
    def test_refuses(self, arguments, message):
        with self.assertRaisesRegex(InputError, message):
            make(**arguments)


if __name__ == "__main__":
    absltest.main()
