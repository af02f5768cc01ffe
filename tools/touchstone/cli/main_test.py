"""`touchstone check` and `touchstone golden`, run as users run them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.cli.testing import SCALE, CommandTestCase, K, X, touchstone


class CheckTest(CommandTestCase):
    def test_a_model_passes_and_a_chosen_size_is_reported(self):
        self.assertRegex(
            self.succeeds("check m.onnx"), r"PASS +m on onnxruntime\s+chosen input: n = 1"
        )

    def test_expected_values_decide(self):
        np.savez("right.npz", y=np.float32([[3, 8]]))
        np.savez("wrong.npz", y=np.float32([[3, 8.001]]))
        for name, status, verdict in (("right", 0, "pass"), ("wrong", 1, "mismatch")):
            results = self.verdicts(f"m.onnx --inputs in.npz --expected {name}.npz", status)
            self.assertEqual(results, [("m", "onnxruntime", verdict)])

    def test_a_program_runs_on_its_stored_inputs_on_every_backend(self):
        class Scale(torch.nn.Linear):
            def forward(self, x, *, by, twice):
                return {"a": super().forward(x) * by, "b": x * (2 if twice else 1)}

        kwargs = {"by": torch.tensor(3.0), "twice": True}
        torch.export.save(torch.export.export(Scale(2, 2), (torch.tensor(X),), kwargs), "p.pt2")
        results = self.verdicts(
            "p.pt2 --backend onnxruntime --backend torch --backend torch_export", 0
        )
        self.assertEqual([verdict for *_, verdict in results], ["pass"] * 3)
        self.succeeds("golden p.pt2 --out g --format npz")
        self.assertEqual(np.load("g/output.npz")["b"].tolist(), [[2, 4]])

    def test_a_source_may_print_and_its_goldens_check(self):
        Path("cases.py").write_text(
            "from touchstone.authoring import Suite\nprint('noise')\nsuite = Suite()\n"
            f"for name in 'ab':\n    suite.onnx(name, {SCALE!r}, opset=20)\n"
        )
        self.succeeds("golden cases.py --out all")
        for model in ("cases.py", "all"):
            self.assertEqual([case for case, *_ in self.verdicts(model, 0)], ["a", "b"])

    def test_a_refused_model_has_nothing_to_compare_with(self):
        self.save_vendor_model()
        status, out, err = touchstone("check vendor.onnx")
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, r"(?s)refuses.*ScaledSiLU.*--expected.*--from-backend")
        self.succeeds("golden vendor.onnx --out g --from-backend onnxruntime")
        self.assertIn("self-comparison", self.succeeds("check g"))

    def test_json_gives_the_reason_for_a_refusal(self):
        self.save_vendor_model()
        status, out, _ = touchstone("check vendor.onnx --json")
        (refusal,) = json.loads(out)["refusals"]
        self.assertEqual((status, refusal["case"]), (2, "vendor"))
        self.assertIn("ScaledSiLU", refusal["reason"])
        Path("results.json").write_text(out)
        self.assertIn("vendor has no verdict", touchstone("report results.json")[2])
        for command, reason in (
            ("explain vendor.onnx", "ScaledSiLU"),
            ("check gone.onnx", "no such"),
        ):
            status, out, _ = touchstone(f"{command} --json")
            self.assertEqual(status, 2)
            self.assertIn(reason, json.loads(out)["error"])

    def test_strict_takes_no_weak_pass_or_self_comparison(self):
        testing.save(Path(), "g (float[64] x) => (float[64] y) { y = Relu(x) }", "relu.onnx")
        np.save("negative.npy", np.full(64, -1, np.float32))
        self.succeeds("golden relu.onnx --out g --from-backend onnxruntime")
        self.succeeds("check relu.onnx --strict")
        for model, why in (("relu.onnx --inputs negative.npy", "weak"), ("g", "self-comparison")):
            self.succeeds(f"check {model}")
            status, out, err = touchstone(f"check {model} --strict --json")
            self.assertEqual((status, json.loads(out)["results"][0]["verdict"]), (1, "pass"))
            self.assertRegex(err, f"--strict.*{why}")

    def test_post_processing_clamps_what_the_backend_gave(self):
        np.savez("in.npz", x=np.float32([[-5, 100], [1, 2]]), k=K)
        np.savez("pixels.npz", y=np.float32([[0, 255], [3, 8]]))
        self.succeeds("golden m.onnx --inputs in.npz --expected pixels.npz --out zoo")
        Path("zoo/case.json").unlink()
        Path("zoo/data.json").unlink()
        for value, status in (("false", 1), ("maybe", 2), ("true", 0)):
            Path("zoo/config.txt").write_text(f"post_processing: {value}\n")
            self.assertEqual(touchstone("check zoo")[0], status)
        self.succeeds("golden zoo --out copy")
        self.succeeds("check copy")
        testing.save(Path("zoo"), SCALE.replace("Mul", "Add"))
        self.assertEqual(touchstone("check zoo")[0], 1)

    @parameterized.parameters(
        MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")
    )
    def test_running_out_of_memory_is_no_verdict(self, error):
        with mock.patch("touchstone.goldens.golden.onnx_golden", side_effect=error):
            status, out, err = touchstone("check m.onnx")
        self.assertEqual((status, out), (2, ""))
        self.assertStartsWith(err, "touchstone: out of memory")

    def test_a_refused_model_still_reports_a_backend_that_fails(self):
        self.save_vendor_model("NoSuchOperator")
        self.assertEqual(
            self.verdicts("vendor.onnx", 1), [("vendor", "onnxruntime", "unsupported")]
        )

    @parameterized.parameters(
        ("check", "required: MODEL"),
        ("check gone.onnx", "gone.onnx: no such file"),
        ("check in.npz", "in.npz: cut off"),
        ("check .", "neither a case folder"),
        ("check m.onnx --backend onnxrt", "no backend 'onnxrt'"),
        ("check m.onnx --shape x=1x3", r"declares float32\[n, 2\]"),
        ("check m.onnx --shape z=1", "no input 'z'"),
        ("check m.onnx --range x=1", "NAME=LOW:HIGH"),
        ("check m.onnx --seed -1", "whole number"),
        ("check m.onnx --expected in.npz", "need the inputs"),
        ("golden m.onnx --out in.npz", "it is a file"),
        ("golden --modelFile m.onnx --savePath g --inputShape [[1,2]]", "gives 1"),
    )
    def test_bad_input_exits_with_2_and_writes_nothing(self, command, message):
        status, out, err = touchstone(command)
        self.assertEqual((status, out), (2, ""))
        self.assertRegex(err, message)
        self.assertCountEqual(map(str, Path().iterdir()), ["m.onnx", "in.npz"])

    # These are handled as SIGINT is, which a test may inherit as ignored.
    @parameterized.parameters(signal.SIGTERM, signal.SIGHUP)
    def test_ctrl_c_is_clean(self, number):
        self.addCleanup(signal.signal, number, signal.signal(number, signal.SIG_DFL))
        Path("slow.py").write_text("import time\nprint('ready', flush=True)\ntime.sleep(999)\n")
        command = [
            sys.executable,
            "-B",
            "-m",
            "touchstone.cli.main",
            "golden",
            "slow.py",
            "--out=g",
        ]
        env = {"PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if line == "ready\n")
            process.send_signal(number)
            self.assertEqual(process.stderr.read().strip(), "touchstone: interrupted")
        self.assertEqual(process.returncode, 130)
        self.assertCountEqual(map(str, Path().iterdir()), ["m.onnx", "in.npz", "slow.py"])


class GoldenTest(CommandTestCase):
    def test_shapes_ranges_and_seeds_make_the_inputs(self):
        def drawn(seed):
            self.succeeds(
                f"golden m.onnx --out g --format npz --shape x=5x2 --range k=7:8 --seed {seed}"
            )
            return dict(np.load("g/input.npz"))

        first, again, other = map(drawn, (1, 1, 2))
        self.assertEqual((first["x"].shape, first["k"].tolist()), ((5, 2), [7, 7]))
        self.assertEqual(first["x"].tolist(), again["x"].tolist())
        self.assertNotEqual(first["x"].tolist(), other["x"].tolist())
        self.assertEqual(np.load("g/output.npz")["y"].tolist(), (other["x"] * 7).tolist())

    @parameterized.parameters((np.int64, "^Wrote"), (np.int32, "read as int32"))
    def test_the_older_flags_read_raw_files(self, dtype, message):
        X.tofile("x.bin")
        K.astype(dtype).tofile("k.bin")
        flags = (
            "--modelFile m.onnx --savePath a/b --inputShape [[1,2],[2]] --inDataFile x.bin:k.bin"
        )
        self.assertRegex(self.succeeds(f"golden {flags}"), message)
        self.assertEqual(np.load("a/b/input.npz")["k"].dtype, np.int64)
        self.assertEqual(np.load("a/b/output.npz")["y"].tolist(), [[3, 8]])

    def test_the_older_flags_still_work_on_vendor_operators(self):
        self.save_vendor_model()
        self.assertIn(
            "from onnxruntime", self.succeeds("golden --modelFile vendor.onnx --savePath g")
        )
        self.assertEqual(np.load("g/output.npz")["y"].shape, (4,))


if __name__ == "__main__":
    absltest.main()
