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


if __name__ == "__main__":
    absltest.main()
