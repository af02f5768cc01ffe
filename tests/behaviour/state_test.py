"""What a session keeps from one run for the next, and what it does to its inputs."""

import json
import sys
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from tests.behaviour.testing import check, model, normal
from touchstone import api

CONV = model("(float[1,2,6] x) => (float[1,3,4] y) { y = Conv(x, w) }", w=normal(3, 2, 3))
LOOKUP = model("(int64[1,4] x) => (float[1,4,3] y) { y = Gather(w, x) }", w=normal(9, 3))
IN_PLACE = """
import json, sys
from pathlib import Path

print(json.dumps({"protocol": 1}), flush=True)
for line in sys.stdin:
    request, output_sets = json.loads(line), []
    for (x,) in request["input_sets"]:
        Path(x["file"] + ".out").write_bytes(content := Path(x["file"]).read_bytes())
        Path(x["file"]).write_bytes(content[::-1] if request["options"]["writes"] else content)
        output_sets.append([x | {"name": "y", "file": x["file"] + ".out"}])
    print(json.dumps({"output_sets": output_sets}), flush=True)
"""


class StateTest(parameterized.TestCase):
    @parameterized.product(
        given=[
            (CONV, normal(1, 2, 6)),
            (CONV, np.ones((1, 2, 6), np.float32)),
            (LOOKUP, np.int64([[8, 0, 3, 3]])),
            (LOOKUP, np.int64([[7, 7, 7, 7]])),
        ],
        fault=[
            "earlier[0]",
            "earlier[-1]",
            "y + 1e-3 * earlier[-1]",
            "np.concatenate([y[:, :1], earlier[0][:, 1:]], 1)",
        ],
    )
    def test_an_earlier_run_shows_with_one_given_input_set(self, given, fault):
        self.assertEqual(check(given[0], inputs=given[1]).verdict, "pass")
        result = check(given[0], fault, given[1], when="earlier")
        self.assertEqual(result.verdict, "mismatch")
        self.assertIn("input set 0: after another run in the same session", result.message)

    def test_a_first_run_is_still_judged(self):
        self.assertEqual(check(CONV, "2 * y", when="not earlier").verdict, "mismatch")

    def test_a_session_that_runs_only_once_fails(self):
        result = check(CONV, "1 / 0", normal(1, 2, 6), when="earlier")
        self.assertEqual(result.verdict, "error")
        self.assertIn("its first run was right", result.message)

    def test_an_engine_may_reject_the_values_of_the_unjudged_run(self):
        picks = model("(float[2,9] x, int64[2] i) => (float y) { y = GatherND(x, i) }")
        inputs = {"x": normal(2, 9), "i": np.int64([1, 8])}
        self.assertEqual(check(picks, inputs=inputs).verdict, "pass")
        self.assertEqual(check(picks, "earlier[0]", inputs, when="earlier").verdict, "mismatch")

    def test_last_bits_may_differ_between_runs(self):
        result = check(CONV, "np.nextafter(y, np.float32(9))", when="earlier")
        self.assertEqual(result.verdict, "pass")

    def test_an_overwritten_input(self):
        result = check(CONV, "x['x'].put(7, 0) or y")
        self.assertEqual(result.verdict, "mismatch")
        self.assertEqual(result.message, "input set 0: the backend overwrote its input 'x'")
        self.assertEqual(check(CONV, "x.clear() or y").verdict, "pass")

    @parameterized.parameters((False, "pass"), (True, "mismatch"))
    def test_an_input_that_is_overwritten_in_its_file(self, writes, verdict):
        path = Path(self.create_tempdir(), "raw.json")
        command = [sys.executable, "-c", IN_PLACE]
        path.write_text(json.dumps({"version": 1, "name": "raw", "command": command}))
        copy = model("(float[4] x) => (float[4] y) { y = Identity(x) }")
        (result,) = api.check(copy, backends=path, options={"writes": writes})
        self.assertEqual(result.verdict, verdict)


if __name__ == "__main__":
    absltest.main()
