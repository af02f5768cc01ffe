"""Runs the linters and the type checker over the whole checkout."""

import os
import subprocess
import sys
from pathlib import Path

import ruff
from absl.testing import absltest

from tests import workspace

PROGRAMS = Path("../touchstone_linters/bin").absolute()
RUFF = Path(ruff.__file__).parents[1] / "bin/ruff"


class LintTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.root = workspace.checkout()

    def assert_clean(self, *command, **env):
        result = subprocess.run(
            command, cwd=self.root, env=os.environ | env, capture_output=True, text=True
        )
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def assert_types(self, *arguments):
        site = str(RUFF.parents[1])
        tests = r"--exclude=(_test|/testing)\.py$"
        self.assert_clean(
            sys.executable, "-B", "-m", "mypy", "--strict", tests, *arguments, PYTHONPATH=site
        )

    def test_ruff(self):
        self.assert_clean(RUFF, "check")

    def test_ruff_format(self):
        self.assert_clean(RUFF, "format", "--diff")

    def test_buildifier(self):
        self.assert_clean(PROGRAMS / "buildifier", "-mode=check", "-lint=warn", "-r", ".")

    def test_actionlint(self):
        self.assert_clean(PROGRAMS / "actionlint", *self.root.glob(".github/workflows/*.yml"))

    def test_mypy(self):
        self.assert_types("tools", "models", "benchmarks", "third_party", ".ci", "docs")


if __name__ == "__main__":
    absltest.main()
