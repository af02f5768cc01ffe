"""The scripts that keep secrets off the disk. bazel_test.py tries them on the real Bazel."""

import base64
import json
import subprocess
import sys
from pathlib import Path

from absl.testing import absltest, parameterized

from tests import workspace

TOOLS = workspace.checkout() / "tools"
SECRET = "planted-7f3a9c"
# A test double for Bazel: it sends the file `events` where it is told to.
DOUBLE = """#!/bin/sh
for word; do
  case $word in --build_event_json_file=*) [ ! -f events ] || cat events >"${word#*=}" ;; esac
done
exit 3
"""
STARTED = {"id": {"started": {}}, "started": {"command": "test"}}


def run(script, *words, **keywords):
    return subprocess.run([*script, *words], capture_output=True, text=True, **keywords)


class RecordTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.root = Path(self.create_tempdir())
        (self.root / "MODULE.bazel").touch()
        (self.root / "double").write_text(DOUBLE)
        (self.root / "double").chmod(0o755)
        self.record = self.root / "bazel-test-events.json"

    def bazel(self, *words, events=None):
        if events is not None:
            (self.root / "events").write_text(events)
        env = {"BAZEL_REAL": "./double", "PATH": "/usr/bin:/bin"}
        result = run([sys.executable, TOOLS / "bazel"], *words, cwd=self.root, env=env, timeout=60)
        self.assertEqual(result.returncode, 3, result.stderr)
        return result.stderr

    def test_only_named_fields_are_kept(self):
        failed = {"id": {"targetConfigured": {"label": "//:a"}}}
        events = [
            STARTED | {"started": {"command": "test", "optionsDescription": SECRET}},
            {"id": {"fetch": {"url": SECRET}}, "fetch": {}},
            {"id": {"ofALaterBazel": {}}, "ofALaterBazel": SECRET},
            failed | {"aborted": {"reason": "ANALYSIS_FAILURE", "description": SECRET}},
        ]
        self.bazel("test", events="".join(f"{json.dumps(x)}\n" for x in events) + '{"cut": "sh')
        self.assertEqual(
            [*map(json.loads, self.record.read_text().splitlines())],
            [STARTED, failed | {"aborted": {"reason": "ANALYSIS_FAILURE"}}],
        )

    @parameterized.parameters(
        ("--output_base test --batch coverage //...", True),
        ("--output_base out test", True),
        ("run //:tool -- test", False),
        ("--output_base test build", False),
    )
    def test_only_test_runs_are_recorded(self, words, is_recorded):
        self.bazel(*words.split(), events=json.dumps(STARTED) + "\n")
        self.assertEqual(self.record.exists(), is_recorded)

    def test_a_run_that_never_starts_leaves_the_last_record(self):
        self.record.write_text("earlier")
        self.bazel("test")
        self.assertEqual(self.record.read_text(), "earlier")

    def test_bazel_finishes_though_the_record_cannot_be_written(self):
        self.record.mkdir()
        warning = self.bazel("test", events=(json.dumps(STARTED) + "\n") * 10_000)
        self.assertIn("no record of this run", warning)


class AddressTest(absltest.TestCase):
    def test_a_password_goes_through_the_helper_alone(self):
        address = f"http://me:{SECRET}%40@127.0.0.1:1/cache"
        env = {f"TOUCHSTONE_REMOTE_{kind}": address for kind in ("CACHE", "EXECUTOR")}
        env["PATH"] = "/usr/bin:/bin"
        settings = run([TOOLS / "remote/settings"], env=env).stdout
        self.assertIn("--remote_cache=http://127.0.0.1:1/cache\n", settings)
        self.assertNotIn(SECRET, settings)

        def headers(uri):
            helper = sys.executable, TOOLS / "remote/credentials"
            return json.loads(run(helper, env=env, input=json.dumps({"uri": uri})).stdout)[
                "headers"
            ]

        basic = f"Basic {base64.b64encode(f'me:{SECRET}@'.encode()).decode()}"
        self.assertEqual(headers("http://127.0.0.1:1/cache"), {"Authorization": [basic]})
        self.assertEqual(headers("https://downloads.invalid/file"), {})


if __name__ == "__main__":
    absltest.main()
