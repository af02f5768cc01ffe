"""What `compare`, `hunt` and `check` really find, on the page."""

import json
import logging
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from absl.testing import absltest, parameterized
from onnxruntime import quantization

from tests.report.browser import DOWN, ENTER, ESCAPE
from tests.report.pages import DIALOG, LINKS, NAMES, PageTestCase
from touchstone import api
from touchstone.report import document, page, records, sources
from touchstone.runtimes import backend

logging.disable(logging.WARNING)

X = {"x": np.random.default_rng(1).normal(size=(16, 64)).astype(np.float32)}
OPEN = ".folds:not([hidden]) details[open]"


def save(path, graph, weights=()):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights)
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path)
    return path


def perceptron(path):
    """Of five layers. The third has one huge weight, which leaves few steps for the others."""
    weights = np.random.default_rng(0).normal(size=(5, 64, 64)).astype(np.float32) / 6
    weights[2, 0, 0] = 4
    layers = (f"fc{n} = MatMul(x{n or ''}, w{n}) x{n + 1} = Tanh(fc{n})" for n in range(5))
    graph = f"g (float[16, 64] x) => (float[16, 64] x5) {{ {' '.join(layers)} }}"
    return save(path, graph, [(f"w{n}", w) for n, w in enumerate(weights)])


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [X]

    def get_next(self):
        return self.left.pop() if self.left else None


def scale(x, weight):
    return (x.float() * weight.float()).to(x.dtype)


