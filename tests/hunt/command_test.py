"""`touchstone hunt`, as a user types it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from touchstone import api
from touchstone.cases import testing
from touchstone.explain import testing as planted

# Sigmoid reaches 0 far below zero, which plain draws never are.
TAIL = "g (float[n, 4] x) => (float[n, 4] y) { s = Sigmoid(x) y = Log(s) }"
SOURCE = """
import torch
from touchstone.authoring import Draw, Suite

suite = Suite()
inputs = {"x": Draw(shape=[1, "n"])}
suite.torch("mine", lambda: lambda x: BODY, inputs, torchscript_opset=17)
"""


def start(command):
    return subprocess.Popen(
        [sys.executable, "-B", "-m", "touchstone.cli.main", *command.split()],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


class CommandTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.create_tempdir()))
        testing.save(Path(), TAIL, "tail.onnx")

    def touchstone(self, command, status):
        with start(command) as process:
            out, err = process.communicate()
        self.assertEqual(process.returncode, status, out + err)
        self.assertNotIn("Traceback", err)
        return json.loads(out) if "--json" in command else out + err

    def test_a_finding_is_reported_once(self):
        found = self.touchstone("hunt --count 80 --seed 1 --out first --json", 1)
        self.assertEqual(found["tried"], 80)
        for finding in found["findings"]:
            self.assertGreater(finding["count"], 0)
            self.assertEqual(api.check(finding["repro"])[0].verdict, finding["verdict"])
            self.assertTrue(Path(finding["repro"], "report.md").is_file())
        again = self.touchstone("hunt --count 80 --seed 1 --known first --out second", 0)
        self.assertIn(f"no new findings, {len(found['findings'])} known", again)
        self.assertTrue(api.hunt(count=80, seed=1, known="second", out="third").ok)

    def test_several_processes_find_what_one_does(self):
        def hunted(jobs):
            found = api.hunt(count=60, seed=1, out=f"by_{jobs}", jobs=jobs)
            findings = [(each.name, each.count, each.message) for each in found.findings]
            return findings, found.tried, found.unsupported, found.refused, found.operators

        self.assertNotEmpty((alone := hunted(1))[0])
        self.assertEqual(hunted(3), alone)

    def test_other_inputs_find_what_drawn_ones_miss(self):
        self.assertEqual(api.check("tail.onnx")[0].verdict, "pass")
        findings = api.hunt("tail.onnx", count=100, out="found").findings
        self.assertCountEqual(
            [(each.verdict, each.culprit, each.op_type) for each in findings],
            [("mismatch", "kernel", "Sigmoid"), ("inconclusive", "unknown", None)],
        )
        again = api.hunt("tail.onnx", count=200, seed=1, known="found", out="again")
        self.assertEqual((again.findings, bool(again.known[0].count)), ([], True))
        self.touchstone("hunt tail.onnx --range x=-2:2 --count 100 --out found", 0)
        self.assertEqual([path.name for path in Path("found").iterdir()], ["hunt.json"])

    @parameterized.parameters("torch.roll(x, 7, 1)", "x.sum(-1) / int(x.shape[-1])")
    def test_an_export_is_tried_at_other_sizes(self, body):
        Path("cases.py").write_text(SOURCE.replace("BODY", body))
        found = api.hunt("cases.py", count=60, seed=5, out="found")
        (finding,) = found.findings
        self.assertEqual(found.untried, ["mine"] * ("int(" in body))  # torch.export refuses that.
        self.assertEqual((finding.culprit, finding.case), ("exporter", "mine_opset17"))
        self.assertEqual(api.check(finding.repro)[0].verdict, "mismatch")

    def test_the_search_starts_from_each_input_set(self):
        sets = [{"x": np.full((1, 4), x, np.float32)} for x in (1, -40)]
        self.assertTrue(api.hunt("tail.onnx", sets[0], count=1, out="found").ok)
        (finding,) = api.hunt("tail.onnx", sets, count=2, out="found").findings
        self.assertEqual(finding.causes[0].traits, ("input set: 1",))
        self.touchstone("hunt tail.onnx --sets 2 --count 2 --out found", 0)
        self.assertIn("cache", self.touchstone("hunt tail.onnx --steps 2 --out found", 2))

    def test_ctrl_c_keeps_what_was_found(self):
        with start("hunt tail.onnx --seconds 500 --out found --json") as process:
            next(line for line in process.stderr if line.startswith("found: MISMATCH"))
            process.send_signal(signal.SIGINT)
            printed = json.loads(process.communicate()[0])
        self.assertEqual(process.returncode, 130)
        for record in (printed, json.loads(Path("found/hunt.json").read_text())):
            self.assertTrue(record["interrupted"])
            verdicts = [api.check(each["repro"])[0].verdict for each in record["findings"]]
            self.assertIn("mismatch", verdicts)

    def test_the_report_shows_names_as_text(self):
        model = testing.model(TAIL)
        model.graph.node[0].name = "<script>"
        api.hunt(model, count=100, out="found")
        self.assertIn("2 new findings", self.touchstone("report found --out page.html", 1))
        page = Path("page.html").read_text()
        self.assertNotIn("<script>", page)
        for text in ("&lt;script&gt;", "kernel Sigmoid", "Operators reached", "<li>Log <span>100"):
            self.assertIn(text, page)

    def test_nothing_of_the_users_is_lost(self):
        finding, _ = api.hunt("tail.onnx", count=100, out="found").findings
        for keywords in ({"model": finding.repro}, {"model": "tail.onnx", "known": "found"}):
            with self.assertRaisesRegex(api.InputError, "of the earlier hunt"):
                api.hunt(count=1, out="found", **keywords)
        Path(finding.repro, "repro.py").write_text("mine")
        with self.assertRaisesRegex(api.InputError, "repro.py would be overwritten or removed"):
            api.hunt("tail.onnx", count=1, out="found")
        Path("hunt.json").write_text("mine")
        with self.assertRaisesRegex(api.InputError, "hunt.json would be overwritten"):
            api.hunt("tail.onnx", count=1, out=".")
        self.assertEqual(Path(finding.repro, "repro.py").read_text(), "mine")

    @parameterized.parameters(
        ({"count": 0}, "above zero"),
        ({"count": 1, "seconds": 1}, "not both"),
        ({"ranges": {"x": (0, 1)}}, "no model is given"),
        ({"model": "tail.onnx", "torch_ops": True}, "not both"),
        ({"cases": "abs"}, "no model is given"),
        ({"backend": "popart"}, "cannot run: unavailable"),
        ({"options": {"level": 0}}, "unknown option 'level'"),
        ({"known": "tail.onnx"}, "tail.onnx"),
    )
    def test_bad_input_is_no_finding(self, keywords, message):
        with self.assertRaisesRegex(api.InputError, message):
            api.hunt(out="found", **keywords)
        self.assertFalse(Path("found").exists())

    def test_a_later_version_of_the_file_is_refused(self):
        Path("later.json").write_text('{"version": 3, "known": []}')
        with self.assertRaisesRegex(api.InputError, "version 3"):
            api.hunt(known="later.json", out="found")

    def test_the_first_version_of_the_file_still_opens(self):
        Path("first.json").write_text('{"version": 1, "known": [{"name": "a", "causes": []}]}')
        found = api.hunt("tail.onnx", count=1, known="first.json", out="found")
        self.assertEqual((found.version, found.known[0].name), (2, "a"))

    def test_to_judge_nothing_is_no_pass(self):
        testing.save(Path(), "g (double[2] x) => (double[2] y) { y = Det(x) }", "bad.onnx")
        self.assertIn("no trial could be judged", self.touchstone("hunt bad.onnx --out found", 2))

    def test_a_planted_error_is_found_in_a_model(self):
        path = planted.backend_file(Path(), "error", "Log")
        (finding,) = api.hunt("tail.onnx", backend=path, count=10, out="found").findings
        self.assertEqual((finding.verdict, finding.op_type, finding.count), ("error", "Log", 10))


if __name__ == "__main__":
    absltest.main()
