"""Random models through every verb, and backends whose generators are wrong."""

import contextlib
import dataclasses
import gc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from absl.testing import absltest, parameterized

from touchstone import api
from touchstone.cases import graphs, lifting, testing
from touchstone.cases.golden import NoteKind
from touchstone.cases.io import folder
from touchstone.cases.verdict import Verdict
from touchstone.check import harness
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.description import Description
from touchstone.runtimes.process import Outputs, RunFailed

X = np.float32([[0.25, 0.5, 0.75], [0.1, 0.9, 0.3]])
NORMAL = "n = RandomNormalLike<mean = 1.0, scale = 2.0>(x) y = Add(x, n)"
UNIFORM = "n = RandomUniform<shape = [2, 3], low = -1.0, high = 3.0>() y = Add(x, n)"
DROPOUT = "y, mask = Dropout(x, ratio, on)"
COIN = "y = Bernoulli(x)"
CHOICE = "n = Multinomial<sample_size = 3>(x) y = Cast<to = 1>(n)"
TWINS = "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)"
SCALED = testing.model("""g (float[3] x, float scale) => (float[3] y) {
    n = RandomNormalLike(x) m = Mul(n, scale) e = Exp(x) y = Add(e, m)
}""")


def model(body, opset=17, shape="n, 3"):
    constants = "<float ratio = {0.2}, bool on = {1}>" * ("Dropout" in body)
    graph = f"g (float[{shape}] x) => (float[{shape}] y) {constants} {{ {body} }}"
    return testing.model(graph, opset)


def kinds(result):
    return [note.kind for note in result.notes]


def tearDownModule():
    api.close()


@dataclasses.dataclass
class Double:
    """onnxruntime, but for what `fault` does to the outputs of models of random nodes alone."""

    fault: Callable = lambda outputs: outputs
    lacks: str = ""
    backend = Backend("double", ("double",))
    description = Description()
    versions = ()

    def wait_until_ready(self):
        pass

    def allowing(self, times):
        return contextlib.nullcontext()

    def run(self, path, input_sets, names):
        loaded = onnx.load(path)
        if self.lacks in graphs.operators(loaded):
            raise RunFailed(Verdict.UNSUPPORTED, f"no {self.lacks}")
        if loaded.graph.node[0].op_type == "Bernoulli":  # Its own is wrong.
            rng = np.random.default_rng(0)
            chances = [chance for inputs in input_sets for chance in inputs.values()]
            runs = [[np.float32(rng.random(chance.shape) < chance)] for chance in chances]
        else:
            onnxruntime.set_seed(1234567)
            session = onnxruntime.InferenceSession(path)
            runs = [session.run(list(names), inputs) for inputs in input_sets]
        if loaded.graph.name == "probes":
            runs = map(self.fault, runs)
        return Outputs([dict(zip(names, outputs, strict=True)) for outputs in runs])


def first(change):
    return lambda outputs: [change(outputs[0]), *outputs[1:]]


def with_one(value):
    return first(
        lambda y: np.where(np.arange(y.size).reshape(y.shape) == 1, y.dtype.type(value), y)
    )


