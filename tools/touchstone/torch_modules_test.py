"""Torch modules that do more than return tensors in eval mode."""

import copy
import dataclasses
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import onnx
import torch
from absl.testing import absltest, parameterized
from torch import nn

from touchstone import api
from touchstone.cases.golden import NoteKind
from touchstone.runtimes import backend

X = torch.linspace(-1, 2, 12).reshape(3, 4)

# The built-in runtime, with a fault that an option chooses.
FAULTY = """
import torch
from touchstone.cases.torch_programs import FlatProgram
from touchstone.runtimes import child, programs
from touchstone.runtimes.torch_export import program

def run(request):
    module, fault = FlatProgram(programs.load(request)), request.options["fault"]

    def call(*inputs):
        outputs = module(*(x.clone() if fault == "keeps inputs" else x for x in inputs))
        if fault == "overwrites":
            inputs[-1].zero_()
        if fault == "clears buffers":
            torch._foreach_zero_(list(module.buffers()))
        return outputs

    return programs.run_module(request, module, call)

program.warm_up()
child.serve(lambda: child.Engine(run, {"faulty": "1"}, gives_writes=True))
"""
# A runtime that knows nothing of writes.
PLAIN = """
import torch
from touchstone.runtimes import child

def run(request):
    module = torch.export.load(request.model).module()
    results = (module(*map(torch.tensor, each.values())) for each in request.input_sets)
    return [dict(zip(request.output_names, [y.numpy()], strict=True)) for y in results]

child.serve(lambda: child.Engine(run, {"torch": torch.__version__}))
"""


class Stream(nn.Module):
    """It writes an input, a buffer in place and a buffer by assignment, and only reads `gain`."""

    def __init__(self):
        super().__init__()
        self.scale = 1
        self.register_buffer("total", torch.ones(4))
        self.register_buffer("calls", torch.tensor(2), persistent=False)

    def forward(self, x, gain):
        self.total.add_(x.sum(0))
        self.calls = self.calls + 1
        self.scale *= 2
        return x.tanh_() * gain * self.scale + self.total * self.calls


class ModuleTestCase(parameterized.TestCase):
    def check(self, *arguments, **keywords):
        (result,) = api.check(*arguments, **keywords)
        return result


