"""The order of imports that docs/contributing.md gives, and where an engine may be named."""

import ast
import graphlib
import re

from absl.testing import absltest

from tests import workspace

PACKAGE = workspace.checkout() / "tools/touchstone"
# Each line imports only from itself and from the lines below it.
LAYERS = [
    "cli bazel",
    "api",
    "request",
    "keywords",
    "report",
    "kernels",
    "hunt",
    "conversions",
    "explain",
    "reduce",
    "goldens",
    "check",
    "popart",
    "verdicts",
    "oracle runtimes",
    "authoring",
    "cases",
    "numerics",
]
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}


def sources():
    for path in PACKAGE.glob("**/*.py"):
        if not path.name.endswith(("_test.py", "testing.py", "__init__.py")):
            yield path.relative_to(PACKAGE), path.read_text()


def imports():
    """Each of our modules, with all that it imports, also inside functions."""
    found = {}
    for path, text in sources():
        nodes = [n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Import | ast.ImportFrom)]
        found[".".join(("touchstone", *path.with_suffix("").parts))] = {
            f"{node.module}.{name.name}" if isinstance(node, ast.ImportFrom) else name.name
            for node in nodes
            for name in node.names
        }
    return found


def importers(*prefixes):
    return {
        m.split(".")[1] for m, names in imports().items() for n in names if n.startswith(prefixes)
    }


class LayersTest(absltest.TestCase):
    def test_imports_go_only_downwards(self):
        for module, names in imports().items():
            home = module.split(".")[1]
            for other in {name.split(".")[1] for name in names if name.startswith("touchstone.")}:
                is_door = (home, other) == ("bazel", "cli")  # `<test>.explain` is the command.
                if other != home and not is_door:
                    self.assertGreater(DEPTH[other], DEPTH[home], f"{module} imports {other}")

    def test_no_imports_go_in_a_circle(self):
        found = imports()
        graph = {
            module: {each for name in names for each in (name, name.rpartition(".")[0])}
            & found.keys()
            for module, names in found.items()
        }
        self.assertLen(list(graphlib.TopologicalSorter(graph).static_order()), len(found))

    def test_the_numerical_core_knows_only_arrays(self):
        self.assertContainsSubset({"cases", "oracle"}, importers("onnx") & importers("torch"))
        self.assertNotIn("numerics", importers("onnx", "torch"))

    def test_the_oracle_and_the_runtimes_share_no_engine(self):
        self.assertEqual(importers("onnx.reference"), {"oracle"})
        self.assertEqual(importers("onnxruntime"), {"runtimes"})

    def test_an_engine_is_named_only_in_its_own_folders(self):
        everywhere = {"runtimes/backend.py", "cli/arguments.py"}  # The default, and examples.
        engines = {path.parent.name for path in PACKAGE.glob("runtimes/*/description.py")}
        self.assertContainsSubset({"onnxruntime", "tract"}, engines)
        for engine in engines - {"torch"}:  # Which is also what models are written in.
            naming = {
                str(path)
                for path, text in sources()
                if engine not in path.parts
                and re.search(rf"(?<![a-z]){engine}(?![a-z])", text, re.I)
            }
            self.assertEmpty(naming - everywhere, engine)


if __name__ == "__main__":
    absltest.main()
