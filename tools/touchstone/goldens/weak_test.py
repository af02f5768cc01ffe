"""What a golden says that it cannot see, and how it draws to see more."""

import dataclasses
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from touchstone.authoring import Suite, Uniform, source
from touchstone.cases import testing
from touchstone.cases.golden import NoteKind
from touchstone.cases.io import folder
from touchstone.goldens import golden
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.verdicts import outputs

f32 = np.float32
X = f32(np.linspace(-1, 1, 8))
BRANCHES = """y = If(c) <then_branch = t () => (float[8] a) { a = Tanh(x) },
                         else_branch = e () => (float[8] b) { b = Sin(x) }>"""


def constant(name, value):
    return f"{name} = Constant<value = float {{{value}}}>()"


class GoldenTestCase(parameterized.TestCase):
    def draft(self, graph, **options):
        suite, root = Suite(), Path(self.create_tempdir())
        suite.onnx("a", graph, opset=20, **options)
        (draft,) = source.build(suite, root, lambda name: True)
        folder.write(draft, root / "a")  # As between Bazel's actions.
        return folder.read(root / "a", draft=True)

    def weak(self, case):
        return " ".join(n.detail for n in case.notes if n.kind is NoteKind.WEAK_GOLDEN)


class NoteTest(GoldenTestCase):
    def notes(self, body, output="float[8]", x=X):
        graph = f"g (float[{x.size}] x, bool c) => ({output} y) {{ {body} }}"
        return self.weak(golden.onnx_golden(self.draft(graph, inputs={"x": x, "c": True})))

    @parameterized.parameters(
        ("l = Log(x) y = ReduceMean<keepdims = 0>(l)", "float", "Log 'l', ReduceMean 'y'"),
        (f"{constant('k', 9)} g = Greater(x, k) y = Compress(x, g)", "float[?]", "Compress 'y'"),
        (f"{constant('k', 99)} p = Add(x, k) t = Tanh(p) y = Mul(t, x)", "float[8]", "Tanh 't'"),
        (f"{constant('k', 0)} e = Exp(x) m = Mul(e, k) y = Add(m, x)", "float[8]", ": Exp 'e'"),
        ("e = Exp(x) y = Where(c, x, e)", "float[8]", ": Exp 'e'"),
        (BRANCHES, "float[8]", "never run: Sin 'b'"),
    )
    def test_names_the_nodes_and_the_input_set(self, body, output, named):
        self.assertRegex(self.notes(body, output), f"on input set 0, .*{named}$")

    def test_a_single_loose_value_is_weak(self):
        self.assertIn("Log 'y'", self.notes("s = Sigmoid(x) y = Log(s)", "float[1]", f32([-15])))

    @parameterized.parameters(
        ("m = ReduceMax(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e) y = Div(e, s)", "float[8]"),
        ("unused = Log(x) y = Exp(x)", "float[8]"),
        ("e = Exp(x) s = Shape(e) y = Expand(x, s)", "float[8]"),
        ("e = Exp(x) y = ReduceMean<keepdims = 0>(e)", "float"),
        (f"{constant('k', 6)} y = Min(x, k)", "float[8]"),
        ("t = Tanh(x) y = Sign(t)", "float[8]"),
    )
    def test_what_no_inputs_could_show_is_no_weakness(self, body, output):
        self.assertEmpty(self.notes(body, output))

    def test_a_large_graph_is_sampled_where_it_is_suspect(self):
        chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(400))
        hidden = f"{constant('k', 0)} e = Exp(x) m = Mul(e, k) v0 = Add(m, x)"
        notes = self.notes(f"{hidden} {chain} y = Sin(v400)")
        self.assertEndsWith(notes, "among those sampled: Exp 'e'")

    def test_a_cast_that_overflows_is_named(self):
        body = f"{constant('k', 1e6)} p = Mul(x, k) h = Cast<to = 10>(p) f = Cast<to = 1>(h)"
        self.assertIn("Cast 'h' overflows", self.notes(f"{body} y = Div(x, f)"))


