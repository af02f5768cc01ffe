import textwrap
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.authoring import source
from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cases.io import model_files

# Three lines, so that what follows starts at line 4.
HEADER = """from touchstone.authoring import *
import numpy as np, torch
suite = Suite(); NEG = "g (float[n] x) => (float[n] y) { y = Neg(x) }"; X = {"x": Normal(shape=[2])}
"""
NO_EXPORT = 'suite.torch("a", lambda: torch.pdist, {"x": Normal(shape=[3, 2])}'


class SourceTest(parameterized.TestCase):
    def build(self, text, strict=True):
        root = Path(self.create_tempdir())
        (root / "cases.py").write_text(HEADER + textwrap.dedent(text).strip())
        suite = source.load(root / "cases.py")
        cases = source.build(suite, root / "out", lambda name: True, strict=strict)
        return {case.name: case for case in cases}

    @parameterized.parameters(
        ("x = (", "4: SyntaxError"),
        ("\nfoo()", "4: NameError"),
        ("def g():\n    return 1 / 0\nsuite.onnx('a', g, opset=20)", "5: case a: ZeroDivision"),
        ("suite.onnx('a', NEG)", "4: case a: say which opset"),
        ("suite.onnx('a', NEG.replace('Neg', 'Nag'), opset=20)", "4: case a: .*full check"),
        ("suite.onnx('a', NEG, opset=20)\nsuite.onnx('a', NEG, opset=20)", "5: .*already a case"),
        ("suite.onnx('../a', NEG, opset=20)", "4: .*cannot name a case"),
        ("suite.onnx('a', NEG, opset=20, seeds=1)", "4: unknown keyword 'seeds'"),
        ("suite.onnx('a', NEG, opset=20, tolerances=[Tolerance(1, 1, '')])", "4: .*needs a reason"),
        ("suite.onnx('a', NEG, opset=20, known={'z': [1]})", "4: case a: .*no output 'z'"),
        ("suite.torch('a', torch.nn.ReLU(), X)", "4: give a function"),
        ("suite.torch('a', torch.nn.ReLU, X, outputs=['p', 'q'])", "4: case a: .*1 outputs"),
        (
            "suite.torch('a', torch.nn.ReLU, X, gaps={'pt2': fails_to_export('x', 'y')})",
            "4: .*now exports",
        ),
        (NO_EXPORT + ")", "4: case a: a does not export"),
        (NO_EXPORT + ", gaps={'dynamo': fails_to_export('else', 'y')})", "4: .*does not export"),
        ("", " no cases"),
    )
    def test_a_broken_source_is_told_with_its_file_and_line(self, text, message):
        with self.assertRaisesRegex(InputError, rf"cases\.py:{message}"):
            self.build(text)

    def test_an_existing_file_is_taken_as_it_is_shipped(self):
        path = Path(self.create_tempdir(), "flat_signal.onnx")
        header = '<ir_version: 8, opset_import: ["": 17]>'
        graph = "g (float[1, 8] x) => (float[1, 2, 3, 2] y) <int64 n = {4}> { y = STFT(x, n, , n) }"
        onnx.save(onnx.parser.parse_model(header + graph), path)
        self.assertIn("rank 3", model_files.full_check(path))
        self.assertIn("a", self.build(f"import pathlib\nsuite.onnx('a', pathlib.{path!r})"))

    def test_one_mapping_makes_a_node_and_feeds_it(self):
        case = self.build("""
            inputs = {"x": Normal(shape=[3]), "min": None, "max": np.float32(0)}
            suite.onnx("a", single_node("Clip", inputs, constants=["max"]), opset=11, inputs=inputs)
        """)["a"]
        model = onnx.load(case.models[Format.ONNX])
        self.assertEqual((model.ir_version, model.graph.node[0].input), (6, ["x", "", "max"]))
        self.assertEqual(list(case.input_sets[0]), ["x"])

    def test_a_torch_case_has_a_variant_per_exporter_and_precision(self):
        cases = self.build("""
            suite.torch("a", lambda: torch.nn.Linear(3, 2), {"x": Normal(shape=["n", 3])},
                        dims={"n": [1, 5]}, opset=18, torchscript_opset=11, float16=True)
        """)
        found = {}
        for name, case in cases.items():
            model = onnx.load(case.models[Format.ONNX])
            self.assertEqual(model.graph.input[0].type.tensor_type.shape.dim[0].dim_param, "n")
            self.assertEqual([each["x"].shape[0] for each in case.input_sets], [1, 5])
            found[name] = model.opset_import[0].version, case.input_sets[0]["x"].dtype
        self.assertEqual(
            found,
            {"a": (18, np.float32), "a_opset11": (11, np.float32), "a_float16": (18, np.float16)},
        )

    def test_exports_have_the_same_bytes_from_any_folder(self):
        text = """
            class Block(torch.nn.Linear):
                def forward(self, x):
                    return super().forward(x).sin()
            suite.torch("a", lambda: Block(2, 2), X, torchscript_opset=11)
        """
        first, second = (
            [
                path.read_bytes()
                for case in self.build(text).values()
                for path in case.models.values()
            ]
            for _ in range(2)
        )
        self.assertLen(first, 4)
        self.assertEqual(first, second)

    def test_a_case_that_does_not_export_keeps_its_program(self):
        case = self.build(NO_EXPORT + ", gaps={'dynamo': fails_to_export('No ONNX', 'Theirs.')})")[
            "a"
        ]
        self.assertEqual(
            (list(case.models), case.export_failures), ([Format.PT2], {Format.ONNX: "No ONNX"})
        )

    def test_unless_strict_a_failed_export_leaves_the_others(self):
        text = """
            suite.torch("a", lambda: lambda x: x / len(x), {"x": Normal(shape=["n"])},
                        torchscript_opset=17)
            suite.onnx("b", NEG, opset=20)
        """
        cases = self.build(text, strict=False)
        self.assertEqual(
            {name: list(case.models) for name, case in cases.items()},
            {"a": [], "a_opset17": [Format.ONNX], "b": [Format.ONNX]},
        )
        self.assertRegex(cases["a"].export_failures[Format.ONNX], r"\A.*Constraints violated.*\Z")
        with self.assertRaisesRegex(InputError, "a does not export to model.pt2"):
            self.build(text)

    def test_a_gap_does_not_cover_another_failure(self):
        gaps = ", gaps={'dynamo': fails_to_export('else', 'y')})"
        self.assertEqual(self.build(NO_EXPORT + gaps, strict=False)["a"].gaps, {})

    def test_known_values_are_not_asked_of_the_float16_copy(self):
        cases = self.build("""
            x = np.float32([1])
            suite.torch("a", torch.nn.ReLU, {"x": x}, known={"output": x}, float16=True)
        """)
        self.assertEqual([len(case.answers) for case in cases.values()], [1, 0])


if __name__ == "__main__":
    absltest.main()
