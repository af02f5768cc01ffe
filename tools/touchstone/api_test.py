import concurrent.futures
import contextlib
import io
import json
import logging
import random
import signal
import subprocess
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from absl.testing import absltest, parameterized

from touchstone import api
from touchstone.cases import testing
from touchstone.report import records
from touchstone.runtimes import backend

f32 = np.float32
SUBTRACT = testing.model("g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
A, B = f32([5, 7, 2]), f32([1, 2, 4])
SOURCE = """import numpy as np
from touchstone.authoring import Suite
suite = Suite()
suite.onnx("a", "g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=20,
           inputs={"x": np.random.rand(2).astype("f")})
"""


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = torch.nn.Linear(4, 3), torch.nn.Dropout()

    def forward(self, x, scale):
        logits = self.dropout(self.linear(x)) * scale
        return {"logits": logits, "more": [logits.exp()]}


class ApiTestCase(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.create_tempdir()))

    def verdicts(self, *arguments, **keywords):
        return [str(result.verdict) for result in api.check(*arguments, **keywords)]


class CheckTest(ApiTestCase):
    def test_nodes_may_be_out_of_order_as_converters_leave_them(self):
        model = testing.model("g (float[3] x) => (float[3] y) { y = Exp(a) a = Neg(x) }")
        self.assertEqual(self.verdicts(model, backends=["onnxruntime", "torch"]), ["pass"] * 2)

    @parameterized.named_parameters(
        ("dict", {"b": B, "a": A}, {"y": A - B}),
        ("tuple", (A, B), (A - B,)),
        ("tensors", (torch.tensor(A, requires_grad=True), torch.tensor(B)), torch.tensor(A - B)),
        ("numbers", {"a": [5, 7, 2], "b": [1, 2, 4]}, {"y": [4, 5, -2]}),
        ("sets", [(A, B), {"a": A[:2], "b": B[:2]}], [{"y": A - B}, (A[:2] - B[:2],)]),
    )
    def test_inputs_in_memory(self, inputs, expected):
        self.assertEqual(self.verdicts(SUBTRACT, inputs, expected=expected), ["pass"])

    def test_a_result_has_the_keys_of_its_json_and_prints_as_text(self):
        results = api.check(
            SUBTRACT, (B, A), expected={"y": A - B}, backends=["onnxruntime", "torch"]
        )
        self.assertEqual([result.backend for result in results], ["onnxruntime", "torch"])
        for key in records.record(results[0]):
            self.assertTrue(hasattr(results[0], key), key)
        self.assertRegex(repr(results), r"(?s)^MISMATCH +model on onnxruntime\n.*\n2 mismatch$")
        self.assertIn("&#x27;y&#x27;", results._repr_html_())

    @parameterized.parameters((A - B, "pass"), (B - A, "mismatch"), (A[:2], "mismatch"))
    def test_outputs_from_elsewhere_need_no_backend(self, actual, verdict):
        with mock.patch.object(subprocess, "Popen", side_effect=AssertionError):
            self.assertEqual(self.verdicts(SUBTRACT, (A, B), actual={"y": actual}), [verdict])

    @parameterized.parameters(
        (3, None, {}, "a model is a path"),
        ("absent.onnx", None, {}, "no such file"),
        (SUBTRACT, (A,), {}, "a set of 1 is given"),
        (SUBTRACT, (A, B.astype(float)), {}, r"is float64\[3\]"),
        (SUBTRACT, None, {"actual": {"y": A}}, "need the inputs"),
        (SUBTRACT, None, {"backend": "torch"}, "unknown keyword 'backend'"),
        (SUBTRACT, None, {"backends": ["nowhere"]}, "no backend"),
        (SUBTRACT, None, {"seed": -1}, "seed must be"),
        (SUBTRACT, None, {"jobs": 0}, "jobs must be"),
        (torch.nn.ReLU(), None, {}, "give them"),
        (torch.nn.Linear(2, 2), (A,), {}, "shapes cannot be multiplied"),
    )
    def test_bad_input_raises_one_exception(self, model, inputs, keywords, message):
        with self.assertRaisesRegex(api.InputError, message):
            api.check(model, inputs, **keywords)

    def test_a_model_with_no_golden_does_not_pass(self):
        with self.assertRaisesRegex(api.NothingToCompare, "random model"):
            api.check(
                testing.model("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }", 8)
            )


