"""Touchstone replaces or removes only what it can tell that it wrote, unless given --force."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest
from absl.testing.parameterized import parameters

from touchstone.cases import testing
from touchstone.cli.testing import SCALE, CommandTestCase, touchstone

NEGATE = "g (float[4] v) => (float[4] w) { w = Neg(v) }"


def snapshot():
    return {p: (p.lstat().st_ino, p.is_file() and p.read_bytes()) for p in Path().rglob("*")}


def names(place):
    return sorted(str(p.relative_to(place)) for p in Path(place).rglob("*") if p.is_file())


def save_with_weights(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    model = testing.model("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(4, value, "f"), "w"))
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)


def unseal(*paths):
    """Makes the files as the first release wrote them."""
    for path in map(Path, paths):
        text, count = re.subn(r'(,\n  "seal": .*|\n<!-- \{"touchstone.*\n)', "", path.read_text())
        assert count == 1
        path.write_text(text)


class NothingLostTestCase(CommandTestCase):
    def setUp(self):
        super().setUp()
        testing.save(Path(), NEGATE, "other.onnx")

    def refuses(self, command, name):
        before = snapshot()
        status, out, err = touchstone(command)
        self.assertEqual((status, out), (2, ""), err)
        self.assertRegex(err, f"{re.escape(name)}.*--force")
        self.assertEqual(snapshot(), before)


class GoldenTest(NothingLostTestCase):
    def test_a_second_run_removes_our_outdated_files_only(self):
        save_with_weights("a/model.onnx", 1)
        self.succeeds("golden a/model.onnx --out g --sets 3")
        theirs = ["model.pt2", "test_data_set_0/notes.txt", "test_data_set_customer/input_0.pb"]
        for name in theirs:
            Path("g", name).parent.mkdir(exist_ok=True)
            Path("g", name).write_text("mine")
        self.assertIn("test_data_set_customer is kept", self.succeeds("golden other.onnx --out g"))
        self.succeeds("golden other.onnx --out fresh")
        self.assertCountEqual(names("g"), names("fresh") + theirs)
        self.assertFalse(Path("g/test_data_set_2").exists())

    @parameters(
        "model.onnx",
        "data.json",
        "case.json",
        "allowed.npz",
        "test_data_set_0/output_0.pb",
        "test_data_set_1/input_1.pb",
    )
    def test_an_edited_file_is_theirs(self, name):
        self.succeeds("golden m.onnx --out g --sets 2")
        with Path("g", name).open("ab") as file:
            file.write(b" ")
        self.refuses("golden other.onnx --out g", name)
        self.succeeds("golden other.onnx --out g --force")
        self.succeeds("check g")
        self.succeeds("golden m.onnx --out g")

    def test_a_manifest_that_was_laid_out_anew_is_theirs(self):
        self.succeeds("golden m.onnx --out g")
        manifest = json.loads(Path("g/case.json").read_text()) | {"weak_reason": "mine"}
        Path("g/case.json").write_text(json.dumps(manifest, indent=2) + "\n")
        self.refuses("golden m.onnx --out g", "case.json")

    def test_a_folder_with_no_seal_is_checked_but_needs_force(self):
        self.succeeds("golden m.onnx --out g")
        unseal("g/case.json")
        self.succeeds("check g")
        self.refuses("golden other.onnx --out g", "case.json")
        printed = self.succeeds("golden other.onnx --out g --force")
        self.assertIn("test_data_set_1 is kept", printed)
        shutil.rmtree("g/test_data_set_1")
        self.assertEqual(names("g/test_data_set_0"), ["input_0.pb", "output_0.pb"])
        self.succeeds("check g")

    def test_a_file_named_case_json_is_no_leave(self):
        Path("g").mkdir()
        for name in ("case.json", "data.json", "model.pt2"):
            Path("g", name).write_text('{"version": 1}')
        self.refuses("golden m.onnx --out g", "case.json")
        self.succeeds("golden m.onnx --out g --force")
        self.assertTrue(Path("g/model.pt2").exists())

    def test_another_models_weights_are_kept(self):
        save_with_weights("a/net.onnx", 1)
        save_with_weights("b/net.onnx", 2)
        self.refuses("golden a/net.onnx --out b", "w.bin")

    def test_weights_that_were_there_first_never_become_ours(self):
        save_with_weights("a/net.onnx", 1)
        self.succeeds("golden a/net.onnx --out a")
        self.succeeds("golden other.onnx --out a")
        self.succeeds("check a/net.onnx")

    def test_their_model_never_becomes_ours(self):
        save_with_weights("a/model.onnx", 1)
        for _ in range(2):
            self.succeeds("golden a/model.onnx --out a")
        self.refuses("golden other.onnx --out a", "model.onnx")
        self.succeeds("golden other.onnx --out a --force")
        self.assertTrue(Path("a/w.bin").exists())

    def test_a_data_set_is_never_left_half_there(self):
        self.succeeds("golden m.onnx --out g --sets 2")
        Path("g/test_data_set_1/notes.txt").write_text("mine")
        self.refuses("golden other.onnx --out g", "notes.txt")

    @parameters("model.onnx", "test_data_set_0")
    def test_a_link_is_theirs_and_is_never_written_through(self, name):
        self.succeeds("golden m.onnx --out g")
        Path("g", name).rename("moved")
        Path("g", name).symlink_to("../moved")
        kept = {path: state for path, state in snapshot().items() if path.parts[0] == "moved"}
        self.refuses("golden other.onnx --out g", name)
        self.succeeds("golden other.onnx --out g --force")
        self.assertContainsSubset(kept.items(), snapshot().items())
        self.succeeds("check g")

    def test_one_case_in_the_way_stops_them_all(self):
        Path("cases.py").write_text(
            "from touchstone.authoring import Suite\nsuite = Suite()\n"
            f"for name in 'ab':\n    suite.onnx(name, {SCALE!r}, opset=20)\n"
        )
        self.succeeds("golden other.onnx --out all")
        for _ in range(2):
            self.succeeds("golden cases.py --out all")
        self.assertCountEqual([path.name for path in Path("all").iterdir()], ["a", "b"])
        Path("all/b/data.json").write_text("{}")
        self.refuses("golden cases.py --out all", "b/data.json")

    @parameters("input.npz", "output.npz")
    def test_an_npz_of_theirs_is_kept(self, name):
        self.succeeds("golden m.onnx --out g --format npz")
        self.succeeds("golden other.onnx --out g --format npz")
        np.savez(f"g/{name}", **dict(np.load(f"g/{name}")))
        self.refuses("golden m.onnx --out g --format npz", name)
        self.refuses("golden --modelFile m.onnx --savePath g", name)
        self.succeeds("golden --modelFile m.onnx --savePath g --force --seed 1")
        self.succeeds("golden --modelFile m.onnx --savePath g")
        self.assertEqual(names("g"), ["input.npz", "output.npz"])
        self.assertEqual(np.load("g/input.npz").files, ["x", "k"])


class ReportTest(NothingLostTestCase):
    def setUp(self):
        super().setUp()
        results = [{"case": "c", "backend": "b", "verdict": "pass"}]
        Path("r.json").write_text(json.dumps({"results": results}))

    @parameters("--out", "--markdown")
    def test_a_file_of_theirs_is_kept(self, flag):
        os.mkfifo("pipe")
        Path("link").symlink_to("m.onnx")
        self.succeeds("golden m.onnx --out g")
        for name in ("m.onnx", "pipe", "g/case.json"):
            self.refuses(f"report r.json {flag} {name}", name)
        self.refuses(f"report r.json {flag} link", "m.onnx")
        self.refuses(f"report r.json {flag} g --force", "g")
        self.succeeds(f"report r.json {flag} m.onnx --force")

    @parameters("report.html", "s.md")
    def test_ours_is_replaced_until_it_is_edited(self, name):
        Path("s.md").touch()
        command = "report r.json --since r.json --markdown s.md"
        for _ in range(2):
            self.succeeds(command)
        Path(name).write_text(Path(name).read_text() + "\nMy own remarks.\n")
        self.refuses(command, name)

    def test_a_page_with_no_seal_needs_force(self):
        self.succeeds("report r.json")
        unseal("report.html")
        self.refuses("report r.json", "report.html")
        self.succeeds("report r.json --force")


class ExplainTest(NothingLostTestCase):
    def setUp(self):
        super().setUp()
        testing.save(
            Path(), "g (bfloat16[2] x) => (bfloat16[2] y) { y = Acosh(x) }", "bad.onnx", 22
        )

    def explains(self, flags=""):
        status, out, err = touchstone(f"explain bad.onnx --out r --json {flags}")
        self.assertEqual(status, 1, err)
        self.assertEqual(Path(json.loads(out)["repro"]), Path("r").absolute())

    def test_a_repro_is_replaced_until_it_is_edited(self):
        self.explains()
        Path("r/repro_mine.py").write_text("mine")
        self.explains()
        Path("r/repro.py").write_text("print('mine')")
        self.refuses("explain bad.onnx --out r", "repro.py")
        self.explains("--force")
        self.assertEqual(Path("r/repro_mine.py").read_text(), "mine")

    def test_a_repro_with_no_seal_needs_force(self):
        self.explains()
        unseal("r/report.md", "r/case.json")
        self.refuses("explain bad.onnx --out r", "report.md")
        self.explains("--force")


if __name__ == "__main__":
    absltest.main()