class WritesTest(ModuleTestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.root = Path(cls.enter_context(tempfile.TemporaryDirectory()))
        cls.case = cls.root / "case"
        api.golden(Stream(), [(X, X + 2), (-X, X)], out=cls.case)

    def runtime(self, code):
        path, command = self.root / "backend.json", [sys.executable, "-c", code]
        fields = {"version": 1, "name": "mine", "command": command, "format": "pt2"}
        path.write_text(json.dumps(fields | {"env": backend.own_libraries()}))
        return path

    def test_right_backends_pass_on_each_input_set(self):
        results = api.check(self.case, backends=["torch_export", "onnxruntime"])
        self.assertEqual([result.verdict for result in results], ["pass", "pass"])

    def test_given_outputs_need_not_hold_them(self):
        right = Stream()(X.clone(), X)
        self.assertEqual(self.check(Stream(), (X, X), actual=right).verdict, "pass")

    @parameterized.parameters(
        ("keeps inputs", "'input x after the run' of input set 0"),
        ("clears buffers", "'buffer total after the run'.*\n.*'buffer calls after the run'"),
        ("overwrites", "overwrote input 'gain'"),
    )
    def test_a_wrong_write_fails_though_the_outputs_are_right(self, fault, message):
        result = self.check(self.case, backends=self.runtime(FAULTY), options={"fault": fault})
        self.assertEqual(result.verdict, "mismatch")
        self.assertRegex(result.message, message)
        self.assertNotIn("output 'output'", result.message)

    def test_a_runtime_that_cannot_give_them_passes_with_a_doubt(self):
        module = nn.Sequential(nn.ELU(inplace=True), nn.Tanh())
        result = self.check(module, X, backends=self.runtime(PLAIN))
        self.assertEqual(result.verdict, "pass")
        self.assertEqual([note.kind for note in result.doubts], [NoteKind.WEAK_GOLDEN])

    def test_an_older_folder_is_judged_by_what_it_holds(self):
        older = shutil.copytree(self.case, self.root / "older")
        manifest = json.loads((older / "case.json").read_text())
        self.assertEqual(manifest["version"], 3)
        del manifest["written"]
        (older / "case.json").write_text(json.dumps(manifest | {"version": 1}))
        self.assertEqual(self.check(older, backends="torch_export").verdict, "pass")

    def test_the_callers_weights_are_not_written(self):
        module = nn.Embedding(5, 4, max_norm=0.1)
        before = module.weight.clone()
        ids = torch.tensor([1, 3])
        self.assertEqual(self.check(module, ids, backends="torch_export").verdict, "pass")
        self.assertTrue(module.weight.equal(before))


def compiled_in_place():
    module = nn.Tanh()
    module.compile(backend="eager")
    return module


def with_forward(forward):
    module = nn.Module()
    module.forward = forward
    return module


class CompiledTest(ModuleTestCase):
    @parameterized.named_parameters(
        ("wrapped", lambda: torch.compile(nn.Tanh(), backend="eager")),
        ("in_place", compiled_in_place),
        ("submodule", lambda: nn.Sequential(nn.ReLU(), compiled_in_place())),
        ("forward", lambda: with_forward(torch.compile(lambda x: x + 1, backend="eager"))),
        ("called", lambda: with_forward(lambda x: torch.compile(torch.sin, backend="eager")(x))),
        ("scripted", lambda: torch.jit.script(nn.Tanh())),
        ("traced", lambda: nn.Sequential(torch.jit.trace(nn.Tanh(), X))),
    )
    def test_it_is_refused(self, make):
        with self.assertRaisesRegex(api.InputError, "is compiled by torch"):
            api.check(make(), X, backends="torch_export")

    def test_so_is_one_in_a_source(self):
        source = self.create_tempfile(
            "source.py",
            "import torch\nfrom touchstone.authoring import Normal, Suite\nsuite = Suite()\n"
            "suite.torch('a', lambda: torch.compile(torch.nn.Tanh()), {'x': Normal(shape=[2])})",
        )
        with self.assertRaisesRegex(api.InputError, "source.py:4: .* is compiled by torch"):
            api.check(source.full_path)

    @parameterized.named_parameters(
        ("cond", lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))),
        ("disabled", lambda x: torch.compiler.disable(torch.sin)(x)),
    )
    def test_what_only_uses_the_compilers_machinery_is_not(self, forward):
        self.assertEqual(self.check(with_forward(forward), X, actual=X.sin()).verdict, "pass")


class Scaled(nn.Module):
    factor, key = 2.0, "y"

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return {Scaled.key: self.linear(x) * Scaled.factor}


class DimensionsTest(ModuleTestCase):
    def test_an_export_has_the_sources_names_in_its_formulas_too(self):
        source = self.create_tempfile(
            "cases.py",
            "from touchstone.authoring import Draw, Suite\nsuite = Suite()\n"
            "suite.torch('flat', lambda: lambda x: x.flatten().sin(), {'x': Draw(shape=['n', 4])})",
        )
        (golden,) = api.golden(source.full_path, out=self.create_tempdir())
        (y,) = onnx.load(golden.path / "model.onnx").graph.output
        self.assertEqual(y.type.tensor_type.shape.dim[0].dim_param, "4*n")


