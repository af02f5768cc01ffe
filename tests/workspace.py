"""Scratch Bazel workspaces, for tests that use Touchstone as its users do."""

import os
import subprocess
import tarfile
import tempfile
import textwrap
from pathlib import Path

# Tests start in their runfiles, beside which are the other repositories.
ARCHIVE = Path("../touchstone_checkout/touchstone.tar").absolute()

DEPENDS_ON_TOUCHSTONE = """
local_repository(name = "touchstone", path = "{touchstone}")

load("@touchstone//third_party:repositories.bzl", "touchstone_repositories")

touchstone_repositories()
"""
_BAZELRC = """
common --noenable_bzlmod
build --incompatible_strict_action_env --worker_sandboxing --nozip_undeclared_test_outputs
test --test_output=errors
"""
_OF_THE_OUTER_TEST = ("TEST", "RUNFILES", "XML_OUTPUT", "JAVA_RUNFILES", "PYTHON", "BAZEL_TEST")


def scratch_folder():
    return Path(tempfile.mkdtemp(dir=os.environ["TEST_TMPDIR"]))


def checkout(folder=None):
    """A fresh copy of Touchstone's sources."""
    folder = folder or scratch_folder() / "touchstone"
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="tar")
    return folder


def installed():
    """Where the installer keeps what every workspace shares."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TOUCHSTONE_CACHE") or cache / "touchstone")


def user_environment():
    """The caller's variables, without those that Bazel set for this test."""
    return {k: v for k, v in os.environ.items() if not k.startswith(_OF_THE_OUTER_TEST)}


class Workspace:
    """A folder to run Bazel in, with an output base of its own. Call `close` when done.

    Attributes:
        launcher: The command that stands for `bazel`.
        env: The variables that it runs with.
    """

    def __init__(self, root, touchstone=None):
        self.root = root
        self.touchstone = touchstone or root
        self.launcher = [self.touchstone / "bazelw"]
        self.env = user_environment()
        self.output_base = scratch_folder() / "out"

    @classmethod
    def depending_on_touchstone(cls, files):
        """A user's own workspace, with `files` by path."""
        touchstone = checkout()
        workspace = cls(scratch_folder() / "user", touchstone)
        declarations = DEPENDS_ON_TOUCHSTONE.format(touchstone=touchstone)
        workspace.write({"WORKSPACE": declarations, ".bazelrc": _BAZELRC, **files})
        return workspace

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"))
            if path.read_text().startswith("#!"):
                path.chmod(0o755)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text, f"{name} lacks {old!r}"
        (self.root / name).write_text(text.replace(old, new))

    def bazel(self, *arguments, status=0, env=None):
        """Runs Bazel, checks its exit status, and gives all that it printed."""
        # The idle limit ends a server that a killed test leaves behind.
        startup = [f"--output_base={self.output_base}", "--nohome_rc", "--max_idle_secs=300"]
        result = subprocess.run(
            [*self.launcher, *startup, *arguments],
            cwd=self.root,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == status, f"{arguments}: {result.returncode}\n{result.stdout}"
        return result.stdout

    def close(self):
        self.bazel("clean", "--expunge")  # It also stops the server.
