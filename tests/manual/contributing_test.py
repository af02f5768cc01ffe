"""The first commands of a contributor, in a fresh checkout."""

from absl.testing import absltest

from tests import workspace
from tests.manual import reader


class ContributingTest(absltest.TestCase):
    def test_the_page_can_be_followed(self):
        clone = workspace.Workspace(workspace.checkout())
        startup = f"startup --output_base={clone.output_base} --max_idle_secs=300\n"
        clone.write({"user.bazelrc": startup})
        self.addCleanup(clone.close)
        reader.follow(clone.root / "docs/contributing.md", clone.root, clone.env)
        # A failing test prints `run` commands with its own config, for targets that have no tags.
        for config in ("architectures", "engines", "pretrained"):
            with self.subTest(config):
                self.assertIn(
                    "usage", clone.bazel("run", f"--config={config}", "//:report", "--", "-h")
                )


if __name__ == "__main__":
    absltest.main()
