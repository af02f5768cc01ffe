"""Each state of a run on the page, in a browser."""

import json
from pathlib import Path

from absl.testing import absltest

from tests.report.browser import DOWN, ENTER, ESCAPE, RIGHT, TAB
from tests.report.pages import LINKS, NAMES, ROWS, PageTestCase
from touchstone.report import document, page, sources
from touchstone.report.testing import PICTURE, Logs, record, target

MARKUP = "</script><img src=x onerror=document.title=1><!--$data&amp;\"'"
NON_LATIN = "畳み込み свёртка التفاف"


class PageTest(PageTestCase):
    def show(self, found, fragment="", earlier=None):
        html = page.render(document.build(found, earlier))
        self.browser.open(Path(self.create_tempfile("report.html", html)), fragment)

    def results(self, results, **head):
        text = json.dumps({"results": results, **head})
        return sources.read(Path(self.create_tempfile(content=text)))

    def mixed_run(self):
        logs = Logs(Path(self.create_tempdir()))
        conv, relu = {"operators": ["Conv", "Relu"]}, {"operators": ["Relu"]}
        note = {"kind": "weak golden", "detail": "it is constant"}
        logs.part("old_ort", [record("left")])
        logs.part(
            "s_ort",
            [
                record("conv", "mismatch", message="2 of 6 differ", pictures=[PICTURE], **conv),
                record("pool", "unsupported", gap="No kernel for it."),
                record("relu", notes=[note], **relu),
            ],
        )
        logs.part("s_torch", [record("conv", backend="torch", **conv)], left_out=["pool", "relu"])
        ran = target("s_ort", "FAILED"), target("s_torch"), target("s_popart", "SKIPPED")
        events = logs.run(*ran, target("t_torch", "TIMEOUT"), exit_name="TESTS_FAILED")
        return sources.read(events)

    def test_every_state_is_told_in_words(self):
        self.show(self.mixed_run())
        texts = self.browser.texts
        self.assertEqual(texts("h1"), ["✕ 1 unexpected result and 1 broken test"])
        self.assertEqual(texts("#attention tbody tr"), ["//:t_torch it timed out"])
        self.assertEqual(texts(ROWS), ["conv s ✕ mismatch ort 2 of 6 differ"])
        self.assertRegex(self.text(".idle"), "^popart unavailable: .*POPLAR_SDK")
        self.go("view=cases")
        self.assertEqual(
            texts(ROWS),
            [
                "left old ↺ stale (pass) ○ not run",
                "conv s ✕ mismatch ✓ pass",
                "pool s ◐ known unsupported ○ not run",
                "relu s * weak golden ✓ pass* ○ not run",
            ],
        )
        self.go("view=cases&show=unavailable")
        self.assertEqual(texts(ROWS)[0], "conv s ✕ mismatch ✓ pass ⊘ unavailable")
        self.assertEqual(self.browser.evaluate("performance.getEntriesByType('resource')"), [])
        self.keep_screenshot()

    def test_filters(self):
        found = self.mixed_run()
        for fragment, names in {
            "#q=CONV": ["conv"],
            "#q=no+kernel": ["pool"],
            "#show=pass": ["conv", "relu"],
            "#show=pass&backend=ort": ["relu"],
            "#show=backends+differ": ["conv"],
            "#show=stale": ["left"],
            "#operator=Relu": ["conv", "relu"],
            "#suite=old&q=conv": [],
        }.items():
            self.show(found, f"{fragment}&view=cases")
            self.assertEqual(self.browser.texts(NAMES), names, fragment)
        self.browser.click("#clear")
        self.browser.press("/" + TAB + DOWN * 2)
        self.assertEqual(self.browser.texts(NAMES), ["pool"])

    def test_an_operator_leads_to_its_cases(self):
        self.show(self.mixed_run(), "#view=operators")
        self.assertEqual(self.browser.texts(ROWS), ["Conv ✕ 1 ✓ 1", "Relu ✓ 1 ✕ 1 ✓ 1"])
        self.browser.click(LINKS)
        self.assertEqual(self.browser.texts(ROWS), ["conv s ✕ mismatch"])

    def test_gaps_and_suites_give_reasons(self):
        self.show(self.mixed_run(), "#view=known+gaps")
        self.assertStartsWith(self.browser.texts(ROWS)[0], "No kernel for it. ort 1 case")
        self.browser.click("#views a:last-child")
        old, partial, broken = self.browser.texts(ROWS)
        self.assertStartsWith(old, "old ↺ 1 stale")
        self.assertIn("partial: a filter", partial)
        self.assertIn("broken: it timed out", broken)

    def test_by_keyboard_to_the_picture_and_back(self):
        self.show(self.mixed_run(), "#view=cases")
        self.browser.press("/relu" + TAB * 6)
        self.assertEqual(self.focused(), "conv on ort: mismatch")
        self.browser.press(ENTER)
        self.assertIn("2 of 6 elements wrong", self.browser.texts("dialog[open] .picture > p")[0])
        sizes = "[...document.querySelectorAll('figure > svg rect')].map((r) => r.getBBox().width)"
        filled = [size > 0.9 for size in self.browser.evaluate(sizes)]
        self.assertEqual(filled, [False, False, True] * 2)
        self.keep_screenshot()
        self.browser.press(ESCAPE)
        self.browser.press(DOWN + RIGHT)
        self.assertEqual(self.focused(), "relu on torch: not run")

    def test_changes_name_the_versions(self):
        before = [record("a", versions={"ort": "1"}), record("b"), record("c", backend="gone")]
        after = [record("a", "crash", versions={"ort": "2"}), record("b")]
        self.show(self.results(after), "#view=changes", self.results(before))
        self.assertEqual(
            self.browser.texts(ROWS),
            ["a ort ▼ regressed ✓ pass ✕ crash", "c gone ? missing ✓ pass ○ not run"],
        )
        self.assertIn("ort: ort 1 → ort 2", self.browser.texts("#view > p"))
        self.keep_screenshot()

    def test_names_stay_text(self):
        name = f"{MARKUP} {NON_LATIN}"
        evidence = {"suite": name, "message": name, "log": name, "operators": [name]}
        evidence |= {"pictures": [PICTURE | {"output": name}], "commands": {name: name}}
        gap = record(name, "mismatch", name, gap=name, **evidence)
        gap["known_gap"]["link"] = "javascript:document.title=1"
        found = self.results([gap, record("__proto__", "error", "constructor")], warnings=[name])
        for view in ("changes", "operators", "suites", "known+gaps", "cases"):
            self.show(found, f"#view={view}", self.results([record("other")]))
            self.assertIn(name, " ".join(self.browser.texts(ROWS)), view)
            self.assertEqual(self.browser.texts("img, [href^=javascript]"), [])
        self.browser.press("/свёртка" + ENTER + ENTER)
        self.assertEqual(self.browser.texts("dialog[open] pre"), [name] * 3)
        self.assertEqual(self.browser.texts("img, [href^=javascript]"), [])
        self.keep_screenshot()

    def test_a_large_report_is_drawn_a_page_at_a_time(self):
        self.show(self.results([record(f"case_{n:05}") for n in range(25_000)]))
        self.assertEqual(self.browser.texts("#count"), ["25,000 cases"])
        self.assertLen(self.browser.texts(ROWS), 100)
        self.browser.click(".more")
        self.assertEqual(self.focused(), "case_00100 on ort: pass")
        self.browser.press("/24999")
        self.assertEqual(self.browser.texts(ROWS), ["case_24999 ✓ pass"])


if __name__ == "__main__":
    absltest.main()
