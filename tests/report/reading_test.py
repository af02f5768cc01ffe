"""What a reader does with the page of a large run, on ten backends. Its results are made up."""

import json
import random
import re
import tempfile
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from tests.report.browser import DOWN, ENTER, ESCAPE, RIGHT, TAB, UP
from tests.report.pages import DIALOG, LINKS, NAMES, ROWS, PageTestCase
from touchstone.numerics import judge
from touchstone.numerics.judge import Allowance
from touchstone.report import document, page, sources
from touchstone.report.records import error_map
from touchstone.report.testing import record

STAND_IN = "popart_conversion_check"
# Each runs one case in so many.
BACKENDS = {"onnxruntime": 1, "torch": 1, STAND_IN: 1, "openvino": 1, "tract": 1, "iree": 7}
BACKENDS |= dict.fromkeys(["torch_export", "executorch", "executorch_xnnpack", "inductor"], 5)
CASES = [f"test_layer_normalization_axis_negative_{n:03}_expanded" for n in range(260)]
# Each reason is within the next, and the last has the words of the third in another order.
REASONS = [
    "No kernel",
    "No kernel for Conv",
    "No kernel for Conv in half",
    "No half kernel for Conv in",
]
FAILURES = ["pass", "unsupported", "error", "error", "timeout", *["mismatch"] * 5, "crash", "crash"]
CAVEAT = {"kind": "conversion check", "detail": "this tests the conversion; PopART did not run"}
COMMAND = "./bazelw test //backends/torch:s_torch '--test_filter=a  b'"


def made_up_results():
    rng = random.Random(0)
    for number, case in enumerate(CASES):
        operators = rng.sample(["Add", "Conv", "Erf", "Mul", "Relu"], rng.randint(1, 3))
        for backend in (name for name, step in BACKENDS.items() if not number % step):
            more = {"suite": f"suite_{number % 3}", "operators": operators}
            more["versions"] = {backend: "2026.1.0"}
            if backend == STAND_IN:  # It is given a rewritten model.
                more |= {"operators": ["Sub", *operators[1:]], "notes": [CAVEAT]}
            if backend == "torch" and number < len(FAILURES):
                more |= {"message": "it went wrong " * 20, "commands": {"rerun": COMMAND}}
                yield record(case, FAILURES[number], backend, expected=False, **more)
            elif rng.random() < 0.15:
                yield record(case, "unsupported", backend, gap=rng.choice(REASONS), **more)
            else:
                yield record(case, "pass", backend, **more)


RESULTS = list(made_up_results())


def write_page(path, results, earlier=None):
    def read(records):
        path.with_suffix(".json").write_text(json.dumps({"results": records}))
        return sources.read(path.with_suffix(".json"))

    path.write_text(page.render(document.build(read(results), earlier and read(earlier))))
    return path


