"""The two ways in: `./bazelw` on first use, and pip."""

import json
import re
import signal
import subprocess
import sys
import time

from absl.testing import absltest

from tests import workspace
from tests.manual import reader

# Installs an entry whose file says "half" until standard input closes.
INSTALL = """
import sys, store

def install(folder):
    folder.mkdir()
    (folder / "file").write_text("half")
    print("installing", flush=True)
    sys.stdin.read()
    (folder / "file").write_text("whole")

print((store.entry("tool", "key", install) / "file").read_text())
"""
SOURCE = """
from touchstone.authoring import Suite
suite = Suite()
suite.onnx("exp", "g (float[n, 3] x) => (float[n, 3] y) { y = Exp(x) }", opset=20)
"""


class StoreTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.installer = workspace.checkout() / "third_party/installer"
        self.env = {"TOUCHSTONE_CACHE": str(workspace.scratch_folder())}

    def start(self):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-B", "-c", INSTALL]
        return subprocess.Popen(command, cwd=self.installer, env=self.env, text=True, **pipes)

    def test_an_interrupted_install_is_done_again(self):
        with self.start() as killed:
            killed.stdout.readline()
            killed.kill()
        self.assertEqual(self.start().communicate()[0], "installing\nwhole\n")

    def test_a_concurrent_install_waits_and_shares(self):
        first = self.start()
        first.stdout.readline()
        second = self.start()
        self.assertStartsWith(second.stderr.readline(), "Waiting")
        first.communicate()
        self.assertEqual(second.communicate()[0], "whole\n")


class PipTest(absltest.TestCase):
    """Without the torch extra, which would be a download of its own."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.folder = workspace.scratch_folder() / "my café"
        cls.env = workspace.user_environment()
        subprocess.run(["python3", "-m", "venv", cls.folder / "venv"], env=cls.env, check=True)
        pip = [cls.folder / "venv/bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, workspace.checkout(), "pytest"], env=cls.env, check=True)
        (cls.folder / "cases.py").write_text(SOURCE)
        cls.program = cls.folder / "venv/bin/touchstone"

    def touchstone(self, *arguments, status=0):
        command = [self.program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        self.assertNotIn("Traceback", done.stderr)
        return done.stdout or done.stderr

    def test_every_command_but_debug_info_works_on_a_source(self):
        self.touchstone("golden", "cases.py", "--out", "goldens")
        checked = self.touchstone("check", "goldens/exp/model.onnx", "--json")
        self.assertEqual(json.loads(checked)["results"][0]["verdict"], "pass")
        explained = self.touchstone("explain", "goldens/exp", "--json")
        self.assertEqual(json.loads(explained)["culprit"], "none")
        (self.folder / "checked.json").write_text(checked)
        self.touchstone("report", "checked.json")
        self.assertIn("onnxruntime", (self.folder / "report.html").read_text())

    def test_the_pages_on_a_first_model_can_be_followed(self):
        clone = workspace.checkout()
        env = self.env | {"PATH": f"{self.program.parent}:{self.env['PATH']}"}
        for page in ("getting-started", "triage", "tolerances", "report"):
            reader.follow(clone / f"docs/{page}.md", clone, env)

    def test_the_manuals_test_passes_and_can_fail(self):
        page = (workspace.checkout() / "docs/getting-started.md").read_text()
        *_, example = re.findall(r"```python\n(.*?)```", page, re.S)
        self.touchstone("golden", "cases.py", "--out", "manual")
        wrong = example.replace("test_my_model", "test_wrong").replace(
            "inputs=", 'expected={"y": [[0, 0, 0]]}, inputs='
        )
        (self.folder / "manual/exp/test_it.py").write_text(example + wrong)
        done = subprocess.run(
            [self.folder / "venv/bin/pytest", "-q"],
            cwd=self.folder / "manual/exp",
            env=self.env,
            capture_output=True,
            text=True,
        )
        self.assertRegex(
            done.stdout, r"(?s)MISMATCH +model on onnxruntime.*api\.explain\(.*1 failed, 1 passed"
        )
        self.assertNotIn("site-packages", done.stdout)
        self.assertNotEmpty(list(self.folder.glob("venv/lib/*/site-packages/touchstone/py.typed")))

    def test_debug_info_reads_a_file(self):
        (self.folder / "debug.json").write_text('{"contexts": [')
        self.assertIn("cut short", self.touchstone("debug-info", "debug.json", status=1))

    def test_what_is_not_installed_is_named(self):
        for backend, advice in (("torch", "torch"), ("popart", "POPLAR_SDK")):
            printed = self.touchstone("check", "cases.py", "--backend", backend, status=1)
            self.assertRegex(printed, rf"UNAVAILABLE.*\n.*{advice}")
        (self.folder / "model.pt2").touch()
        self.assertIn("torch extra", self.touchstone("check", "model.pt2", status=2))

    def test_ctrl_c_is_clean(self):
        started = self.folder / "started"
        (self.folder / "slow.py").write_text(f"open({str(started)!r}, 'w'); input()")
        command = [self.program, "golden", "slow.py", "--out", "never"]
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=self.folder, text=True, **pipes) as process:
            while not started.exists() and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            self.assertEndsWith(process.stderr.read(), "touchstone: interrupted\n")
        self.assertEqual(process.returncode, 130)
        self.assertEmpty(list(self.folder.glob("*never*")))


if __name__ == "__main__":
    absltest.main()