class StoppingTest(ApiTestCase):
    def backend(self, *command, **keys):
        Path("b.json").write_text(
            json.dumps({"version": 1, "name": "b", "command": command, **keys})
        )
        return "b.json"

    def test_an_interruption_does_not_wait_for_runtimes_that_hang(self):
        def interrupted(activity):
            if activity.startswith("Loading") and Path("asked").exists():
                raise KeyboardInterrupt
            return contextlib.nullcontext()

        def choose(names):
            yield names[0]
            while not Path("asked").exists():
                time.sleep(0.01)
            yield from names * 2

        Path("cases.py").write_text(SOURCE)
        api.golden("cases.py", out="suite")
        hangs = self.backend(
            "sh", "-c", """echo '{"protocol": 1}'; read -r _; touch asked; sleep 999"""
        )
        with self.assertRaises(KeyboardInterrupt):
            api.check("suite", backends=hangs, jobs=2, cases=choose, progress=interrupted)

    def test_a_switch_that_the_backend_rejects_blames_nobody(self):
        own = backend.resolve("onnxruntime")
        mistyped = self.backend(*own.command, env=own.env, optimizer={"off": {"optimise": False}})
        power = testing.model("g (int64[1] a, int64[1] b) => (int64[1] y) { y = Pow(a, b) }")
        with self.assertRaisesRegex(api.InputError, "rejects its optimizer.off"):
            api.explain(power, ([3], [39]), backend=mistyped)


class AssertTest(ApiTestCase):
    def test_a_failure_gives_the_call_to_make_next_and_hides_our_frames(self):
        testing.save(Path(), "g (float[3] x) => (float[3] y) { y = Neg(x) }")
        inputs, expected = (A,), (A,)
        try:
            api.assert_correct("model.onnx", inputs, expected=expected)
        except AssertionError as error:
            text, (_, *frames) = str(error), traceback.walk_tb(error.__traceback__)
        self.assertStartsWith(text, "MISMATCH    model on onnxruntime\n    output 'y'")
        self.assertTrue(all(frame.f_locals["__tracebackhide__"] for frame, _ in frames))
        call = text.rpartition("explain: ")[2]
        self.assertEqual(eval(call).culprit, "golden")

    def test_only_proof_will_do(self):
        log = testing.model("g (float[3] x) => (float[1] y) { l = Log(x) y = ReduceSum(l) }")
        self.assertLen(api.assert_correct(log, A), 1)
        self.assertEqual(self.verdicts(log, -A), ["pass"])
        with self.assertRaisesRegex(AssertionError, "weak golden"):
            api.assert_correct(log, -A)


class TorchTest(ApiTestCase):
    def test_a_module_is_left_as_it_was_and_its_keys_name_the_outputs(self):
        module = Head()
        sets = [(torch.rand(rows, 4), torch.tensor(2.0)) for rows in (1, 5)]
        api.golden(module, sets, out="case")
        self.assertTrue(module.dropout.training)
        manifest = json.loads(Path("case/case.json").read_text())
        self.assertEqual([name for name, _ in manifest["outputs"]], ["logits", "more.0"])
        self.assertEqual([name for name, _ in manifest["inputs"]], ["x", "scale"])
        self.assertEqual(self.verdicts("case"), ["pass"])

    def test_a_none_leaves_a_parameter_to_its_default(self):
        class Scale(torch.nn.Module):
            def forward(self, x, shift=None, by=None):
                return x * by if shift is None else x + shift

        self.assertEqual(self.verdicts(Scale(), (A, None, B), actual=A * B), ["pass"])

    def test_an_exported_program(self):
        example = (torch.rand(2, 4), torch.tensor(2.0))
        module = Head().eval()
        program, right = torch.export.export(module, example), module(*example)
        actual = {"logits": right["logits"], "more.0": right["more"][0]}
        self.assertEqual(self.verdicts(program, actual=actual), ["pass"])
        self.assertEqual(
            self.verdicts(program, actual=actual | {"logits": -right["logits"]}), ["mismatch"]
        )
        self.assertEqual(api.explain(program).culprit, "none")


