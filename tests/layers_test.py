"""The imports that the architecture forbids."""

import ast

from absl.testing import absltest

from tests import workspace

PACKAGE = workspace.checkout() / "tools/touchstone"


def imports():
    """Each of our subpackages, paired with each name that it imports."""
    pairs = set()
    for path in PACKAGE.glob("*/**/*.py"):
        if not path.name.endswith(("_test.py", "testing.py")):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    pairs |= {
                        (path.relative_to(PACKAGE).parts[0], start + n.name) for n in node.names
                    }
    return pairs


def importers(*prefixes):
    return {package for package, imported in imports() if imported.startswith(prefixes)}


class LayersTest(absltest.TestCase):
    def test_cases_imports_nothing_else_of_ours(self):
        ours = {
            name.split(".")[1]
            for package, name in imports()
            if package == "cases" and name.startswith("touchstone.")
        }
        self.assertEqual(ours, {"cases"})

    def test_the_oracle_and_the_runtimes_are_independent(self):
        self.assertIn("oracle", importers("onnx.reference"))
        self.assertNotIn("runtimes", importers("touchstone.oracle", "onnx.reference"))
        self.assertNotIn("oracle", importers("touchstone.runtimes", "onnxruntime"))

    def test_only_doors_import_doors(self):
        self.assertEqual(importers("touchstone.bazel", "touchstone.cli"), {"bazel", "cli"})


if __name__ == "__main__":
    absltest.main()
