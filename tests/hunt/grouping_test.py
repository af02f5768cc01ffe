"""What a hunt makes of chosen graphs, on the real onnxruntime."""

import contextlib
import dataclasses
from pathlib import Path
from unittest import mock

from absl.testing import absltest, parameterized

from touchstone import api
from touchstone.cases.verdict import Verdict
from touchstone.explain import testing as planted
from touchstone.explain.backend_runner import BackendRunner, pass_names
from touchstone.hunt import attempts, findings, session, summary, triage
from touchstone.hunt.graphs import growing
from touchstone.hunt.graphs.patterns.table import PATTERNS
from touchstone.hunt.graphs.source import Graphs
from touchstone.hunt.knobs import RIVALS, InvalidChoices, Knobs, Plan, Recipe
from touchstone.hunt.outcome import Outcome
from touchstone.runtimes import backend
from touchstone.verdicts.result import Result

HEALTHY = Recipe("mish")
# The CPU's transformers that a default session runs on any x86 machine.
TRANSFORMERS = """
AttentionFusion BiasGeluFusion CommonSubexpressionElimination ConstantFolding ConstantSharing
ConvActivationFusion DoubleQDQPairsRemover DynamicQuantizeMatMulFusion EmbedLayerNormFusion
FastGeluFusion GatherSliceToSplitFusion GatherToSliceFusion GeluFusionL2 GemmActivationFusion
LayerNormFusionL1 LayerNormFusionL2 Level1_RuleBasedTransformer Level2_RuleBasedTransformer
MatMulAddFusion MatMulIntegerToFloatFusion MatMulScaleFusion MatmulTransposeFusion NhwcTransformer
QDQSelectorActionTransformer QuickGeluFusion ReshapeFusion SimplifiedLayerNormFusion
SkipLayerNormFusion SliceConcatToSpaceToDepthFusion TransposeOptimizer
""".split()  # noqa: SIM905


def turned(pattern, **options):
    """The recipe in which those knobs have those options. `__` is a dot, and `_` a space."""
    knobs = {}
    for name, option in options.items():
        name = name.replace("__", ".").replace("_", " ")
        for knobs[name] in range(1, 200):
            choices = Knobs(Recipe(pattern, knobs))
            with contextlib.suppress(InvalidChoices):
                growing.build(choices)
            if str(choices.chosen.get(name)) == str(option):
                break
        else:
            raise AssertionError(f"{name} is never {option}")
    return Recipe(pattern, knobs)