class ReadingTest(PageTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.folder = Path(cls.enter_context(tempfile.TemporaryDirectory()))
        cls.page = write_page(cls.folder / "large.html", RESULTS)

    def show(self, results, fragment="", earlier=None):
        self.browser.open(write_page(self.folder / "small.html", results, earlier), fragment)

    def broken_words(self):
        """The parts of names, between underscores, that lie on more than one line."""
        script = """[...e.childNodes].filter((node) => {
            const range = new Range();
            range.selectNode(node);
            return node.data && range.getClientRects().length > 1;
        }).map((node) => node.data)"""
        return [word for words in self.each("bdi", script) for word in words]

    def middle(self, selector):
        box = self.each(selector, "e.getBoundingClientRect().toJSON()")[0]
        return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)

    def cases_shown(self):
        while not self.each(".more", "e.hidden")[0]:
            self.browser.click(".more")
        return self.browser.texts(NAMES)

    def test_it_opens_on_everything_unexpected_worst_first(self):
        self.browser.open(self.page)
        self.assertEqual(
            [words.removeprefix("✕ ") for words in self.browser.texts(LINKS)],
            [
                *["crash"] * 2,
                *["mismatch"] * 5,
                *("timeout", "error", "error", "unsupported", "unexpected pass"),
            ],
        )
        self.assertLen(self.browser.texts(".card"), 10)
        self.assertLess(self.each("#backends", "e.offsetHeight")[0], 200)
        self.assertEqual(self.outside(ROWS, "right", "bottom"), [])
        self.assertEqual(self.broken_words(), [])
        self.keep_screenshot()

    @parameterized.parameters(400, 800)
    def test_all_is_within_reach_in_a_narrow_window(self, width):
        self.browser.resize(width, 800)
        write_page(path := self.folder / "changed.html", RESULTS, RESULTS[5:])
        self.browser.open(path)
        for view in ("changes", "cases", "operators", "known+gaps", "suites", "unexpected"):
            self.go(f"view={view}")
            self.assertNotEmpty(self.browser.texts(LINKS))
            self.assertEqual(self.outside("main :is(a, input, select, button, td)", "right"), [])
            self.assertEqual(self.broken_words(), [])
        self.browser.click(LINKS)
        self.assertEqual(self.outside(f"{DIALOG} :is(button, pre, h2)", "right"), [])
        self.keep_screenshot()

    def test_a_phone_has_a_failure_on_its_first_screen(self):
        self.browser.resize(400, 667)
        self.browser.open(self.page)
        self.assertEqual(self.outside(f"{ROWS}:nth-child(-n + 2)", "right", "bottom"), [])
        self.assertStartsWith(self.text(LINKS), "✕ crash")
        self.keep_screenshot()
        self.browser.click("#overview summary")
        self.assertLen([card for card in self.browser.texts(".card") if card], 10)

    def test_a_name_opens_its_worst_result(self):
        for view in ("unexpected", "cases"):
            self.browser.open(self.page, f"#view={view}&q={CASES[10]}")
            self.browser.click(NAMES)
            self.assertStartsWith(self.text(f"{DIALOG} h2 + p"), "✕ crash on torch", view)

    def test_one_click_goes_from_a_result_to_another(self):
        self.browser.open(self.page)
        for row, verdict in ((1, "crash"), (3, "mismatch")):
            self.browser.drag(*[self.middle(f"{ROWS}:nth-child({row}) td a")] * 2)
            self.assertStartsWith(self.text(f"{DIALOG} h2 + p"), f"✕ {verdict}")
        self.browser.press(ESCAPE)
        self.assertEqual(
            (self.text(DIALOG), self.focused()), ("", f"{CASES[6]} on torch: mismatch")
        )

    def test_dragging_out_of_the_details_leaves_them_open_and_a_click_does_not(self):
        self.browser.open(self.page, f"#open=suite_0/{CASES[0]}/torch")
        self.browser.drag(self.middle(f"{DIALOG} pre"), self.middle("h1"))
        self.assertIn(CASES[0], self.text(DIALOG))
        self.browser.drag(*[self.middle("h1")] * 2)
        self.assertEqual(self.text(DIALOG), "")

    def test_only_the_last_command_says_that_it_is_copied(self):
        self.show(
            [record("a", "crash", commands={"rerun": "one", "explain": "two"})], "#open=/a/ort"
        )
        self.browser.press(TAB + ENTER)
        self.browser.press(TAB + ENTER)
        self.assertEqual(self.browser.clipboard(), "two")
        self.assertEqual(self.browser.texts(".command button"), ["Copy", "Copied"])

    def test_the_operator_that_is_typed_comes_first_with_its_totals(self):
        models = {"a": ["Add", "Resize"], "b": ["Add"], "c": ["ImageResize"], "resize_d": ["Cast"]}
        self.show([record(c, operators=ops) for c, ops in models.items()], "#view=operators")
        self.browser.press("/Resize")
        self.assertEqual(self.browser.texts(ROWS), ["Resize ✓ 1", "ImageResize ✓ 1"])
        self.go("view=operators&q=/a")
        self.assertEqual(
            self.browser.texts(ROWS), ["Add only 1 of its 2 results ✓ 1", "Resize ✓ 1"]
        )

    def test_the_down_key_stays_with_a_backend(self):
        results = [
            record("a", backend="x", operators=["Add"]),
            record("b", "crash", "x", operators=["Add"]),
            record("c", backend="x", operators=["Conv", "Erf"]),
            record("c", backend="y", operators=["Add", "Erf"]),
        ]
        self.show(results, "#view=operators")
        self.browser.press("/" + ENTER)
        places = []
        for keys in (RIGHT + DOWN, UP + RIGHT * 2 + DOWN, UP):
            self.browser.press(keys)
            places += self.each(
                "td:focus-within", "[e.parentNode.cells[0].innerText, e.dataset.label]"
            )
        self.assertEqual(places, [["Conv", "x"], ["Erf", "y"], ["Add", "y"]])

    def test_the_totals_of_changes_follow_the_filter_and_lead_to_their_changes(self):
        before = [record("a", backend="x"), record("a"), record("b", "error", message="no")]
        after = [record("a", "crash", "x"), record("a", "crash"), record("b")]
        self.show(after, "#view=changes&backend=ort", before)
        self.assertEqual(self.browser.texts(".changes a"), ["▼ 1 regressed", "▲ 1 fixed"])
        self.browser.click(".changes a[href*=fixed]")
        self.assertEqual(self.browser.texts(NAMES), ["b"])

    def test_a_result_says_why_it_changed_and_gives_its_message_once(self):
        before = [record("a", "error", gap="theirs", message="no kernel", versions={"ort": "1"})]
        after = [record("a", "error", message="no kernel", versions={"ort": "2"})]
        self.show(after, "#view=changes&open=/a/ort", before)
        self.assertEqual([self.text(each).count("no kernel") for each in (ROWS, DIALOG)], [1, 1])
        self.assertRegex(self.text(DIALOG), "no known gap covers it any more.* ort 1 → ort 2")

    def test_architectures_have_a_matrix_with_the_culprits(self):
        gap = "The exporter gives NaN in a masked row."
        results = [record("bert", backend=name, suite="architectures") for name in ("ort", "tract")]
        results += [
            record("modernbert", "mismatch", gap=gap, suite="architectures_more"),
            record("modernbert", backend="tract", suite="architectures_more"),
            record("relu", backend="other", suite="nn"),
        ]
        self.show(results)
        self.assertEqual(self.browser.texts("#view thead th"), ["Architecture", "ort", "tract"])
        self.assertEqual(
            self.browser.texts(ROWS),
            [
                "All 1 of 2 pass 2 of 2 pass",
                "modernbert ◐ known mismatch The exporter gives NaN in a masked row. ✓ pass",
                "bert ✓ pass ✓ pass",
            ],
        )
        self.keep_screenshot()

    def test_an_emulated_cpu_is_told_and_can_be_sought(self):
        emulated = record("a", "mismatch", "ort_arm", cpu="cortex-a53")
        self.show([record("a"), record("b"), emulated], "#view=cases&q=cortex-a53")
        self.assertEqual(self.browser.texts(NAMES), ["a"])
        self.assertIn("emulated cortex-a53", self.text(".card:has(.unexpected)"))
        self.browser.click(NAMES)
        self.assertIn("on ort_arm · emulated cortex-a53", self.text(DIALOG))

    def test_a_command_is_copied_by_keyboard(self):
        self.browser.open(self.page)
        self.browser.press("/crash" + ENTER + ENTER)
        self.browser.press(TAB + ENTER)
        self.assertEqual(self.focused(), "Copy the command to rerun")
        self.assertEqual(self.browser.clipboard(), COMMAND)

    def test_with_no_clipboard_the_command_is_selected(self):
        self.browser.open(self.page, f"#open=suite_0/{CASES[0]}/torch")
        self.browser.evaluate("delete Navigator.prototype.clipboard")
        self.browser.press(TAB + ENTER)
        self.assertEqual(self.browser.evaluate("String(getSelection())"), COMMAND)

    @parameterized.parameters("", "&q=suite_1")
    def test_a_known_gap_leads_to_its_cases(self, search):
        self.browser.open(self.page, f"#view=known+gaps&backend=tract{search}")
        links = self.each(f"{ROWS} a.cases", "[e.closest('tr').cells[0].innerText, e.hash]")
        self.assertGreater(len(links), 2)
        for reason, link in links:
            self.go(link)
            own = (r for r in RESULTS if r["backend"] == "tract" and search[3:] in r["suite"])
            covered = [r["case"] for r in own if r.get("known_gap", {}).get("reason") == reason]
            self.assertCountEqual(self.cases_shown(), covered)

    @parameterized.parameters(
        ("view=operators&operator=Conv", "#view"),
        ("view=operators&show=single+operator&backend=torch", "#view"),
        ("view=operators&q=no+kernel&backend=iree", "#view"),
        ("view=suites&suite=suite_1&q=erf&backend=torch", "#view"),
        ("", ".card:has(.unexpected)"),
    )
    def test_a_count_leads_to_that_many_cases(self, fragment, counts):
        self.browser.open(self.page, f"#{fragment}")
        links = self.each(f"{counts} a.chip", "[e.innerText, e.hash]")
        self.assertGreater(len(links), 1)
        for words, link in links:
            self.go(link)
            self.assertEqual(self.text("#count").split()[0], re.search(r"\d+", words)[0], link)

    def test_each_backend_has_its_own_operators(self):
        self.browser.open(self.page, "#view=operators&operator=Sub")
        counts = dict(self.each(f"{ROWS} td", "[e.dataset.label, e.innerText]"))
        self.assertEqual(sum(map(int, re.findall(r"\d+", counts.pop(STAND_IN)))), len(CASES))
        self.assertNotRegex("".join(counts.values()), r"\d")

    @parameterized.parameters(1280, 1360, 1920)
    def test_the_cases_fit_under_a_fixed_header(self, width):
        self.browser.resize(width, 800)
        self.browser.open(self.page, "#view=cases")
        self.browser.evaluate("scrollTo(0, 1500)")
        self.assertCountEqual(self.browser.texts("#view thead th"), ["Case", *BACKENDS])
        self.assertEqual(set(self.each("#view thead th", "e.getBoundingClientRect().top")), {0})
        self.assertGreater(min(self.each("#view thead th", "e.offsetHeight")), 0)
        self.assertEqual(self.outside("#view :is(th, td)", "right"), [])
        self.assertNotRegex(self.text(ROWS), r"conversion check|\*")
        self.keep_screenshot()

    def test_a_note_is_told_once_for_a_row(self):
        weak = {"notes": [{"kind": "weak golden", "detail": "it is constant"}]}
        self.show([record(c, backend=b, **(weak if c == "a" else {})) for c in "abc" for b in "xy"])
        self.assertEqual(self.browser.texts(ROWS)[0], "a * weak golden ✓ pass* ✓ pass*")

    def test_a_result_and_its_place_outlast_reloading_sharing_and_going_back(self):
        def place():
            return self.text(f"{DIALOG} :is(h2, h2 + p)"), self.browser.evaluate("scrollY")

        self.browser.open(self.page, "#view=cases&q=expanded")
        self.browser.click(".more")
        link = f"{ROWS}:nth-child(170) [data-open$=tract]"
        (label,) = self.each(link, "e.ariaLabel")
        self.browser.click(link)
        opened, address = place(), self.browser.evaluate("location.hash")
        self.assertIn("on tract", opened[0])
        self.browser.reload()
        self.assertEqual(place(), opened)
        self.browser.press(ESCAPE)
        self.assertEqual((self.focused(), place()), (label, ("", opened[1])))
        self.go("view=operators")
        self.browser.back()
        self.assertEqual(place(), ("", opened[1]))
        self.browser.back()
        self.assertEqual(place(), opened)
        self.browser.back()
        self.assertEqual(place(), ("", opened[1]))

        self.browser.open(self.page, address)
        self.assertEqual(place()[0], opened[0])
        self.assertBetween(self.each(link, "e.getBoundingClientRect().top")[0], 0, 900)

    def test_any_name_can_be_shared(self):
        name = 'a/b%2F & "c"#\x07=d+'
        self.show([record(name, "crash", "x/y", suite="s/t", message="boom")])
        self.browser.click(LINKS)
        self.browser.reload()
        self.assertEqual(self.browser.texts(f"{DIALOG} pre"), ["boom"])

    @parameterized.parameters(
        ("crash", lambda r: r["verdict"] == "crash"),
        ("Unexpected", lambda r: not r["expected"]),
        ("iree", lambda r: r["backend"] == "iree"),
        ("tract unsupported", lambda r: (r["backend"], r["verdict"]) == ("tract", "unsupported")),
        (f"suite_1/{CASES[4]}", lambda r: r["case"] == CASES[4]),
        ("suite_2/", lambda r: r["suite"] == "suite_2"),
        ("conv", lambda r: "Conv" in str([r["operators"], r.get("known_gap")])),
    )
    def test_search(self, words, matches):
        self.browser.open(self.page, "#view=cases")
        self.browser.press(f"/{words}")
        self.assertCountEqual(self.cases_shown(), {r["case"] for r in RESULTS if matches(r)})

    def test_a_change_has_both_messages_and_its_meaning(self):
        before = [record("a", "error", gap="theirs", message="no kernel")]
        self.show([record("a", "error", message="out of memory")], "#view=changes", before)
        self.assertEqual(
            self.browser.texts(f"{ROWS} td")[1:],
            [
                "◆ changed A known gap covered the old failure."
                " None covers this one, so its test now fails.",
                "◐ known error no kernel",
                "✕ error out of memory",
            ],
        )
        self.assertIn("1 changed It still fails, but in another way", self.text(".changes"))
        self.browser.click(LINKS)
        self.assertEqual(self.browser.texts(f"{DIALOG} pre"), ["out of memory", "no kernel"])

    @parameterized.parameters(
        ((), ()), ((5,), (3,)), ((2, 3, 4), (1, 0, 2)), ((3, 50, 101, 1), (2, 6, 44, 0))
    )
    def test_a_picture_has_captions_and_marks_the_worst_element(self, shape, worst):
        actual = np.full(shape, 2.0)
        actual[worst] = 5000
        errors = judge.measure(actual, np.zeros(shape), Allowance(1.0))
        picture = {"input_set": 0, "output": "y", **error_map(errors)}
        older = {key: value for key, value in picture.items() if key != "worst"}
        self.show([record("a", "mismatch", pictures=[picture, older])], "#open=/a/ort")
        self.assertIn(f"the worst element, at {list(worst)}", self.text("figcaption"))
        self.assertNotIn(None, self.each("figure", "e.querySelector('figcaption')?.innerText"))
        under_the_ring = """[...e.parentNode.querySelectorAll("rect")].filter((block) =>
            block.isPointInFill({x: e.cx.baseVal.value, y: e.cy.baseVal.value})
        ).map((block) => block.textContent)"""
        strips = 3 if len(shape) > 1 else 0
        self.assertEqual(self.each(".worst", under_the_ring), [["up to 10,000×"]] * (2 + strips))  # noqa: RUF001
        self.keep_screenshot()

    def test_a_log_is_text(self):
        wide = "\x1b[0;93mslow\x1b[m".encode("utf-32-le").decode()
        log = f"\x1b[1;31mfailed\x1b[m\0\0\r\n{wide}\n\x1b]0;title\x07\x1b(B\x1b[2Kdone\x08"
        self.show([record("a", "crash", message="\x1b[31mboom\x1b[0m\0", log=log)], "#open=/a/ort")
        self.assertEqual(self.each(".log", "e.textContent"), ["failed\nslow\ndone\\x08"])
        self.assertEqual(self.each(".clipped", "e.textContent"), ["boom"])

    def test_a_stand_in_says_what_it_is_not(self):
        self.browser.open(self.page)
        told = [card.split()[0] for card in self.browser.texts(".card") if "did not run" in card]
        self.assertEqual(told, [STAND_IN])
        self.show([record("a", backend=STAND_IN, notes=[CAVEAT], state="stale")])
        self.assertIn("PopART did not run", self.text("#backends"))

    def test_a_backend_that_runs_a_sample_says_so(self):
        self.browser.open(self.page)
        (card,) = (card for card in self.browser.texts(".card") if card.startswith("iree"))
        self.assertIn("38 of 260 cases", card)


if __name__ == "__main__":
    absltest.main()