class RandomTestCase(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.out = Path(self.create_tempdir(), "out")

    def golden(self, source, inputs=None, **keywords):
        api.golden(source, inputs, out=self.out, **keywords)
        return folder.read(self.out)


class GeneratorsTest(RandomTestCase):
    @parameterized.parameters(NORMAL, UNIFORM, DROPOUT, COIN, CHOICE, TWINS)
    def test_a_right_one_passes(self, body):
        result = harness.check(self.golden(model(body), {"x": X}), Double())
        self.assertEqual(result.verdict, Verdict.PASS, result.message)
        self.assertIn(NoteKind.LIFTED_NOISE, kinds(result))

    @parameterized.parameters(
        (NORMAL, first(np.transpose), r"gives float32\[515, 509\], not float32\[509, 515\]"),
        (NORMAL, first(lambda y: y if y.size > 99 else y[:1]), r"not float32\[3, 3\]"),
        (NORMAL, first(np.float64), "gives float64"),
        (NORMAL, with_one(np.inf), "such as inf, lie outside"),
        (NORMAL, first(lambda y: y + np.float32(0.05)), "their mean is 1.0"),
        (NORMAL, first(lambda y: 1 + (y - 1) * np.float32(1.02)), "their deviation is 2.0"),
        (NORMAL, first(lambda y: 1 + 2 * np.sign(y - 1)), "of them are below"),
        (NORMAL, first(lambda y: y[np.arange(len(y)) // 2]), "along axis 0 are not independent"),
        (UNIFORM, with_one(3.001), "such as 3.001, lie outside -1 to 3"),
        (UNIFORM, first(np.ones_like), "their deviation is 0"),
        (TWINS, lambda ys: [ys[0]] * len(ys), "not independent of those of RandomNormalLike 'a'"),
        (COIN, first(lambda y: 1 - y), "100.0% of .* draws are 1, not 0.0%"),
        (COIN, with_one(2), "neither 0 nor 1"),
        (CHOICE, with_one(5), "none of 5 classes"),
        (CHOICE, first(lambda y: np.where(y == 1, 2, y)), "0.0% of .* draws are class 1"),
        (DROPOUT, first(lambda y: y * np.float32(1.0001)), "what it keeps is 1.0001"),
        (DROPOUT, lambda ys: [ys[0], ~ys[1]], "its mask is not"),
        (DROPOUT, lambda ys: [0 * ys[0], ys[1] & False], "100.0% of .* are dropped, not 20.0%"),
    )
    def test_a_wrong_one_fails(self, body, fault, message):
        result = harness.check(self.golden(model(body), {"x": X}), Double(fault))
        self.assertEqual(result.verdict, Verdict.MISMATCH)
        self.assertRegex(result.message, f"draws wrongly: .*{message}")

    def test_equal_seeds_may_give_equal_draws(self):
        case = self.golden(model(TWINS.replace("Like", "Like<seed = 1.0>")), {"x": X})
        self.assertEqual(harness.check(case, Double()).verdict, Verdict.PASS)

    def test_a_backend_without_the_node_does_not_pass_on_lifted_noise(self):
        result = harness.check(
            self.golden(model(NORMAL), {"x": X}), Double(lacks="RandomNormalLike")
        )
        self.assertEqual(result.verdict, Verdict.UNSUPPORTED)

    def test_a_generator_that_cannot_be_run_apart_leaves_a_weak_pass(self):
        def refuse(outputs):
            raise RunFailed(Verdict.ERROR, "too large")

        result = harness.check(self.golden(model(NORMAL), {"x": X}), Double(refuse))
        self.assertEqual((result.verdict, kinds(result)[-1]), (Verdict.PASS, NoteKind.WEAK_GOLDEN))


class LiftingTest(RandomTestCase):
    def run_lifted(self, source, **inputs):
        lifted, noises = lifting.lift(source)
        onnx.checker.check_model(lifted, full_check=True)
        rng = np.random.default_rng(0)
        return Evaluator(lifted).run(inputs | {each.name: each.draw(rng) for each in noises})["y"]

    @parameterized.parameters(
        ("y = RandomNormalLike<mean = 1.0, scale = 2.0>(x)", 1, 2),
        ("y = RandomUniformLike<low = 2.0, high = 5.0>(x)", 3.5, 0.866),
        (COIN, 0.25, 0.433),
        (DROPOUT, 0.25, 0.125),
    )
    def test_the_law_is_kept(self, body, mean, deviation):
        y = self.run_lifted(model(body), x=np.full((9000, 3), 0.25, np.float32))
        np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=deviation / 25)

    def test_a_choice_follows_the_softmax(self):
        y = self.run_lifted(model(CHOICE), x=np.log(np.float32([[1, 3, 6]] * 3000)))
        np.testing.assert_allclose(
            np.bincount(np.int64(y).flat) / y.size, [0.1, 0.3, 0.6], atol=0.02
        )

    def test_each_call_and_each_turn_has_noise_of_its_own(self):
        source = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17, "my": 1]>
            g (float[3] x) => (float[4, 6] y) <int64 turns = {4}, bool go = {1}> {
                y = Loop(turns, go) <body = b (int64 i, bool c) => (bool d, float[6] both) {
                    d = Identity(c)
                    low = my.Outer<from = 10.0>(x)
                    high = my.Outer<from = 15.0>(x)
                    both = Concat<axis = 0>(low, high)
                }>
            }
            <domain: "my", opset_import: ["my": 1]>
            Outer<from>(x) => (y) { y = my.Inner<from: float = @from>(x) }
            <domain: "my", opset_import: ["": 17]>
            Inner<from, to: float = 20.0>(x) => (y) {
                y = RandomUniformLike<low: float = @from, high: float = @to>(x)
            }""")
        y = self.run_lifted(source, x=X[0])
        self.assertLen(np.unique(y), y.size)
        self.assertTrue((y >= [10] * 3 + [15] * 3).all() and (y < 20).all(), y)
        self.assertEqual(api.check(source)[0].verdict, Verdict.PASS)

    @parameterized.parameters((7, "2, 3"), (9, "n, 3"), (10, "n, 3"), (11, "n, m"), (21, "n, 3"))
    def test_opsets(self, opset, shape):
        for body in (NORMAL, CHOICE):
            (result,) = api.check(model(body, opset, shape), {"x": X})
            self.assertEqual(result.verdict, Verdict.PASS, result)

    def test_what_cannot_be_lifted_does_not_pass(self):
        with self.assertRaisesRegex(api.NothingToCompare, "random model: before opset 9"):
            api.check(model(NORMAL, 8))

    def test_drawn_chances_are_valid(self):
        case = self.golden(model(COIN, shape="8, 3"))
        for inputs in case.input_sets:
            self.assertTrue(((inputs["x"] >= 0) & (inputs["x"] <= 1)).all())

    def test_a_dropout_that_cannot_drop_is_left_alone(self):
        source = model(DROPOUT)
        source.graph.initializer[1].int32_data[0] = 0
        self.assertEqual(lifting.lift(source), (source, []))

    def test_the_lifted_model_goes_with_its_case(self):
        from touchstone.goldens import golden

        case = self.golden(model(NORMAL), {"x": X})
        draft = dataclasses.replace(case, models={"onnx": case.original}, original=None)
        path = golden.lifted(draft).models["onnx"]
        gc.collect()
        self.assertFalse(path.parent.exists())


class VerbsTest(RandomTestCase):
    def test_the_same_seed_gives_the_same_noise(self):
        noises = [self.golden(model(NORMAL), seed=s).input_sets[0]["noise_0"] for s in (1, 1, 2)]
        self.assertEqual([np.array_equal(noises[0], n) for n in noises], [True, True, False])

    def test_npz_comes_with_the_model_that_takes_it(self):
        api.golden(model(NORMAL), out=self.out, format="npz")
        session = onnxruntime.InferenceSession(self.out / "lifted.onnx")
        (y,) = session.run(None, dict(np.load(self.out / "input.npz")))
        np.testing.assert_allclose(y, np.load(self.out / "output.npz")["y"], 1e-6)

    def test_actual_outputs_of_the_lifted_model(self):
        y = self.golden(model(NORMAL), {"x": X}).answers[0].expected["y"]
        right, wrong = (api.check(self.out, actual={"y": each})[0] for each in (y, y * 1.0001))
        self.assertEqual((right.verdict, wrong.verdict), (Verdict.PASS, Verdict.MISMATCH))
        self.assertIn("generators were not checked", str(right))

    def test_actual_outputs_of_unknown_noise_get_no_verdict(self):
        with self.assertRaisesRegex(
            api.NothingToCompare, "'y' depends on the noise(?s:.)*--actual"
        ):
            api.check(model(NORMAL), {"x": X}, actual={"y": X})

    def test_a_rare_event_is_an_effect_of_noise(self):
        with self.assertRaises(api.NothingToCompare):
            api.check(model(COIN), {"x": X * 1e-9}, actual={"y": 0 * X})

    @parameterized.parameters("actual", "expected")
    def test_noise_that_is_turned_off_leaves_a_sharp_verdict(self, keyword):
        inputs, y = {"x": X[0], "scale": np.float32(0)}, np.exp(X[0])
        right, wrong = (
            api.check(SCALED, inputs, **{keyword: {"y": each}})[0] for each in (y, y * 1.000005)
        )
        self.assertEqual((right.verdict, wrong.verdict), (Verdict.PASS, Verdict.MISMATCH))

    def test_expected_values_of_unknown_noise_are_noted(self):
        (result,) = api.check(model(NORMAL), {"x": X}, expected={"y": X})
        self.assertRegex(str(result), "random model: .* only the same generator")

    def test_values_from_a_backend_are_of_lifted_noise(self):
        self.golden(model(NORMAL), from_backend="torch")
        self.assertEqual(api.check(self.out)[0].verdict, Verdict.PASS)

    def test_explain_names_a_wrong_generator(self):
        found = api.explain(model(COIN), {"x": X})  # onnxruntime gives 1 with the chance 1 - p.
        self.assertEqual((found.culprit, found.op_type), ("kernel", "Bernoulli"))


if __name__ == "__main__":
    absltest.main()
