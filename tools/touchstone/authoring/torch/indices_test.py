from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from absl.testing import absltest, parameterized

from touchstone.authoring import Draw, Uniform
from touchstone.authoring.file_case import FileOptions
from touchstone.authoring.torch import indices, program_file
from touchstone.cases.inputs import InputPlan
from touchstone.cases.signature import Port

TABLE = torch.zeros(4, 4)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def ports(**shapes):
    return [Port(name, dtype=np.dtype(np.int64), shape=shape) for name, shape in shapes.items()]


def draw(function, seed=0, **shapes):
    (inputs,), _ = indices.draw(InputPlan(seed=seed), ports(**shapes), lambda: Function(function))
    return inputs


class IndicesTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("index_add", lambda i: TABLE.index_add(0, i, TABLE), 0, 3),
        ("gather", lambda i: TABLE[0].exp().gather(0, i), 0, 3),
        ("embedding", lambda i: F.embedding(i, TABLE[:2]), 0, 1),
        ("cross_entropy", lambda i: F.cross_entropy(TABLE[:, :3], i), 0, 2),
        ("from_1", lambda i: F.embedding(i - 1, TABLE), 1, 4),
        ("offsets", lambda i: F.embedding_bag(torch.arange(4), TABLE, i), 0, 3),
    )
    def test_they_span_the_valid_range(self, function, low, high):
        for seed in range(5):
            drawn = draw(function, seed, i=(4,))["i"]
            self.assertEqual((drawn.min(), drawn.max()), (low, high))

    def test_a_lone_index_is_not_0(self):
        self.assertEqual(draw(lambda i: TABLE[:2][i], i=())["i"], 1)

    def test_an_input_that_was_valid_keeps_its_values(self):
        (plain,), _ = InputPlan().make(ports(word=(9,), kind=(9,)))
        drawn = draw(
            lambda word, kind: torch.zeros(99)[word] + TABLE[0, kind], word=(9,), kind=(9,)
        )
        np.testing.assert_array_equal(drawn["word"], plain["word"])
        self.assertEqual(drawn["kind"].max(), 3)

    def test_inputs_that_are_added_fit_together(self):
        drawn = draw(lambda a, b: TABLE[a + b], a=(30,), b=(30,))
        self.assertLess((drawn["a"] + drawn["b"]).max(), 4)
        self.assertTrue(drawn["a"].any() and drawn["b"].any())

    def test_a_scatter_writes_each_place_once(self):
        drawn = draw(lambda i: TABLE.scatter(1, i, TABLE), i=(4, 4))["i"]
        np.testing.assert_array_equal(np.sort(drawn), [range(4)] * 4)

    def test_a_size_that_nobody_gave_makes_room(self):
        module, both = Function(lambda x, i: x[i]), ports(x=("n",), i=(5,))
        (inputs,), notes = indices.draw(InputPlan(), both, lambda: module)
        self.assertEqual((inputs["i"].max(), [note.detail for note in notes]), (3, ["n = 4"]))
        (inputs,), _ = indices.draw(InputPlan(dims={"n": 1}), both, lambda: module)
        self.assertLen(inputs["x"], 1)

    def test_a_range_that_was_given_stays(self):
        plan, module = InputPlan([{"i": Uniform(7, 8), "j": Draw()}]), Function(TABLE.index_select)
        (inputs,), _ = indices.draw(plan, ports(j=(), i=(2,)), lambda: module)
        self.assertEqual(inputs["i"].tolist(), [7, 7])

    def test_a_program_file(self):
        path = Path(self.create_tempdir(), "m.pt2")
        example = (torch.zeros(6, dtype=torch.int64),)
        torch.export.save(torch.export.export(torch.nn.Embedding(3, 2), example), path)
        case, *_ = program_file.draft(path, FileOptions(sets=2), None)
        self.assertEqual([inputs["input"].max() for inputs in case.input_sets], [2, 2])


if __name__ == "__main__":
    absltest.main()
