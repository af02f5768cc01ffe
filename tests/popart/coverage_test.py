"""Counts the cases that fit PopART, and fails if too few do. The arguments are fitted goldens."""

import collections
import json
import sys
from pathlib import Path

from absl.testing import absltest

from tests.popart.double import double_model, double_refusals
from touchstone.cases.io import folder
from touchstone.popart.operators import VERSIONS

NODE_CASES_THAT_FIT = 1163
CASES_THAT_FIT = 1811  # A floor only, since suites grow.

CASES = [
    (path.parent, json.loads(path.read_text()))
    for suite in map(Path, sys.argv[1:])
    for path in suite.glob(f"*/{folder.MANIFEST}")
]


def fate(case):
    gap = case["gaps"].get("onnx", {})
    if not gap.get("predicted"):
        return "fits" if case["models"] else "has no ONNX export"
    return "is predicted to be refused" if case["models"] else "cannot be converted"


def report(title, cases):
    counts = collections.Counter(map(fate, cases))
    print(f"{title}: {len(cases)} cases, {dict(counts.most_common())}")
    return counts


class CoverageTest(absltest.TestCase):
    def test_onnx_node_cases(self):
        node_cases = [case for path, case in CASES if path.parent.name.startswith("onnx_node")]
        # Exactly: a rise must raise this floor, and the table in docs/figures.md with it.
        self.assertEqual(report("ONNX's node cases", node_cases)["fits"], NODE_CASES_THAT_FIT)

    def test_the_corpus(self):
        counts = report("The corpus", [case for _, case in CASES])
        self.assertGreaterEqual(counts["fits"], CASES_THAT_FIT)

    def test_the_double_refuses_a_node_exactly_where_that_is_predicted(self):
        refused, predicted = set(), set()
        for path, case in CASES:
            reason = case["gaps"].get("onnx", {}).get("reason", "")
            # The double knows only some of the operators that PopART lacks altogether.
            if case["models"] and "PopART has no" not in reason:
                if double_refusals.of(double_model.load(path / "model.onnx")):
                    refused.add(case["name"])
                if fate(case) != "fits" and reason.startswith("PopART's"):
                    predicted.add(case["name"])
        self.assertNotEmpty(refused)
        self.assertSetEqual(refused, predicted)

    def test_torch_exports_at_opset_11(self):
        exports = [
            c for _, c in CASES if c["name"].endswith("_opset11") and "torch" in c["libraries"]
        ]
        self.assertGreater(report("torch's exports at opset 11", exports)["fits"], 0)
        left_out = [
            case["name"]
            for case in exports
            if fate(case) not in ("fits", "has no ONNX export")
            and VERSIONS.keys() >= set(case["operators"])
        ]
        self.assertEmpty(left_out)


if __name__ == "__main__":
    absltest.main(argv=sys.argv[:1])
