"""A hunt fails whatever `check` fails."""

import contextlib
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from touchstone import api
from touchstone.cases import testing
from touchstone.explain import testing as planted
from touchstone.explain.backend_runner import BackendRunner
from touchstone.goldens import loading
from touchstone.hunt import session, summary
from touchstone.hunt.inputs import Inputs
from touchstone.hunt.outcome import Outcome
from touchstone.runtimes import backend

RELU = "g (TYPE[n, 32] x) => (TYPE[n, 32] y) { y = Relu(x) }"
# Zeros hide each of these faults, so the hunt's first trial passes.
ZEROS = np.zeros((1, 32))
SMALL_FAULTS = (("float16", 1.006), ("float32", 1.000003))
# The Exp overflows float32, so that the result may be infinite.
UNSTABLE = """g (float[n, 8] x) => (float[n, 8] y) <float c = {200}> {
    s = Add(x, c) e = Exp(s) y = Log(e)
}"""


class AsStrictAsCheckTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.create_tempdir()))

    def relu(self, dtype="float32"):
        return testing.save(Path(), RELU.replace("TYPE", dtype.removesuffix("32")))

    def assert_fails_check(self, finding, faulty):
        self.assertEqual(api.check(finding.repro, backends=faulty)[0].verdict, finding.verdict)

    @parameterized.parameters(*SMALL_FAULTS)
    def test_a_small_fault_is_found_in_generated_graphs(self, dtype, factor):
        faulty = planted.backend_file(Path(), "scale", "Relu", factor, dtype)
        found = api.hunt(backend=faulty, count=100, seed=3, out="found")
        (finding,) = (each for each in found.findings if each.op_type == "Relu")
        self.assertEqual((finding.verdict, finding.culprit), ("mismatch", "kernel"))
        self.assert_fails_check(finding, faulty)

    @parameterized.parameters(*SMALL_FAULTS)
    def test_a_small_fault_is_found_in_a_model(self, dtype, factor):
        faulty = planted.backend_file(Path(), "scale", "Relu", factor, dtype)
        inputs = {"x": ZEROS.astype(dtype)}
        found = api.hunt(self.relu(dtype), inputs, backend=faulty, count=10, out="found")
        (finding,) = found.findings
        self.assertEqual((finding.verdict, finding.op_type), ("mismatch", "Relu"))
        self.assert_fails_check(finding, faulty)

    @parameterized.parameters(("stale", "keeps state"), ("overwrite", "overwrites an input"))
    def test_a_fault_of_the_session_is_found(self, fault, gist):
        faulty = planted.backend_file(Path(), fault, "Relu")
        inputs = {"x": np.float32(ZEROS - (fault == "stale"))}
        self.assertTrue(api.hunt(self.relu(), inputs, backend=faulty, count=1, out="found").ok)
        found = api.hunt(self.relu(), inputs, backend=faulty, count=10, out="found")
        (finding,) = found.findings
        self.assertEqual(finding.causes[0].gist, gist)
        self.assert_fails_check(finding, faulty)

    def test_a_wrong_generator_is_found(self):
        graph = "g (float[64] x) => (float[64] y) { r = RandomNormalLike(x) y = Add(x, r) }"
        model = testing.save(Path(), graph)
        self.assertTrue(api.hunt(model, count=2, out="found").ok)
        faulty = planted.backend_file(Path(), "scale", "RandomNormalLike", 2)
        (finding,) = api.hunt(model, backend=faulty, count=2, out="found").findings
        self.assertIn("draws wrongly", finding.message)

    def test_an_inconclusive_model_is_one_finding(self):
        model = testing.save(Path(), UNSTABLE)
        (finding,) = api.hunt(model, count=10, out="found").findings
        self.assertEqual(finding.verdict, "inconclusive")
        self.assert_fails_check(finding, "onnxruntime")
        self.assertTrue(api.hunt(model, count=10, seed=1, known="found", out="again").ok)

    def test_an_inconclusive_graph_that_nobody_ships_is_only_counted(self):
        folder = Path.cwd()
        subjects = loading.load(testing.save(folder, UNSTABLE), None, folder, lambda names: names)
        source = Inputs(list(subjects), {}, ())
        source.cases = ()
        settings = session.HuntSettings(folder / "found", 0, session.Length(1))
        with BackendRunner(backend.resolve("onnxruntime"), 100) as runner:
            session.HuntSession(runner, source, settings, found := Outcome()).run(lambda: None)
        self.assertEqual((found.findings, found.inconclusive), ([], 1))
        self.assertIn("1 input set gave an inconclusive result", summary.text(found))


if __name__ == "__main__":
    absltest.main()