class RepeatedCheckTest(ModuleTestCase):
    def setUp(self):
        super().setUp()
        self.module, self.x = Scaled().eval(), X.clone()
        with torch.no_grad():
            self.first = self.module(self.x)
        self.assertEqual(self.verdict(self.first), "pass")

    def verdict(self, actual):
        return api.check(self.module, self.x, actual=actual)[0].verdict

    def test_an_unchanged_module_is_not_exported_again(self):
        with mock.patch.object(torch.export, "export") as export:
            self.assertEqual(self.verdict(self.first), "pass")
            self.assertEqual(self.verdict({"y": self.first["y"] * 1.001}), "mismatch")
        export.assert_not_called()

    def test_any_change_is_seen(self):
        for change in (
            lambda: self.module.linear.bias.data.add_(1),
            lambda: self.enter_context(mock.patch.object(Scaled, "factor", 3.0)),
            lambda: self.x.mul_(2),
        ):
            before = self.module(self.x)
            change()
            self.assertEqual(self.verdict(before), "mismatch")
            self.assertEqual(self.verdict(self.module(self.x)), "pass")
        with mock.patch.object(Scaled, "key", "z"):
            self.assertEqual(self.verdict(self.module(self.x)), "pass")


class TrainModeTest(ModuleTestCase):
    def setUp(self):
        super().setUp()
        self.module = nn.Sequential(nn.InstanceNorm1d(3, track_running_stats=True), nn.Tanh())

    @parameterized.parameters("actual", "expected")
    def test_outputs_of_train_mode_are_refused(self, keyword):
        with self.assertRaisesRegex(api.InputError, "is in train mode"):
            api.check(self.module, X, **{keyword: copy.deepcopy(self.module)(X)})

    def test_outputs_of_eval_mode_pass_and_wrong_ones_fail(self):
        right = copy.deepcopy(self.module).eval()(X)
        self.assertEqual(self.check(self.module, X, actual=right).verdict, "pass")
        self.assertEqual(self.check(self.module, X, actual=-right).verdict, "mismatch")

    def test_a_module_in_eval_mode_has_no_such_excuse(self):
        trained = copy.deepcopy(self.module)(X)
        self.assertEqual(self.check(self.module.eval(), X, actual=trained).verdict, "mismatch")

    def test_dropout_could_explain_any_outputs(self):
        with self.assertRaisesRegex(api.InputError, "is random in that mode"):
            api.check(nn.Dropout(), X, actual=2 * X)


@torch.library.custom_op("touchstone_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)


@dataclasses.dataclass
class Pair:
    low: torch.Tensor
    high: torch.Tensor


torch.export.register_dataclass(Pair, serialized_type_name="touchstone_test.Pair")


class RegisteredTest(ModuleTestCase):
    def test_an_operator_goes_with_its_program(self):
        result = self.check(with_forward(lambda x: cube(x).sin()), X, backends="torch_export")
        self.assertEqual(result.verdict, "pass")

    def test_an_operator_is_unsupported_in_a_program_that_torch_has_saved(self):
        path = self.create_tempfile("model.pt2").full_path
        torch.export.save(torch.export.export(with_forward(lambda x: cube(x).sin()), (X,)), path)
        result = self.check(path, X, backends="torch_export")
        self.assertEqual(result.verdict, "unsupported")
        self.assertIn("touchstone_test.cube", result.message)

    def test_a_container_needs_only_its_tensors(self):
        module = with_forward(lambda x: Pair(x.sin(), x.exp()))
        self.assertEqual(self.check(module, X, backends="torch_export").verdict, "pass")


class RelativeAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Embedding(3, 2)

    def forward(self, x):
        heads, places = x.view(1, 3, 2, 2).transpose(1, 2), torch.arange(3)
        bias = self.bias((places - places[:, None]).abs()).permute(2, 0, 1)[None]
        y = nn.functional.scaled_dot_product_attention(heads, heads, heads, bias)
        return y.transpose(1, 2).contiguous().view(3, 4)


class GradientsTest(ModuleTestCase):
    @parameterized.parameters(
        RelativeAttention, lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    )
    def test_attention_exports_as_it_runs_without_them(self, make):
        results = api.check(make(), X[None], backends=["onnxruntime", "torch_export"])
        self.assertEqual([result.verdict for result in results], ["pass", "pass"])


if __name__ == "__main__":
    absltest.main()
