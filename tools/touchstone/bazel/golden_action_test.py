import shutil
from pathlib import Path

from absl.testing import absltest

from touchstone.bazel import export_action, golden_action
from touchstone.cases import testing
from touchstone.cases.io import publish
from touchstone.goldens import golden

NEGATE = "g (float[4] x) => (float[4] y) { y = Neg(x) }"


class SealTest(absltest.TestCase):
    def build(self):
        """Runs both actions in a new folder, and gives the case folder that they make."""
        root = Path(self.create_tempdir())
        testing.save(root, NEGATE, "m.onnx")
        flags = "--name=neg", "--seed=0", "--sets=2", "--steps=0"
        export_action.export([f"--onnx_file={root}/m.onnx", f"--out={root}/models", *flags])
        args = golden_action.parse([f"--models={root}/models", f"--out={root}/goldens"])
        golden_action.generate(args, golden.onnx_golden)
        return root / "goldens/neg"

    def test_every_file_of_a_copied_golden_is_ours(self):
        copy = shutil.copytree(self.build(), Path(self.create_tempdir(), "copy"))
        everything = set(filter(Path.is_file, copy.rglob("*")))
        self.assertEqual(publish.ownership(copy, publish.CASE), (everything, set()))

    def test_the_seal_does_not_depend_on_where_it_is_made(self):
        first, second = ((self.build() / "case.json").read_bytes() for _ in range(2))
        self.assertEqual(first, second)


if __name__ == "__main__":
    absltest.main()
