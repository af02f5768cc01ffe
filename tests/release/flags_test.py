"""Every command and flag of version 0.1, each at work."""

import json

import numpy as np
from absl.testing import absltest

from tests.release.old_files import ReleaseTest, X

DRAWN = "--shape=x=4", "--range=x=10:20", "--seed=3", "--sets=2"


class FlagsTest(ReleaseTest):
    def given(self, y):
        np.savez(self.folder / "in.npz", x=X)
        np.save(self.folder / "out.npy", y)
        return "--inputs=in.npz", "--expected=y=out.npy"

    def load(self, name):
        with np.load(self.folder / name) as archive:
            (values,) = archive.values()
        return values

    def test_check(self):
        results = self.check(self.model(), *DRAWN, "--timeout=60")
        self.assertEqual([(r["backend"], r["verdict"]) for r in results], [("onnxruntime", "pass")])
        (result,) = self.check("neg.onnx", *self.given(X), "--backend", self.backend(), status=1)
        self.assertEqual(result["verdict"], "mismatch")

    def test_the_built_in_backends_have_their_names(self):
        names = ["onnxruntime", "torch", "torch_export", "popart"]
        results = self.check(self.case("a"), *(f"--backend={name}" for name in names), status=1)
        self.assertEqual(
            [(result["backend"], result["verdict"]) for result in results],
            list(zip(names, ["pass", "pass", "unsupported", "unavailable"], strict=True)),
        )

    def test_golden(self):
        self.touchstone("golden", self.model(), "--out=drawn", "--format=onnx", *DRAWN)
        self.assertLen(list(self.folder.glob("drawn/test_data_set_*/*put_0.pb")), 4)

        flags = *DRAWN[:-1], "--from-backend", self.backend(add=1), "--timeout=60"
        self.touchstone("golden", "neg.onnx", "--out=theirs", "--format=npz", *flags)
        x = self.load("theirs/input.npz")
        self.assertEqual([10 <= each < 20 for each in x], [True] * 4)
        np.testing.assert_allclose(self.load("theirs/output.npz"), 1 - x, rtol=1e-6)

        self.touchstone("golden", "neg.onnx", "--out=given", "--format=npz", *self.given(X))
        np.testing.assert_array_equal(self.load("given/output.npz"), X)

    def test_the_older_golden_scripts_flags(self):
        X.tofile(self.folder / "x.bin")
        flags = "--savePath=out", "--inputShape=[[3]]", "--inDataFile=x.bin"
        self.touchstone("golden", "--modelFile", self.model(), *flags)
        np.testing.assert_array_equal(self.load("out/input.npz"), X)
        np.testing.assert_array_equal(self.load("out/output.npz"), -X)

    def test_explain(self):
        self.case("a")
        self.case("b")
        flags = "--case=b", "--out=repro", "--anonymize", "--time-limit=60", "--timeout=60"
        wrong = "--backend", self.backend("wrong", add=1)
        found = json.loads(self.touchstone("explain", "cases", *wrong, *flags, "--json", status=1))
        self.assertEqual((found["culprit"], found["op_type"]), ("kernel", "Neg"))
        self.assertTrue((self.folder / "repro/model.onnx").exists())
        self.touchstone("explain", self.model(), "--backend", self.backend(), *DRAWN)
        self.touchstone("explain", "neg.onnx", "--backend", self.backend(), *self.given(-X))

    def test_report(self):
        results = {"results": [{"case": "a", "backend": "mine", "verdict": "pass"}]}
        flags = "--out=page.html", "--markdown=summary.md", "--since=a.json", "--json"
        self.assertTrue(
            json.loads(self.touchstone("report", self.write("a.json", results), *flags))
        )
        self.assertIn("mine", (self.folder / "page.html").read_text())
        self.assertIn("mine", (self.folder / "summary.md").read_text())

    def test_debug_info(self):
        file = self.write("debug.json", {"contexts": [], "stringTable": []})
        printed = self.touchstone(
            "debug-info", file, "--expect=conv1", "--min-contexts=41", status=1
        )
        self.assertIn("conv1", printed)
        self.assertIn("41", printed)

    def test_bad_input_exits_with_2(self):
        self.touchstone("check", "absent.onnx", status=2)


if __name__ == "__main__":
    absltest.main()
