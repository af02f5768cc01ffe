"""First use on a host like Ubuntu 20.04, whose python3 is 3.8 and whose pip is 20.0."""

import subprocess
import sys
from pathlib import Path

from absl.testing import absltest

from tests import workspace


class OldPythonTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.root, host = workspace.checkout(), workspace.scratch_folder()
        cls.env = workspace.user_environment()
        cls.usual_python = cls.install(sys.executable, "python", "python38")
        cls.output(cls.usual_python / "bin/python3", "-B", "-m", "venv", host)
        cls.output(host / "bin/python3", "-m", "pip", "install", "--quiet", "pip==20.0.2")

        store = workspace.scratch_folder()  # Nothing is installed, but downloads are shared.
        (store / "conda-packages").symlink_to(workspace.installed() / "conda-packages")
        cls.env |= {"TOUCHSTONE_CACHE": str(store), "PATH": f"{host}/bin:{cls.env['PATH']}"}

    @classmethod
    def output(cls, *command):
        done = subprocess.run(command, cwd=cls.root, env=cls.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @classmethod
    def install(cls, python, kind, name):
        lock = f"third_party/locks/{name}.lock"
        return Path(cls.output(python, "-B", "-E", "third_party/installer/main.py", kind, lock))

    def test_bazelw_starts(self):
        self.assertStartsWith(self.output("python3", "--version"), "Python 3.8.")
        version = (self.root / ".bazelversion").read_text().strip()
        self.assertStartsWith(self.output("./bazelw", "--version"), f"bazel {version}")

    def test_installs_the_same_bytes_as_any_other_host(self):
        prefixes = self.install("python3", "python", "python38"), self.usual_python
        self.assertNotEqual(*prefixes)
        ours, usual = ((prefix / "bin/python3").read_bytes() for prefix in prefixes)
        self.assertTrue(ours == usual)


if __name__ == "__main__":
    absltest.main()
