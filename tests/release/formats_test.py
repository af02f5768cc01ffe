"""The files that version 0.1 stored, and its protocol."""

import json

from absl.testing import absltest

from tests.release.old_files import ReleaseTest, X

NOTE_KINDS = [
    *("weak golden", "self-comparison", "random model", "chosen input", "older opset"),
    *("replayed", "converted", "conversion check", "surprise pass"),
]
GAP = {
    "verdicts": ["mismatch"],
    "message": "3 of 3 elements differ",
    "reason": "The exporter is wrong.",
    "link": "https://example.org/1",
    "predicted": False,
}

LOCK = """touchstone golden lock, version 1
# case | hash of all that is exact | per float type: norm, weighted sum | allowed error
a | 992ecb31 | float32 3.121437724 2.809378574 | 0.01
"""

GAPS = """version = 1
passes = ["right"]

[[gap]]
cases = ["wrong"]
verdict = "mismatch"
message = '3 of 3 elements differ'
reason = "It is off by one."
link = "https://example.org/2"

[[gap]]
cases = "either"
verdict = ["error", "pass"]
message = 'no locale'
reason = "It depends on the host."
"""

PASSED = {
    "case": "a",
    "backend": "negate",
    "verdict": "pass",
    "expected": True,
    "message": "",
    "notes": [],
    "known_gap": None,
    "gap_complaint": "",
    "operators": ["Neg"],
    "versions": {"negate": "1.0"},
    "seconds": 0.0012,
    "log": "",
    "pictures": [],
}
EXCUSED = PASSED | {
    "case": "b",
    "verdict": "mismatch",
    "message": "output 'y' of input set 0: 3 of 3 elements differ",
    "notes": [{"kind": "weak golden", "detail": "it is constant"}],
    "known_gap": GAP,
    "log": "a warning",
    "pictures": [
        {
            "input_set": 0,
            "output": "y",
            "shape": [3],
            "counts": [0, 0, 0, 0, 3, 0, 0, 0],
            "map": ["444"],
            "axes": ["444"],
        }
    ],
}


def in_report(record, outcome, **more):
    kept = {key: value for key, value in record.items() if value}
    return kept | {"suite": "s", "outcome": outcome, "state": "current"} | more


REPORT = {
    "version": 1,
    "ok": True,
    "headline": "Nothing unexpected in 2 results",
    "sources": ["bazel test //..., 2026-01-01 00:00 UTC"],
    "problems": [],
    "warnings": ["//:s_negate is flaky: it failed some of its attempts."],
    "backends": [
        {
            "name": "negate",
            "status": "complete",
            "detail": "",
            "versions": ["negate 1.0"],
            "suites": ["s"],
            "totals": {"pass": 1, "known gap": 1, "unavailable": 0, "unexpected": 0},
            "verdicts": {"pass": 1, "mismatch": 1},
            "stale": 1,
        }
    ],
    "suites": ["s"],
    "suites_not_run": [],
    "tests": [
        {
            "label": "//:s_negate",
            "suite": "s",
            "backend": "negate",
            "status": "complete",
            "detail": "",
            "cached": True,
            "left_out": [],
        }
    ],
    "since": None,
    "results": [in_report(PASSED, "pass"), in_report(EXCUSED, "known gap")],
    "stale_results": [in_report(PASSED, "pass", case="c", state="stale")],
}


