"""The manual's examples and links. tests/install_test.py follows the pages on a first model."""

import os
import re
import sys

from absl.testing import absltest, parameterized

from tests import workspace
from tests.manual import reader

CHECKOUT = workspace.checkout()
PAGES = sorted(CHECKOUT.rglob("*.md"))


def prose(page):
    return re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


class ExamplesTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.folder, programs = workspace.checkout(), workspace.scratch_folder()
        for name, words in (("python", ""), ("touchstone", "-m touchstone.cli.main")):
            (programs / name).write_text(f'#!/bin/sh\nexec {sys.executable} -B {words} "$@"\n')
            (programs / name).chmod(0o755)
        self.env = os.environ | {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }

    @parameterized.parameters(
        "README.md",
        "docs/kernels.md",
        "docs/adding-a-backend.md",
        "docs/adding-a-model.md",
        "docs/models.md",
    )
    def test_a_page_can_be_followed(self, page):
        reader.follow(CHECKOUT / page, self.folder, self.env)

    @parameterized.parameters("$ echo no\nyes\n", "$ false\n…\n", "$ echo yes; exit 2\nyes\n")
    def test_a_page_that_is_wrong_fails(self, session):
        (self.folder / "wrong.md").write_text(f"```console\n{session}```")
        with self.assertRaisesRegex(AssertionError, "exits with"):
            reader.follow(self.folder / "wrong.md", self.folder, self.env)


class LinksTest(absltest.TestCase):
    def test_every_link_leads_somewhere(self):
        broken = []
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.name}: {path}#{anchor}")
        self.assertEqual(broken, [])

    def test_every_page_that_the_code_names_exists(self):
        files = (path for path in CHECKOUT.rglob("*") if path.is_file())
        texts = (path.read_text(errors="ignore") for path in files)
        named = {name for text in texts for name in re.findall(r"\bdocs/[\w-]+\.md", text)}
        self.assertGreater(len(named), 10)
        self.assertEqual([name for name in named if not (CHECKOUT / name).exists()], [])


if __name__ == "__main__":
    absltest.main()
