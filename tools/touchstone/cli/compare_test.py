import html.parser
import json
import shlex
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.cli.testing import CommandTestCase, touchstone

SQUARE = "g (float[n, 4] x) => (float[n, 4] y) { a = Neg(x) p = Mul(a, a) y = Sqrt(p) }"
HALF = "g (float16[n, 4] x) => (float16[n, 4] y) { a = Neg(x) p = Mul(a, a) y = Sqrt(p) }"
ROWS = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)


class CompareTest(CommandTestCase):
    def setUp(self):
        super().setUp()
        testing.save(Path(), SQUARE, "a.onnx")
        testing.save(Path(), HALF, "b.onnx")
        np.savez("quiet.npz", x=ROWS)
        np.savez("loud.npz", x=1000 * ROWS)

    def compare(self, arguments, status=0):
        actual, out, err = touchstone(f"compare {arguments} --json")
        self.assertEqual(actual, status, out + err)
        return json.loads(out, parse_constant=self.fail)

    def test_the_figures(self):
        (output,) = self.compare("a.onnx b.onnx --inputs quiet.npz")["outputs"]
        half = ROWS.astype(np.float16)
        right, given = np.abs(ROWS).astype(float), np.sqrt(half * half).astype(float)
        snr = 10 * np.log10(np.sum(right**2) / np.sum((given - right) ** 2))
        cosine = np.sum(right * given) / np.linalg.norm(right) / np.linalg.norm(given)
        self.assertAlmostEqual(output["snr_db"], snr, places=3)
        self.assertAlmostEqual(output["cosine"], cosine, places=10)
        self.assertAlmostEqual(output["max_error"], np.abs(given - right).max(), places=6)
        self.assertEqual((output["name"], output["top1_agreement"]), ("y", 1))

    @parameterized.parameters(
        ("--min-snr 60", 0), ("--min-snr 90", 1), ("--min-cosine 0.99", 0), ("--min-cosine 1", 1)
    )
    def test_a_threshold_sets_the_status_but_not_the_outcome(self, flag, status):
        self.assertEqual(
            self.compare(f"a.onnx b.onnx quiet.npz {flag}", status)["outcome"], "lossy"
        )

    def test_the_repro_is_small_and_still_different(self):
        status, out, _ = touchstone("compare a.onnx b.onnx --inputs loud.npz --out repro")
        self.assertEqual(status, 1)
        self.assertRegex(out, r"DIFFERENT .*\n    Mul 'p' reaches \d\.\de\d, over float16's 65504")
        command = shlex.split(out.partition("repro: touchstone compare ")[2])
        again = self.compare(" ".join(command), status=1)
        self.assertEqual((again["node"], again["op_type"], len(again["layers"])), ("p", "Mul", 1))
        self.assertIsNone(again["outputs"][0]["max_error"])

    def test_nothing_of_the_users_is_replaced(self):
        Path("mine").mkdir()
        for name, flag in (("mine/original.onnx", "--out mine"), ("mine.html", "--html mine.html")):
            Path(name).write_text("mine")
            self.assertIn("--force", self.compare(f"a.onnx b.onnx loud.npz {flag}", 2)["error"])
            self.assertEqual(Path(name).read_text(), "mine")
        for _ in range(2):
            self.compare("a.onnx b.onnx loud.npz --out ours --html ours.html", status=1)
        error = self.compare("ours/original.onnx b.onnx --out ours --force", 2)["error"]
        self.assertIn("holds the models themselves", error)

    def test_a_folder_of_sets(self):
        Path("sets").mkdir()
        for index, row in enumerate(ROWS[:12]):
            np.save(f"sets/{index}.npy", row[None] * (1000 if index == 10 else 1))
        found = self.compare("a.onnx b.onnx --inputs sets", status=1)
        self.assertEqual(found["input_sets"], 12)
        self.assertIn("the difference shows on input set 10", found["notes"])
        self.succeeds("golden a.onnx --out golden --sets 3")
        self.assertGreaterEqual(self.compare("a.onnx b.onnx --inputs golden")["input_sets"], 3)
        self.assertEqual(self.compare("golden b.onnx")["outcome"], "lossy")

    def test_other_names_are_paired_by_position(self):
        testing.save(Path(), "g (float[n, 4] y) => (float[n, 4] x) { x = Abs(y) }", "c.onnx")
        found = self.compare("a.onnx c.onnx quiet.npz")
        self.assertEqual(found["outcome"], "equivalent")
        self.assertIn("inputs are paired by position: 'x' with 'y'", found["notes"])

    def test_codes_at_the_boundary(self):
        graph = """g (int8[n, 4] x) => (uint8[n, 4] y) <float s = {0.03}, int8 z = {3}> {
            a = DequantizeLinear(x, s, z) b = Abs(a) y = QuantizeLinear(b, s)
        }"""
        testing.save(Path(), graph, "c.onnx")
        found = self.compare("a.onnx c.onnx quiet.npz")
        self.assertEqual(found["outcome"], "lossy")
        self.assertLess(found["outputs"][0]["max_error"], 0.016)

    def test_inputs_are_drawn_at_the_sizes_that_the_conversion_fixed(self):
        testing.save(Path(), SQUARE.replace("[n,", "[7,"), "c.onnx")
        self.assertEqual(self.compare("a.onnx c.onnx")["outcome"], "equivalent")
        self.assertIn("takes float32[7, 4]", self.compare("a.onnx c.onnx quiet.npz", 2)["error"])

    @parameterized.parameters(
        ("a.onnx m.onnx", r"(?s)cannot be paired.*'x' float32\[n, 4\] +'x' float32\[n, 2\].*'k'"),
        ("a.onnx vendor.onnx", "cannot be paired"),
        ("vendor.onnx vendor.onnx", "the oracle refuses the original.*ScaledSiLU"),
        ("a.onnx missing.onnx", "missing.onnx"),
        ("a.onnx quiet.npz", "not an ONNX model"),
        ("a.onnx b.onnx --inputs in.npz", "no input 'k'"),
        ("a.onnx b.onnx --min-cosine 99", "from -1 to 1"),
        ("a.onnx b.onnx --min-snr nan", "must be a number"),
    )
    def test_bad_input(self, arguments, words):
        self.save_vendor_model()
        self.assertRegex(self.compare(arguments, status=2)["error"], words)

    @parameterized.parameters("a.onnx", "b.onnx")
    def test_a_comparison_that_could_not_fail_is_weak(self, converted):
        np.savez("flat.npz", x=np.zeros((3, 4), np.float32))
        self.assertNotEmpty(self.compare(f"a.onnx {converted} flat.npz --strict", 1)["weak"])
        self.assertEmpty(self.compare(f"a.onnx {converted} quiet.npz --strict")["weak"])

    def test_names_stay_text_on_the_page(self):
        for name, graph in (("a.onnx", SQUARE), ("b.onnx", HALF)):
            model = testing.model(graph)
            model.graph.node[1].name = "<script>$outcome"
            Path(name).write_bytes(model.SerializeToString())
        self.compare("a.onnx b.onnx quiet.npz --html page.html")
        tags, texts, parser = [], [], html.parser.HTMLParser()
        parser.handle_starttag = lambda tag, attributes: tags.append(tag)
        parser.handle_data = texts.append
        parser.feed(Path("page.html").read_text())
        self.assertEqual(tags.count("script"), 1)  # For the Copy buttons.
        self.assertContainsSubset({"Mul '<script>$outcome'", "-65504 to 65504 in float16"}, texts)


if __name__ == "__main__":
    absltest.main()