class Chosen(Graphs):
    def __init__(self, recipes):
        super().__init__()
        self._recipes = recipes

    def plan(self, seed):
        return Plan(Knobs(self._recipes[seed // RIVALS % len(self._recipes)]), [])


class GroupingTest(parameterized.TestCase):
    def hunt(self, *recipes, name="onnxruntime"):
        settings = session.HuntSettings(
            Path(self.create_tempdir()), 0, session.Length(len(recipes))
        )
        with BackendRunner(backend.resolve(name), 2, start_timeout=100) as runner:
            session.greet(runner)
            session.HuntSession(runner, Chosen(recipes), settings, found := Outcome()).run(
                lambda: None
            )
        self.assertEqual(found.tried, len(recipes))
        return found

    def test_the_patterns_reach_the_passes_that_they_are_written_for(self):
        source, reached = Graphs(), set()
        with BackendRunner(backend.resolve("onnxruntime"), 100) as runner:
            for name in PATTERNS:
                trial = source.make(Knobs(Recipe(name, {growing.FOLLOWED: 1})))
                listed = runner.run(trial.draft, runner.description.optimizer.list_applied)
                reached.update(pass_names(listed[0]))
        self.assertContainsSubset(TRANSFORMERS, reached)

    def test_one_cause_is_one_finding_and_two_in_a_pass_are_two(self):
        found = self.hunt(
            turned("reciprocal_product", type="int32", input__shape=(2, 3), opset=13),
            turned("reciprocal_product", type="int64"),
            turned("reciprocal_product", type="int32", opset=12),
            turned("reciprocal_product", Div__operand_0__shape=(1, 1, 1, 1, 1)),
            HEALTHY,
        )
        self.assertEqual(
            [(x.passes, x.count) for x in found.findings], [(("DivMulFusion",), n) for n in (3, 1)]
        )
        self.assertEqual(found.findings[0].causes[0].traits, ("type",))
        for finding in found.findings:
            self.assertEqual((finding.repro_nodes, finding.script_fails), (2, True))
            self.assertEqual(api.check(finding.repro)[0].verdict, "mismatch")
            off = {"optimization_level": "disable"}
            self.assertEqual(api.check(finding.repro, options=off)[0].verdict, "pass")

    def test_a_kernels_fault_is_one_finding_in_any_graph(self):
        step = turned("random", step_1="Sigmoid", step_2="Tanh", step_3="Relu")
        path = planted.backend_file(Path(self.create_tempdir()), "scale", "Tanh")
        (finding,) = self.hunt(step, HEALTHY, Recipe("tanh_gelu"), name=path).findings
        self.assertEqual((finding.culprit, finding.op_type), ("kernel", "Tanh"))
        self.assertEqual((finding.count, finding.repro_nodes), (3, 1))

    def test_a_loss_on_purpose_is_listed_apart(self):
        found = self.hunt(Recipe("low_bit_weights"), HEALTHY)
        self.assertTrue(found.ok)
        (loss,) = found.lossy
        self.assertIn("'session.qdq_matmulnbits_accuracy_level', '1'", loss.spelled)

    def test_a_hunt_that_gives_up_says_so(self):
        self.enter_context(mock.patch.object(session, "_GIVE_UP", 3))
        limit = turned("random", step_1="GRU", type="float64")
        settings = session.HuntSettings(Path(self.create_tempdir()), 0, session.Length(100))
        with BackendRunner(backend.resolve("onnxruntime"), 100) as runner:
            source = Chosen([HEALTHY, *[limit] * 5])
            session.HuntSession(runner, source, settings, found := Outcome()).run(lambda: None)
        self.assertEqual(found.tried, 4)
        self.assertIn("It gave up early: 3 trials in a row could not be", summary.text(found))

    def test_a_slow_engine_gets_no_batch_that_outlasts_the_hunt(self):
        clock, sizes = [0.0], []
        for module in (session, attempts):
            self.enter_context(
                mock.patch.object(module, "time", mock.Mock(monotonic=lambda: clock[0]))
            )

        class Slow(BackendRunner):
            def run_all(self, cases):
                sizes.append(len(cases))
                clock[0] += 1.4 * len(cases)
                return super().run_all(cases)

        settings = session.HuntSettings(Path(self.create_tempdir()), 0, session.Length(seconds=10))
        with Slow(backend.resolve("onnxruntime"), 100) as runner:
            session.HuntSession(runner, Chosen([HEALTHY]), settings, found := Outcome()).run(
                lambda: None
            )
        self.assertEqual(max(sizes), 2)
        self.assertBetween(found.seconds, 10, 13)

    @parameterized.parameters(0, 100)
    def test_a_compiler_is_given_its_time(self, compile_seconds):
        timeouts = []

        class Watched(BackendRunner):
            def run_all(self, cases):
                timeouts.append(self.timeout)
                return super().run_all(cases)

        described = {"compile_seconds": compile_seconds}
        compiler = dataclasses.replace(backend.resolve("onnxruntime"), described=described)
        settings = session.HuntSettings(
            Path(self.create_tempdir()), 0, session.Length(2), timeout=10
        )
        with Watched(compiler, 600) as runner:
            session.HuntSession(runner, Chosen([HEALTHY]), settings, Outcome()).run(lambda: None)
        self.assertBetween(timeouts[0], compile_seconds + 1, compile_seconds + 10)

    def test_a_failure_that_there_is_no_time_to_explain_is_still_a_finding(self):
        self.enter_context(mock.patch.object(findings, "_SECONDS_TO_EXPLAIN", 0))
        (finding,) = self.hunt(turned("reciprocal_product", type="int32")).findings
        self.assertTrue(finding.out_of_time)
        self.assertEqual(api.check(finding.repro)[0].verdict, "mismatch")

    def test_a_documented_loss_is_listed_and_is_no_finding(self):
        found = self.hunt(Recipe("quantizers_in_a_row", {"grid.scale": 2}))
        self.assertEmpty(found.findings)
        (loss,) = found.lossy
        self.assertIn("disable_double_qdq_remover", loss.spelled)

    def test_a_failure_that_does_not_come_again_is_no_documented_loss(self):
        source, result = Graphs(), Result("once", "onnxruntime", Verdict.MISMATCH)
        failure = triage.FailedTrial(source.make(Knobs(HEALTHY)), result, triage.VALUES)
        with BackendRunner(backend.resolve("onnxruntime"), 20, start_timeout=100) as runner:
            session.greet(runner)
            self.assertIsNone(triage.Triage(runner, source, self.fail).loss(failure))

    def test_a_stated_limit_is_no_finding(self):
        found = self.hunt(turned("random", step_1="GRU", type="float64"), HEALTHY)
        self.assertEqual((found.findings, found.unsupported), ([], 1))

    @parameterized.parameters(("crash", "crash"), ("hang", "timeout"))
    def test_a_lost_runtime_costs_one_graph(self, fault, verdict):
        path = planted.backend_file(Path(self.create_tempdir()), fault, "Relu")
        lost, wrong = turned("random", step_1="Relu"), turned("reciprocal_product", type="int32")
        found = self.hunt(HEALTHY, lost, wrong, HEALTHY, name=path)
        self.assertEqual([x.verdict for x in found.findings], [verdict, "mismatch"])
        self.assertEqual(found.operators["Softplus"], 2)


if __name__ == "__main__":
    absltest.main()
