import numpy as np
import onnx
from absl.testing import absltest

from touchstone.cases import graphs, testing

NESTED = """g (float x, float z, bool c, int64 n) => (float y) {
    y = Loop(n, "", x) <body = b (int64 i, bool go, float s) => (bool go, float t) <float w = {1}> {
        own = Add(s, w)
        t = If(c) <then_branch = p () => (float u) { u = Mul(own, x) },
                   else_branch = q () => (float z) {}>
    }>
}"""


class NamesReadTest(absltest.TestCase):
    def test_it_has_what_subgraphs_take_at_any_depth_and_nothing_that_they_define(self):
        (loop,) = testing.model(NESTED).graph.node
        self.assertEqual(graphs.names_read(loop), ["n", "x", "c", "z"])


CHAIN = """g (float[2] x) => (float[2] y) <float[2] v = {1, 2}, float[2] w = {3, 4}> {
    a = Add(x, v)  n = Shape(a)  b = Mul(a, w)  y = Reshape(b, n)
}"""


class GraphTest(absltest.TestCase):
    def test_dependents_stop_at_a_tensor_that_is_not_followed(self):
        graph = graphs.Graph(testing.model(CHAIN))
        self.assertEqual(graph.dependents(["a"]), {"a", "n", "b", "y"})
        self.assertEqual(graph.dependents(["a"], graph.holds_values), {"a", "b", "y"})

    def test_an_extracted_model_is_valid_and_has_only_the_weights_that_it_reads(self):
        graph, x = graphs.Graph(testing.model(CHAIN)), np.ones(2, np.float32)
        shape = onnx.numpy_helper.from_array(np.int64([2]), "n")
        nodes = graph.ancestors(["y"], lambda name: name not in ("a", "n"))
        piece = graph.extract(nodes, [graphs.declare("a", x)], [graphs.declare("y", x)], [shape])
        onnx.checker.check_model(piece, full_check=True)
        self.assertEqual([node.op_type for node in piece.graph.node], ["Mul", "Reshape"])
        self.assertEqual([tensor.name for tensor in piece.graph.initializer], ["w", "n"])


if __name__ == "__main__":
    absltest.main()