class FormatsTest(ReleaseTest):
    def assert_holds(self, today, old):
        """Today's JSON may have more keys."""
        if isinstance(old, dict):
            for key, value in old.items():
                self.assert_holds(today[key], value)
        elif isinstance(old, list):
            for pair in zip(today, old, strict=True):
                self.assert_holds(*pair)
        else:
            self.assertEqual(today, old)

    def test_case_folders(self):
        notes = [{"kind": kind, "detail": "as stored"} for kind in NOTE_KINDS]
        loose = {"rtol": 0, "atol": 2, "reason": "By hand.", "output": "y", "backend": "negate"}
        self.case("within", y=0.4 - X, error=0.5)
        self.case("close", y=0.04 - X, error=0.05)
        self.case("beyond", y=0.6 - X, error=0.5)
        self.case("tie", y=[-1, -2, 9], alternatives=[-X])
        self.case("no_tie", y=[-1, -2, 9], alternatives=[[-1, -2, 8]])
        self.case("tolerance", y=1 - X, tolerances=[loose])
        self.case("gap", y=1 - X, gaps={"onnx": GAP})
        self.case("closed_gap", gaps={"onnx": GAP})
        self.case("notes", notes=notes, weak_reason="It is meant.")
        results = {r["case"]: r for r in self.check("cases", "--backend", self.backend(), status=1)}
        self.assertEqual(
            {case: (result["verdict"], result["expected"]) for case, result in results.items()},
            {
                "within": ("inconclusive", False),  # Up to 67% off. Version 0.1 passed it.
                "close": ("pass", True),
                "beyond": ("mismatch", False),
                "tie": ("pass", True),
                "no_tie": ("mismatch", False),
                "tolerance": ("pass", True),
                "gap": ("mismatch", True),
                "closed_gap": ("pass", False),
                "notes": ("pass", True),
            },
        )
        self.assertEqual(results["gap"]["known_gap"], GAP)
        self.assert_holds(results["notes"]["notes"][: len(notes)], notes)
        self.assertContainsSubset(PASSED, results["close"])

    def test_backend_files_and_the_protocol(self):
        backends = [
            self.backend("right"),
            self.backend("wrong", add=1),
            self.backend("declines", reply={"verdict": "unsupported", "message": "no Neg"}),
            self.backend("fails", reply={"verdict": "error", "message": "it broke"}),
        ]
        results = self.check(self.case("a"), *(f"--backend={b}" for b in backends), status=1)
        self.assert_holds(
            results,
            [
                {"backend": "right", "verdict": "pass", "versions": {"negate": "1.0"}},
                {"backend": "wrong", "verdict": "mismatch"},
                {"backend": "declines", "verdict": "unsupported", "message": "no Neg"},
                {"backend": "fails", "verdict": "error", "message": "it broke"},
            ],
        )

    def test_golden_lock(self):
        arguments = "touchstone.bazel.lock_check", "--goldens=cases", "--lock=s.lock"
        self.case("a")
        self.write("s.lock", LOCK)
        self.run_module(*arguments)
        self.write("s.lock", LOCK.replace("| 0.01", "| 0.005"))
        self.assertIn("its allowed error went", self.run_module(*arguments, status=1))
        workspace = {"BUILD_WORKSPACE_DIRECTORY": str(self.folder)}
        self.run_module(*arguments, "--lock_source=s.lock", "--accept", env=workspace)
        self.assertEqual((self.folder / "s.lock").read_text(), LOCK)

    def test_known_gap_file(self):
        self.case("right")
        self.case("either")
        # A backend's own entry still holds after the case has been given a gap too.
        self.case("wrong", y=1 - X, gaps={"onnx": GAP | {"message": "another fault"}})
        arguments = "touchstone.bazel.backend_check", "--goldens=cases", "--gaps=s.toml"
        arguments += (f"--backend={self.backend()}",)
        self.write("s.toml", GAPS)
        self.run_module(*arguments)
        self.write("s.toml", GAPS.replace("3 of 3", "2 of 3"))
        self.assertIn("its known gap expects", self.run_module(*arguments, status=1))
        workspace = {"BUILD_WORKSPACE_DIRECTORY": str(self.folder)}
        self.run_module(*arguments, "--gaps_source=s.toml", "--update_gaps", env=workspace)
        self.assertNotIn("2 of 3", (self.folder / "s.toml").read_text())

    def report(self, *arguments, status=0):
        return json.loads(self.touchstone("report", *arguments, "--json", status=status))

    def test_a_tests_results(self):
        head = {"version": 1, "test": "//:s_negate", "suite": "s", "backend": "negate"}
        head |= {"finished": True, "left_out": ["c"], "problems": []}
        records = [PASSED | {"commands": {}}, EXCUSED | {"commands": {"rerun": "bazel test"}}]
        self.write("logs/s_negate/test.outputs/results.json", head | {"results": records})
        report = self.report("logs")
        self.assert_holds(report["tests"], [{"label": "//:s_negate", "left_out": ["c"]}])
        self.assert_holds(
            report["results"],
            [
                in_report(PASSED, "pass", state="unconfirmed"),
                in_report(records[1], "known gap", state="unconfirmed"),
            ],
        )

    def test_what_check_printed(self):
        old = self.write("old.json", {"results": [PASSED, EXCUSED]})
        self.assert_holds(
            self.report(old)["results"], [each | {"suite": ""} for each in REPORT["results"]]
        )
        new = self.write("new.json", {"results": [PASSED, PASSED | {"case": "b"}]})
        changes = self.report(new, "--since", old)["since"]["changes"]
        self.assert_holds(changes, [{"kind": "fixed", "case": "b"}])

    def test_what_report_printed(self):
        old = self.write("old.json", REPORT)
        self.assert_holds(self.report(old), REPORT | {"version": 2})
        crashed = in_report(PASSED, "unexpected", verdict="crash", expected=False)
        new = self.write("new.json", REPORT | {"results": [crashed, REPORT["results"][1]]})
        changes = self.report(new, "--since", old, status=1)["since"]["changes"]
        self.assert_holds(changes, [{"kind": "regressed", "suite": "s", "case": "a"}])


if __name__ == "__main__":
    absltest.main()
