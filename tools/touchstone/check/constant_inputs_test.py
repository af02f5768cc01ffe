import dataclasses
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.cases.case import Case, Format
from touchstone.cases.golden import Answer
from touchstone.cases.verdict import Verdict
from touchstone.check import constant_inputs, harness
from touchstone.numerics.judge import Allowance
from touchstone.runtimes import backend
from touchstone.runtimes.process import Outputs, Process, RunFailed

X = np.float32([[1, 2], [3, 5]])
SUM = "g (float[2, 2] x, int64[1] a) => (float[2] y) { y = ReduceSum<keepdims = 0>(x, a) }"
ASKS = {"fallbacks": ("touchstone.check.constant_inputs:rewrite",)}


class ConstantInputsTest(parameterized.TestCase):
    def case(self, graph, *input_sets):
        path = testing.save(Path(self.create_tempdir()), graph)
        return Case("c", {Format.ONNX: path}, input_sets, ("y",))

    @parameterized.parameters(
        ("y = Reshape(x, a)", ["x"]),
        ("b = Neg(a)  c = Neg(b)  y = Unsqueeze(x, c)", ["x"]),
        ("s = Shape(x)  y = Expand(a, s)", None),  # Only the shape of x is read.
        ("y = Gather(x, a)", None),
        ("y = custom.Reshape(x, a)", None),
    )
    def test_data_stays_an_input(self, nodes, left):
        graph = f"g (float[2, 2] x, int64[1] a) => (float y) {{ {nodes} }}"
        case = self.case(graph, {"x": X, "a": np.int64([1])})
        parts = list(constant_inputs.rewrite(case, Path(self.create_tempdir())))
        self.assertEqual(list(parts[0].case.input_sets[0]) if parts else None, left)

    def check(self, as_written, *, factor=1, described=ASKS, adapt=False):
        """On a test double: onnxruntime, but `as_written` takes models that are fed their axes."""
        case = self.case(SUM, *({"x": X, "a": np.int64([axis])} for axis in (0, 1)))
        answers = (Answer({"y": factor * X.sum(axis)}, {"y": Allowance()}) for axis in (0, 1))
        real = backend.resolve("onnxruntime")
        planner = dataclasses.replace(real, described=described)
        with Process(planner) as process:
            run = process.run

            def choose(model, *rest):
                return as_written() if len(onnx.load(model).graph.input) > 1 else run(model, *rest)

            with mock.patch.object(process, "run", choose):
                golden = dataclasses.replace(case, answers=tuple(answers), adapt=adapt)
                return harness.check(golden, process)

    def test_each_input_set_gets_its_own_constants_and_the_note_says_why(self):
        declines = mock.Mock(side_effect=RunFailed(Verdict.UNSUPPORTED, "axes vary"))
        result = self.check(declines)
        self.assertEqual(result.verdict, Verdict.PASS)
        self.assertEqual(
            str(*result.notes),
            "constant inputs: 'a' was made a constant; "
            "as written, the verdict is unsupported: axes vary",
        )
        self.assertEqual(self.check(declines, factor=2).verdict, Verdict.MISMATCH)

    @parameterized.parameters(Verdict.UNSUPPORTED, Verdict.ERROR)
    def test_it_is_unsupported_unless_the_case_or_the_backend_asks(self, verdict):
        declines, needs = mock.Mock(side_effect=RunFailed(verdict, "no")), {"needs_constants": True}
        result = self.check(declines, described=needs)
        self.assertEqual(result.verdict, Verdict.UNSUPPORTED)
        self.assertEqual(result.message, "no\nA changed model would run: 'a' was made a constant")
        self.assertEqual(self.check(declines, described=needs, adapt=True).verdict, Verdict.PASS)
        asking = needs | {"adapt": True}
        self.assertEqual(self.check(declines, described=asking).verdict, Verdict.PASS)

    def test_constants_hide_neither_a_wrong_answer_nor_a_crash(self):
        self.assertEqual(self.check(lambda: Outputs([{"y": X[0]}] * 2)).verdict, Verdict.MISMATCH)
        crashes = mock.Mock(side_effect=RunFailed(Verdict.CRASH, "it died"))
        self.assertEqual(self.check(crashes).verdict, Verdict.CRASH)


if __name__ == "__main__":
    absltest.main()
