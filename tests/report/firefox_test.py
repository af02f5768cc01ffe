"""The page in a second browser, which shares no code with the one that the other tests use."""

import json
import os
import unittest
from pathlib import Path

from absl.testing import absltest

from tests.report import browser
from tests.report.browser import DOWN, ENTER, ESCAPE
from tests.report.pages import DIALOG, NAMES, ROWS
from touchstone.report import document, page, sources
from touchstone.report.testing import FINDING, PICTURE, hunt, record


class FirefoxTest(absltest.TestCase):
    def test_every_view_is_drawn_and_a_result_opens(self):
        if not browser.FIREFOX:
            kind = AssertionError if os.environ.get("CI") else unittest.SkipTest
            raise kind("Firefox is not on PATH")
        more = {"suite": "architectures", "operators": ["Conv"]}
        results = [
            record("bert", "mismatch", pictures=[PICTURE], **more),
            record("llama", "crash", **more),
            record("vit", "unsupported", gap="No kernel.", **more),
        ]
        data = json.dumps({"results": results, "hunts": [hunt(FINDING)]})
        found = sources.read(Path(self.create_tempfile(content=data)))
        firefox = browser.Firefox()
        self.addCleanup(firefox.close)
        firefox.open(Path(self.create_tempfile("report.html", page.render(document.build(found)))))

        self.assertEqual(firefox.texts(NAMES), ["llama", "bert", "optimizer Fuse (1 node)"])
        firefox.press("/" + ENTER + DOWN + ENTER)
        firefox.reload()
        self.assertIn("2 of 6 elements wrong", firefox.texts(DIALOG)[0])
        panel = "getComputedStyle(document.querySelector('dialog')).backgroundColor"
        self.assertEqual(firefox.evaluate(panel), "rgb(255, 255, 255)")
        firefox.press(ESCAPE)
        self.assertEqual(firefox.texts(DIALOG), [])
        counts = {"architectures": 4, "cases": 3, "operators": 1, "known gaps": 1, "suites": 1}
        for view, count in counts.items():
            firefox.click(f"[data-view='{view}']")
            self.assertLen(firefox.texts(ROWS), count, view)
        firefox.click("[data-view=hunts]")
        self.assertEqual(firefox.texts("#count"), ["1 finding"])


if __name__ == "__main__":
    absltest.main()
