"""Generated graphs are valid, varied, and a function of their seed."""

import contextlib
import functools
import hashlib
import itertools
import os
import subprocess
import sys

import onnx
from absl.testing import absltest, parameterized

from touchstone.cases import graphs
from touchstone.hunt import knobs
from touchstone.hunt.graphs import growing, source
from touchstone.hunt.graphs.patterns.table import PATTERNS
from touchstone.hunt.knobs import InvalidChoices, Knobs, Recipe
from touchstone.numerics.refusals import Refused
from touchstone.oracle.graph.evaluator import Evaluator

COUNT = 1500


@functools.cache
def built(count=COUNT):
    made = []
    for plan in itertools.islice(knobs.steer(source.plan_graph, 0), count):
        with contextlib.suppress(InvalidChoices):
            made.append((*growing.build(plan.choices), plan.choices.recipe))
    return made


def content(model, inputs):
    return model.SerializeToString() + b"".join(x.tobytes() for x in inputs.values())


def digest():
    return hashlib.sha256(b"".join(content(m, x) for m, x, _ in built(300))).hexdigest()


class GrowingTest(parameterized.TestCase):
    @parameterized.parameters(*PATTERNS)
    def test_a_pattern_as_written_is_valid(self, name):
        model, inputs = growing.build(Knobs(Recipe(name)))
        onnx.checker.check_model(model, full_check=True)
        self.assertLen(Evaluator(model).run(inputs), len(model.graph.output))

    def test_nearly_all_have_an_answer(self):
        answered = 0
        for model, inputs, _ in built():
            with contextlib.suppress(Refused):
                Evaluator(model).run(inputs)
                onnx.checker.check_model(model, full_check=True)
                answered += 1
        self.assertGreater(answered, 0.93 * COUNT)

    def test_they_are_varied(self):
        models = [model for model, _, _ in built()]
        nodes = [node for model in models for node in graphs.all_nodes(model)]
        inputs = [x.type.tensor_type for model in models for x in model.graph.input]
        operators = {node.op_type for node in nodes}
        self.assertGreaterEqual(len(operators), 150)
        self.assertContainsSubset({"If", "Loop", "Scan", "QLinearConv"}, operators)
        self.assertGreaterEqual(len({x.elem_type for x in inputs}), 12)
        self.assertContainsSubset({8, 11, 24}, {m.opset_import[0].version for m in models})
        self.assertTrue(any(d.dim_param for x in inputs for d in x.shape.dim))
        self.assertTrue(any("" in node.input for node in nodes))
        self.assertTrue(any("" in node.output for node in nodes))
        self.assertTrue(any(model.functions for model in models))

    def test_a_seed_gives_the_same_bytes_in_any_process(self):
        code = "from touchstone.hunt.graphs import growing_test; print(growing_test.digest())"
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "77"}
        printed = subprocess.check_output([sys.executable, "-B", "-c", code], env=env, text=True)
        self.assertEqual(printed.strip(), digest())

    def test_a_recipe_makes_its_graph_again_with_no_chance(self):
        for model, inputs, recipe in built()[:400]:
            self.assertEqual(content(*growing.build(Knobs(recipe))), content(model, inputs), recipe)

    def test_a_step_can_be_left_out(self):
        relu, neg = ([str(x) for x in growing.STEP_OPTIONS].index(op) for op in ("Relu", "Neg"))
        recipe = Recipe("random", {"step 1": relu, "step 2": neg, "step 2.operand": 1})
        for kept, operators in ((recipe.turned, ["Relu", "Neg"]), (["step 2"], ["Neg"])):
            model, _ = growing.build(Knobs(recipe.keeping(kept)))
            self.assertEqual([node.op_type for node in model.graph.node], operators)

    def test_steering_tries_more_than_chance_does(self):
        def distinct(some):
            features = [each for plan in itertools.islice(some, 8000) for each in plan.features]
            return len(set(features)) / len(features)

        by_chance = map(source.plan_graph, itertools.count(0, knobs.RIVALS))
        self.assertGreater(distinct(knobs.steer(source.plan_graph, 0)), 1.1 * distinct(by_chance))


if __name__ == "__main__":
    absltest.main()