class RedrawTest(GoldenTestCase):
    def catches(self, case, graph):
        mutant = Evaluator(testing.model(graph))
        return bool(outputs.compare(case, [mutant.run(each) for each in case.input_sets], None))

    @parameterized.parameters(
        (BRANCHES, "Tanh", "Exp"),
        (BRANCHES, "Sin", "Exp"),
        ("l = Log(x) m = ReduceMean(l) y = Add(x, m)", "Log", "Sqrt"),
        (f"{constant('k', 6)} y = Min(x, k)", "Min(x, k)", "Identity(x)"),
        (f"{constant('k', 1e3)} p = Mul(x, k) y = Tanh(p)", "Tanh", "Erf"),
        (
            "k = Constant<value = int64 {77}>() e = Equal(i, k) n = Neg(x) y = Where(e, n, x)",
            "Neg",
            "Exp",
        ),
    )
    def test_draws_until_a_fault_shows(self, body, right, wrong):
        graph = f"g (float[8] x, bool c, int64[8] i) => (float[8] y) {{ {body} }}"
        case = golden.onnx_golden(self.draft(graph))
        self.assertEmpty(self.weak(case))
        self.assertFalse(self.catches(case, graph))
        self.assertTrue(self.catches(case, graph.replace(right, wrong)))

    def test_a_batch_grows_if_one_row_leaves_a_node_idle(self):
        graph = "g (float[n, 4] x) => (float[n, 4] y) { m = ReduceMax(x, a) y = Add(x, m) }"
        graph = graph.replace("{ m", "{ a = Constant<value = int64[1] {0}>() m")
        self.assertTrue(
            self.catches(golden.onnx_golden(self.draft(graph)), graph.replace("Max", "Min"))
        )

    def test_inputs_that_the_model_rejects_are_drawn_again(self):
        graph = """g (float[6] x, int64[9] i) => (float[9] y) <int64 k = {1}> {
            j = Add(i, k) y = Gather(x, j) }"""
        case = golden.onnx_golden(self.draft(graph))
        self.assertGreater(len(np.unique(case.input_sets[0]["i"])), 2)

    @parameterized.parameters(
        ("y = Tanh(x)", {}),
        ("l = Log(x) m = ReduceMean(l) y = Add(x, m)", {"inputs": {"x": Uniform(-1, 1)}}),
    )
    def test_inputs_stay_if_they_are_good_or_were_asked_for(self, body, options):
        draft = self.draft(f"g (float[8] x) => (float[8] y) {{ {body} }}", **options)
        (inputs,) = golden.onnx_golden(draft).input_sets
        testing.assert_same(inputs["x"], draft.input_sets[0]["x"])

    def test_where_there_is_room_for_one_set_it_is_replaced(self):
        draft = self.draft("g (float[8] x) => (float[1] y) { l = Log(x) y = ReduceMean(l) }")
        freedom = dataclasses.replace(draft.freedom, more_sets=False)
        (answer,) = golden.onnx_golden(dataclasses.replace(draft, freedom=freedom)).answers
        self.assertTrue(np.isfinite(answer.expected["y"]).all())


class SuppliedTest(GoldenTestCase):
    NORM = """g (float16[4] x) => (float16[4] y) {
        p = Mul(x, x) m = ReduceMean(p) s = Sqrt(m) y = Div(x, s) }"""

    @parameterized.parameters((100, 0), (1e-5, np.inf))
    def test_leaving_a_types_range_is_right_only_if_no_answer_was_given(self, scale, lost):
        x = np.float16(f32([3, 4, 1, 2]) * scale)
        right = np.float16(f32(x) / np.sqrt(np.mean(f32(x) ** 2)))
        for options, fails in (({}, False), ({"expected": {"y": right}}, True)):
            case = golden.onnx_golden(self.draft(self.NORM, inputs={"x": x}, **options))
            self.assertEmpty(outputs.compare(case, [{"y": right}], None))
            differences = outputs.compare(case, [{"y": np.full(4, lost, np.float16)}], None)
            self.assertEqual(bool(differences), fails)

    def test_an_overflow_is_not_lost_in_a_cast(self):
        graph = self.NORM.replace(
            "s = Sqrt(m)", "f = Cast<to = 1>(m) r = Sqrt(f) s = Cast<to = 10>(r)"
        )
        (answer,) = golden.onnx_golden(self.draft(graph, inputs={"x": [900, 400, 1, 2]})).answers
        self.assertEqual(answer.allowances["y"].overflow, "Mul 'p' overflows float16")
        self.assertIsNone(answer.allowances["y"].without_overflow().alternatives)

    def test_nothing_far_from_a_given_answer_passes(self):
        graph = "g (float[1] x) => (float[1] y) { s = Sigmoid(x) y = Log(s) }"
        case = golden.onnx_golden(self.draft(graph, inputs={"x": [-15]}, expected={"y": [-15]}))
        self.assertEmpty(outputs.compare(case, [{"y": f32([-15.1])}], None))
        self.assertNotEmpty(outputs.compare(case, [{"y": f32([-13.5])}], None))


if __name__ == "__main__":
    absltest.main()
