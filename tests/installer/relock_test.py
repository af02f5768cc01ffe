"""`relock`, against folders of empty wheels that stand in for PyPI and for PyTorch's page."""

import hashlib
import os
import subprocess
import sys
import zipfile

from absl.testing import absltest

from tests import workspace

# The installer, with another address for PyTorch's page.
INSTALLER = "import sys, main, wheels; wheels.CPU_WHEELS = sys.argv.pop(1); sys.exit(main.main())"


def torch_wheel(folder, version):
    """Writes one, and gives its line in a lock."""
    folder.mkdir(parents=True)
    path = folder / f"torch-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        info = f"torch-{version}.dist-info"
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    (folder / "index.html").write_text(f'<a href="{path.name}">{path.name}</a>')
    return f"torch=={version} --hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


class RelockTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.installer = workspace.checkout() / "third_party/installer"
        python = [sys.executable, "-B", "main.py", "python", "../locks/python.lock"]
        subprocess.run(python, cwd=cls.installer, env=workspace.user_environment(), check=True)

    def setUp(self):
        super().setUp()
        self.folder = workspace.scratch_folder()
        self.cuda = torch_wheel(self.folder / "index/torch", "2.0")
        self.cpu = torch_wheel(self.folder / "page", "2.0+cpu")

    def relock(self, requirement, **variables):
        """The lock's lines after its header, and what was printed as a warning."""
        (self.folder / "mine.in").write_text(requirement)
        env = {
            "TOUCHSTONE_CACHE": str(workspace.installed()),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": (self.folder / "index").as_uri(),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        arguments = [self.folder / "page", "relock", self.folder / "mine.in"]
        done = subprocess.run(
            [sys.executable, "-B", "-c", INSTALLER, *arguments],
            cwd=self.installer,
            env=env | variables,
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return (self.folder / "mine.lock").read_text().splitlines()[1:], done.stderr

    def test_locks_the_cpu_wheel(self):
        for requirement in ("torch", "torch==2.0", "torch==2.0+cpu"):
            lines, warnings = self.relock(requirement)
            self.assertEqual(lines, [self.cpu])
            self.assertNotIn("CUDA", warnings)

    def test_the_users_own_links_are_taken_instead(self):
        own = torch_wheel(self.folder / "own", "2.0+avx")
        self.assertEqual(self.relock("torch", PIP_FIND_LINKS=str(self.folder / "own"))[0], [own])

    def test_says_so_when_it_locks_a_cuda_build(self):
        lines, warnings = self.relock("torch", PIP_FIND_LINKS=str(workspace.scratch_folder()))
        self.assertEqual(lines, [self.cuda])
        self.assertIn("mine.in locks torch's CUDA build", warnings)


if __name__ == "__main__":
    absltest.main()
