import numpy as np
from absl.testing import absltest

from touchstone.cases import testing
from touchstone.numerics.refusals import Refused
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.reduce.onnx_graph import OnnxGraph
from touchstone.reduce.shrinker import Shrinker

CHAIN = """g (float[2, 4] x) => (float[2, 4] y) {
    a = Relu(x)  b = Exp(a)  c = Sub(b, x)  d = Neg(c)  e = Abs(d)  y = Floor(e) }"""


def graph():
    x = np.float32([[1, 2, 3, 4], [5, 6, 7, -8]])
    return OnnxGraph(testing.model(CHAIN), {"x": x}, lambda piece: {})


def operators(piece):
    return [node.op_type for node in piece.nodes]


class ShrinkerTest(absltest.TestCase):
    def test_it_keeps_just_the_nodes_and_elements_that_a_predicate_needs(self):
        def negates_to_minus_nine(candidate):
            piece = candidate.piece
            if not {"Sub", "Neg"} <= set(operators(piece)):
                return None
            try:
                outputs = Evaluator(piece.model).run(piece.inputs)
            except Refused:
                return None
            return outputs if any((abs(y) == 9).any() for y in outputs.values()) else None

        best = Shrinker().shrink(graph(), negates_to_minus_nine)
        self.assertEqual(operators(best.piece), ["Sub", "Neg"])
        self.assertEqual(best.piece.inputs["x"].tolist(), [[-8]])
        self.assertEqual(best.proof["d"].tolist(), [[-9]])

    def test_a_proof_may_be_any_value_but_none(self):
        best = Shrinker().shrink(graph(), lambda c: 0 if "Abs" in operators(c.piece) else None)
        self.assertEqual((operators(best.piece), best.piece.inputs["d"].size), (["Abs"], 1))

    def test_no_set_of_nodes_is_tried_twice(self):
        asked = []
        self.assertEmpty(Shrinker().cut(graph(), lambda c: asked.append(c.indices), range(6), [5]))
        self.assertCountEqual(asked, set(asked))
        self.assertIn(tuple(range(6)), asked)

    def test_the_best_so_far_outlasts_an_interruption(self):
        def holds(candidate):
            if len(candidate.indices) < 3:
                raise TimeoutError
            return True

        shrinker = Shrinker()
        self.assertRaises(TimeoutError, shrinker.shrink, graph(), holds)
        self.assertLen(shrinker.best.piece.nodes, 3)


if __name__ == "__main__":
    absltest.main()
