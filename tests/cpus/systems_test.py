"""The verbs without what only Linux has, and the answer on Windows. It runs on macOS too."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from absl.testing import absltest

from touchstone.cases import testing

# Every Python that has this on its path lacks /proc and affinity, and dies if it forks.
SITECUSTOMIZE = """
import os, sys

def refuse_proc(path):
    if isinstance(path, (str, os.PathLike)) and os.fspath(path).startswith("/proc"):
        raise FileNotFoundError(2, "No such file or directory", path)

def watch(event, arguments):
    if event == "os.fork":
        os.abort()
    if event in ("open", "os.listdir", "os.scandir"):
        refuse_proc(arguments[0])

def stat(path, *, real=os.stat, **keywords):
    refuse_proc(path)
    return real(path, **keywords)

for each in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
    each.add(stat)
os.stat = stat
sys.addaudithook(watch)
for name in dir(os):
    if name.startswith(("sched_", "memfd_", "pidfd_", "O_TMPFILE", "O_PATH")) or "xattr" in name:
        delattr(os, name)
"""
SCALE = "g (float[2, 3] x) => (float[2, 3] y) { e = Exp(x) y = Mul(e, x) }"
COMMAND = "from touchstone.cli.main import run; run()"


class SystemsTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (self.folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
        testing.save(self.folder, SCALE, "m.onnx")

    def python(self, code, *arguments):
        path = os.pathsep.join([str(self.folder), *map(os.path.abspath, sys.path)])
        return subprocess.run(
            [sys.executable, "-B", "-c", code, *arguments],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": path},
            capture_output=True,
            text=True,
        )

    def touchstone(self, command):
        done = self.python(COMMAND, *command.split(), "--json")
        self.assertIn(done.returncode, (0, 1), done.stderr)
        return json.loads(done.stdout)

    def test_the_calls_are_really_gone(self):
        for code in ("os.fork()", "os.sched_getaffinity(0)", "os.stat('/proc')", "open('/proc/1')"):
            self.assertNotEqual(self.python(f"import os; {code}").returncode, 0, code)
        self.assertEqual(self.python("import os; os.stat('/')").returncode, 0)

    def test_golden_check_and_explain(self):
        for _ in range(2):  # The second replaces the first.
            done = self.python(COMMAND, "golden", "m.onnx", "--out", "golden")
            self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(self.touchstone("check golden")["results"][0]["verdict"], "pass")
        self.assertEqual(self.touchstone("explain golden")["culprit"], "none")

    def test_compare(self):
        testing.save(self.folder, SCALE.replace("Mul", "Add"), "other.onnx")
        self.assertEqual(self.python(COMMAND, "compare", "m.onnx", "m.onnx").returncode, 0)
        done = self.python(COMMAND, "compare", "m.onnx", "other.onnx")
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertNotIn("Traceback", done.stderr)

    def test_hunt(self):
        self.assertEqual(self.touchstone("hunt --count 3 --out found")["tried"], 3)

    def test_macos_never_forks_whatever_else_it_has(self):
        (self.folder / "sitecustomize.py").unlink()
        code = "import sys; from touchstone.runtimes import forking; sys.platform = 'darwin'"
        self.assertIn(
            "cannot safely fork", self.python(f"{code}; print(forking.obstacle())").stdout
        )

    def test_windows_is_sent_to_wsl_in_one_line(self):
        done = self.python(f"import sys; sys.platform = 'win32'; {COMMAND}", "check", "m.onnx")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, r"\Atouchstone: [^\n]*WSL[^\n]*\n\Z")


if __name__ == "__main__":
    absltest.main()
