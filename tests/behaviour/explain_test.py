"""What `explain` says of a session that keeps state, or that overwrites an input."""

import json
from pathlib import Path

from absl.testing import absltest, parameterized

from tests.behaviour import testing
from touchstone import api
from touchstone.runtimes import backend

CONV = testing.model(
    "(float[1,2,6] x) => (float[1,3,4] y) { y = Conv(x, w) }", w=testing.normal(3, 2, 3)
)


class ExplainTest(parameterized.TestCase):
    @parameterized.parameters(
        ("y + 1e-3 * earlier[-1] if earlier else y", "The session keeps state"),
        ("1 / 0 if earlier else y", "The session keeps state"),
        ("x['x'].put(7, 0) or y", "The backend overwrites an input"),
    )
    def test_the_evidence_starts_with_the_sessions_fault(self, fault, words):
        folder, real = Path(self.create_tempdir()), backend.resolve("onnxruntime")
        fields = {"version": 1, "name": "double", "env": real.env, "options": {"fault": fault}}
        fields["command"] = [*real.command[:-1], testing.__name__]
        (path := folder / "double.json").write_text(json.dumps(fields))
        found = api.explain(CONV, testing.normal(1, 2, 6), backend=path, out=folder / "out")
        self.assertStartsWith(found.evidence[0], words)
        self.assertIsNone(found.precision)

    def test_the_script_of_a_fault_that_only_the_whole_error_shows_fails_too(self):
        folder, real = Path(self.create_tempdir()), backend.resolve("onnxruntime")
        options = {"fault": "(y.astype('f') * 1.002).astype(y.dtype)"}
        fields = {"version": 1, "name": "double", "env": real.env, "options": options}
        fields["command"] = [*real.command[:-1], testing.__name__]
        (path := folder / "double.json").write_text(json.dumps(fields))
        model = testing.model("(float16[1000] x) => (float16[1000] y) { y = Tanh(x) }")
        x = testing.normal(1000).astype("float16")
        found = api.explain(model, x, backend=path, out=folder / "out")
        self.assertIn("% too large", str(found))
        self.assertIn("repro.py fails too", str(found))
        self.assertIn("weights.npz", (folder / "out" / "repro.py").read_text())


if __name__ == "__main__":
    absltest.main()
