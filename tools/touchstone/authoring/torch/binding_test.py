from pathlib import Path

import numpy as np
import torch
from absl.testing import absltest, parameterized
from onnx.reference import ReferenceEvaluator

from touchstone.authoring import Suite, source
from touchstone.cases.case import Format
from touchstone.cases.torch_programs import FlatProgram

VALUES = {"a": 100, "b": 10, "scale": 2, "shift": 1, "x": 100, "y": 10}


class Affine(torch.nn.Module):
    def forward(self, a, b, scale=1, *, shift=0):
        return (a - b) * scale + shift


def declare(make, names, **options):
    suite = Suite()
    suite.torch("case", make, {name: np.float32([VALUES[name]]) for name in names}, **options)
    return suite


class BindingTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("in_order", Affine, "a b", None, 90),
        ("out_of_order", Affine, "scale b a", None, 180),
        ("past_a_default", Affine, "a b shift", None, 91),
        ("other_names", Affine, "y x", None, -90),
        ("some_other_names", Affine, "b x", None, -90),
        ("function", lambda: lambda a, b: a - b, "b a", None, 90),
        ("built_in_function", lambda: torch.sub, "b a", None, -90),
        ("call", Affine, "y x", lambda module, x, y: module(x, y), 90),
        ("any_names", lambda: lambda *xs, **named: xs[0] - xs[1], "b a", None, -90),
        ("only_names", lambda: lambda **named: named["a"] - named["b"], "b a", None, 90),
    )
    def test_the_oracles_module(self, make, names, call, expected):
        module = declare(make, names.split(), call=call)["case"].module("case")
        self.assertEqual(module(*(torch.tensor(VALUES[n]) for n in names.split())), expected)

    def test_a_module_that_needs_no_names_is_exported_as_it_is(self):
        self.assertIsInstance(declare(Affine, ["a", "b"])["case"].module("case"), Affine)

    def test_each_export(self):
        suite = declare(Affine, ["shift", "b", "a"], torchscript_opset=17)
        cases = list(source.build(suite, Path(self.create_tempdir()), lambda name: True))
        self.assertLen(cases, 2)
        for case in cases:
            (inputs,) = case.input_sets
            graph = ReferenceEvaluator(str(case.models[Format.ONNX]))
            self.assertEqual(graph.run(None, inputs), [91])
            program = FlatProgram(torch.export.load(case.models[Format.PT2]))
            self.assertEqual(program.input_names, list(inputs))
            self.assertEqual(program(*map(torch.from_numpy, inputs.values())), [91])


if __name__ == "__main__":
    absltest.main()