class GuestTest(ApiTestCase):
    def settings(self):
        return (
            *(random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
            *(torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
            *(logging.root.manager.disable, logging.root.level, list(logging.root.handlers)),
            *map(signal.getsignal, signal.valid_signals()),
            Path.cwd(),
        )

    def test_from_other_threads_it_changes_and_prints_nothing(self):
        Path("cases.py").write_text(SOURCE)
        module, inputs = Head(), (torch.rand(2, 4), torch.tensor(2.0))
        logging.disable(logging.DEBUG)
        self.addCleanup(logging.disable, logging.NOTSET)
        before, printed = self.settings(), io.StringIO()
        with (
            contextlib.redirect_stdout(printed),
            concurrent.futures.ThreadPoolExecutor(4) as threads,
        ):
            checks = [
                threads.submit(self.verdicts, *each)
                for each in ([module, inputs], ["cases.py"], [SUBTRACT])
            ]
            explained = threads.submit(api.explain, SUBTRACT)
        self.assertEqual([check.result() for check in checks], [["pass"]] * 3)
        self.assertEqual(explained.result().culprit, "none")
        self.assertEqual((self.settings(), printed.getvalue()), (before, ""))

    def test_a_second_call_finds_its_runtime_warm(self):
        def runtimes():
            return sum("-m" in call.args[0] for call in started.call_args_list)

        api.close()
        with mock.patch.object(subprocess, "Popen", wraps=subprocess.Popen) as started:
            api.check(SUBTRACT)
            api.check(SUBTRACT, options={"optimization_level": "disable"})
            self.assertEqual(self.verdicts(SUBTRACT, options={"unheard_of": 1}), ["error"])
            self.assertEqual(runtimes(), 1)
            api.close()
            api.check(SUBTRACT)
            self.assertEqual(runtimes(), 2)


class MaskTest(ApiTestCase):
    MODEL = testing.model(
        "g (float[2, 3, 4] x, int64[2, 3] mask) => (float[2, 3, 4] y) { y = Sin(x) }"
    )
    X = np.linspace(-1, 1, 24, dtype=f32).reshape(2, 3, 4)
    INPUTS = {"x": X, "mask": np.array([[1, 1, 1], [1, 1, 0]])}  # noqa: RUF012

    def result(self, wrong_at, model=MODEL, inputs=INPUTS, **keywords):
        y = np.sin(self.X)
        y[wrong_at] = np.nan
        return api.check(model, inputs, actual={"y": y}, **keywords)[0]

    def test_only_what_it_hides_is_left_out(self):
        self.assertEqual(self.result((1, 2)).verdict, "mismatch")
        self.assertEqual(self.result((1, 1, 0), masks={"y": "mask"}).verdict, "mismatch")
        result = self.result((1, 2), masks={"y": "mask"})
        self.assertEqual(result.verdict, "pass")
        self.assertIn("left out: 4 of the 24 elements of 'y'", str(result))

    def test_a_golden_keeps_it(self):
        api.golden(self.MODEL, self.INPUTS, out="case", masks={"y": "mask"})
        self.assertEqual(self.result((1, 2), "case", None).verdict, "pass")

    def test_a_pass_with_nothing_left_is_no_proof(self):
        inputs = self.INPUTS | {"mask": np.zeros((2, 3), int)}
        self.assertNotEmpty(self.result((0, 0), inputs=inputs, masks={"y": "mask"}).doubts)

    @parameterized.parameters(
        ({"z": "mask"}, "no output 'z'"), ({"y": "pad"}, "no input 'pad'"), ("mask", "by name")
    )
    def test_a_wrong_name_is_refused(self, masks, message):
        with self.assertRaisesRegex(api.InputError, message):
            self.result((0, 0), masks=masks)

    def test_so_is_a_mask_of_another_shape(self):
        model = testing.model("g (float[2, 3] x, int64[3] mask) => (float[2, 3] y) { y = Sin(x) }")
        with self.assertRaisesRegex(api.InputError, r"shape \[3\], which is not how"):
            api.check(model, masks={"y": "mask"})


class DrawnInputsTest(ApiTestCase):
    @parameterized.parameters("int8", "uint8", "int16")
    def test_narrow_integers_overflow(self, kind):
        model = testing.model(
            f"g ({kind}[64] a, {kind}[64] b) => ({kind}[64] y) {{ y = Add(a, b) }}"
        )
        api.golden(model, out="set", format="npz")
        with np.load(min(Path("set").glob("input*"))) as drawn:
            a, b = drawn["a"], drawn["b"]
        self.assertTrue((a + b != a.astype(int) + b).any())


if __name__ == "__main__":
    absltest.main()
