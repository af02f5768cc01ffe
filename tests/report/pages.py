"""What tests of the page share."""

import json
import os
import unittest
from pathlib import Path

from absl.testing import parameterized

from tests.report import browser

ROWS = "#view tbody tr"
NAMES = f"{ROWS} th bdi:first-child"
LINKS = f"{ROWS} td a"
DIALOG = "dialog[open]"


class PageTestCase(parameterized.TestCase):
    """Has a browser, and fails if the page gives an error."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        if not browser.is_installed():
            kind = AssertionError if os.environ.get("CI") else unittest.SkipTest
            raise kind("chromium and chromedriver are not on PATH")
        cls.browser = browser.Browser()
        cls.addClassCleanup(cls.browser.close)

    def setUp(self):
        super().setUp()
        self.browser.resize(1360, 900)

    def tearDown(self):
        self.assertEqual(self.browser.errors(), [])
        super().tearDown()

    def outside(self, selector, *sides):
        """What reaches past those sides of the window."""
        limits = {"right": "document.documentElement.clientWidth", "bottom": "innerHeight"}
        past = " || ".join(f"e.getBoundingClientRect().{side} > {limits[side]}" for side in sides)
        return [*filter(None, self.each(selector, f"({past}) && e.outerHTML"))]

    def text(self, selector):
        return " ".join(self.browser.texts(selector))

    def each(self, selector, expression):
        """Evaluates `expression` of each element `e` that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.browser.evaluate(f"{elements}.map((e) => {expression})")

    def go(self, fragment):
        self.browser.evaluate("location.hash = arguments[0]", fragment)
        self.browser.settle()

    def focused(self):
        return self.browser.evaluate("document.activeElement.ariaLabel")

    def keep_screenshot(self, name=""):
        if folder := os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR"):
            self.browser.screenshot(Path(folder, f"{self._testMethodName}{name}.png"))