class VerbsTest(PageTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.folder = folder = Path(cls.enter_context(tempfile.TemporaryDirectory()))
        original = perceptron(folder / "mlp.onnx")
        quantization.quantize_dynamic(original, folder / "dynamic.onnx")
        quantization.quantize_static(original, folder / "static.onnx", Calibration())
        squares = "g ({0}[64] x) => ({0}[64] y) {{ a = Tanh(x) b = Mul(x, x) y = Add(a, b) }}"
        wide, half = (save(folder / f"{t}.onnx", squares.format(t)) for t in ("float", "float16"))
        comparisons = {
            "dynamic": api.compare(original, folder / "dynamic.onnx", X, min_snr=30),
            "static": api.compare(original, folder / "static.onnx", X),
            "overflow": api.compare(wide, half, {"x": np.linspace(1, 999, 64, dtype=np.float32)}),
        }
        for name, found in comparisons.items():
            (folder / name).write_text(json.dumps(found.record()))
        cls.hunt = api.hunt(count=400, seed=3, out=folder / "found")

    def show(self, *names, fragment=""):
        found = sources.read(self.folder / names[0])
        for name in names[1:]:
            found.extend(sources.read(self.folder / name))
        (self.folder / "report.html").write_text(page.render(document.build(found)))
        self.browser.open(self.folder / "report.html", fragment)

    def open_result(self, results):
        (self.folder / "result").write_text(json.dumps({"results": [records.record(*results)]}))
        self.show("result")
        self.browser.click(LINKS)

    def column(self, heading):
        """Of the table that has such a heading."""
        cells = "[...e.closest('table').tBodies[0].rows].map((r) => r.cells[e.cellIndex].innerText)"
        found = self.each(f"{OPEN} thead th", f"e.innerText.startsWith({heading!r}) && {cells}")
        return [cell.strip() for cell in next(filter(None, found), [])]

    @parameterized.parameters("dynamic", "static")
    def test_the_layer_that_loses_most_stands_out(self, name):
        self.show(name)
        self.assertRegex(self.text(".finding"), r"^MatMul 'fc2' loses most: it causes \d+% of")
        products = [each for each in self.column("Layer") if "fc" in each]
        self.assertEqual(products, [f"MatMul 'fc{n}'" for n in range(5)])
        bars = dict(
            self.each(".chart tbody tr", "[e.cells[0].innerText, e.querySelector('i').offsetWidth]")
        )
        self.assertGreater(bars.pop("MatMul 'fc2'"), 2 * max(bars.values()))
        self.assertEqual(self.column("layer")[0], "MatMul 'fc2'")
        so_far = [float(each.rstrip("%")) for each in self.column("All error so far")]
        self.assertGreater(so_far[-1], 2 * so_far[0])
        self.keep_screenshot()

    def test_a_lost_result_is_off_the_scale(self):
        self.show("overflow")
        self.assertStartsWith(self.text(".finding"), "Mul 'b' loses most: its result is lost")
        self.assertEqual(self.column("All error so far")[-2:], ["lost", "lost"])
        self.assertRegex(self.column("range used")[0], r"1,\d\d\d%")

    def test_a_layer_has_its_int8_range_or_says_that_it_is_not_measured(self):
        self.show("dynamic")
        self.assertEqual(self.column("its format holds"), ["not measured"] * 5)
        self.assertEqual(self.column("range used"), [""] * 5)
        self.show("static")
        for cell in self.column("its format holds") or [""]:
            self.assertRegex(cell, r"^-[\d.]+ to [\d.]+ in int8$")

    @parameterized.parameters(
        ("dynamic", "quantize_dynamic()", "nodes_to_exclude=['fc2'"),
        ("overflow", "convert_float_to_float16()", "node_block_list=['b'"),
    )
    def test_the_nodes_to_keep_are_copied_for_the_function_that_takes_them(self, name, f, copied):
        self.show(name)
        self.assertIn(f, self.text(f"{OPEN} h4"))
        self.browser.click(".command button")
        self.assertStartsWith(self.browser.clipboard(), copied)

    def test_a_finding_describes_the_failure_that_its_repro_shows(self):
        self.show("found", fragment="#view=hunts")
        findings = self.each(
            "[id^=finding]", "[...e.querySelectorAll('pre')].map((x) => x.textContent)"
        )
        mismatches = [each for each in findings if "elements differ" in each[0]]
        self.assertNotEmpty(mismatches)
        for message, _, _, repro, *_ in mismatches:
            (again,) = api.check(repro)
            self.assertEqual(message, again.message)
            ran = subprocess.run(
                [sys.executable, "-B", f"{repro}/repro.py"],
                env=backend.own_libraries(),
                capture_output=True,
                text=True,
            )
            self.assertIn(re.search(r"expected (\S+)", message)[1][:5], ran.stdout + ran.stderr)

    def test_no_count_of_a_hunt_reads_as_a_count_of_its_findings(self):
        self.show("found", fragment="#view=hunts")
        self.assertRegex(self.text(".lines"), r"new findings\. \d+ graphs had something that")

    def test_findings_and_failed_conversions_are_unexpected_with_no_results_beside_them(self):
        self.show("found", "dynamic", "static")
        count = len(self.hunt.findings)
        tabs = [f"Unexpected {count + 1}", f"Hunts {count}", "Conversions 1"]
        self.assertEqual(self.browser.texts("#views a"), tabs)
        self.assertLen(self.browser.texts(NAMES), count + 1)
        self.browser.click(f"{LINKS}[href*=conversions]")
        self.assertEqual(self.text(f"{OPEN} summary"), "✕ lossy, missed dynamic")

    @parameterized.parameters(
        ("hunts", "mismatch", "conversions"), ("conversions", "lossy", "hunts")
    )
    def test_folds_are_searched_as_tables_are(self, view, word, other):
        self.show("found", "dynamic", "static", "overflow", fragment=f"#view={view}")
        self.browser.press("/nonesuch")
        self.assertEqual(self.text("#view"), "Nothing matches.")
        self.browser.press(ESCAPE + word + ENTER + ENTER + DOWN + ENTER)
        self.assertLen(opened := self.browser.texts(f"{OPEN} summary"), 2)
        self.browser.reload()
        self.assertEqual(self.browser.texts(f"{OPEN} summary"), opened)
        self.browser.press(ESCAPE)
        self.assertEqual(self.browser.texts(f"{OPEN} summary"), opened[1:])
        self.browser.click(f"#views a[href*={other}]")
        self.assertNotIn(True, self.each(f"#{other} details", "e.hidden"))

    def test_a_kernel_shows_its_variations_and_gradients(self):
        def fused(x, weight):
            if not x.is_contiguous():
                raise ValueError("x must be contiguous")
            return scale(x, weight.detach() + (weight - weight.detach()) * (x.shape[1] > 1))

        inputs = torch.randn(4, 32, requires_grad=True), torch.rand(32, requires_grad=True)
        self.open_result(api.check(scale, inputs, kernel=fused))
        self.assertRegex(
            self.text(".tensors"),
            r"^✓ right in \d+ calls output ✓ right in \d+ calls the gradient of x"
            r" ✕ wrong in 1 of \d+ calls the gradient of weight$",
        )
        self.assertRegex(
            self.text(f"{DIALOG} summary"), r"Layouts .*\d declined.* Sizes .*1 mismatch"
        )
        self.assertIn("✕ mismatch x.shape[1]=1", self.text(f"{DIALOG} details[open]"))
        self.browser.click(".command button")
        self.assertEndsWith(self.browser.clipboard(), "kernel=fused, vary='x.shape[1]=1')")
        self.keep_screenshot()

    @parameterized.parameters((1.006, 0, "gain"), (1, -0.004, "bias"))
    def test_a_shared_error_is_plotted_with_its_line(self, gain, bias, word):
        def fused(x, weight):
            return (x.float() * weight.float() * gain + bias).to(x.dtype)

        x = torch.from_numpy(X["x"] / 8 + np.sign(X["x"])).bfloat16()
        self.open_result(api.check(scale, (x, x[0].abs()), kernel=fused, vary=()))
        self.assertIn(f"an error of {word}", self.text("figcaption"))
        heights = "[e.y1, e.y2].map((y) => y.baseVal.value)"
        (zero, _), (left, right) = self.each(".plot line", heights)  # Down is positive.
        self.assertEqual((left > zero, right > zero), (True, word == "bias"))
        dots = np.array(self.each(".plot circle", "[e.cx, e.cy].map((c) => c.baseVal.value)"))
        line = np.interp(dots[:, 0], [dots[:, 0].min(), dots[:, 0].max()], [left, right])
        self.assertLess(np.linalg.norm(dots[:, 1] - line), 0.9 * np.linalg.norm(dots[:, 1] - zero))
        self.keep_screenshot()

    def test_an_inconclusive_result_is_not_called_wrong(self):
        model = save(
            self.folder / "u.onnx", "g (float[8] x) => (float[8] y) { e = Exp(x) y = Log(e) }"
        )
        self.open_result(api.check(model, {"x": np.linspace(1, 141, 8, dtype=np.float32)}))
        self.assertRegex(
            self.text(DIALOG), "inconclusive .* neither blames .* 3 of 8 elements far off"
        )
        self.assertNotIn("wrong", self.text(DIALOG))
        self.keep_screenshot()


if __name__ == "__main__":
    absltest.main()
