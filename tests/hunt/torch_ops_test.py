"""Hunts in torch's operator table, with faults planted in an engine and in an exporter."""

import contextlib
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import torch
from absl.testing import absltest, parameterized

from tests.hunt import testing as planted
from touchstone import api
from touchstone.authoring.torch import exporters
from touchstone.cases.case import Format
from touchstone.hunt import knobs
from touchstone.hunt.knobs import Knobs, Recipe
from touchstone.hunt.torch_ops import table, unspecified
from touchstone.hunt.torch_ops.source import TorchOps
from touchstone.numerics.refusals import Refused


def with_floor_for_ceil(export):
    def wrong(program, path, *settings):
        export(program, path, *settings)
        model = onnx.load(path)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Ceil", "Floor")
        onnx.save(model, path)

    return wrong


class HuntTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.create_tempdir()))

    def test_an_engines_fault_is_one_finding_in_any_entry(self):
        backend = planted.backend_file(Path())
        asked = {"backend": backend, "cases": ["sin", "cos", "signal.windows.cosine"], "count": 6}
        found = api.hunt(out="found", **asked)
        (finding,) = found.findings
        self.assertEqual((finding.culprit, finding.op_type), ("kernel", "aten.sin.default"))
        self.assertSameElements([x.subject for x in finding.causes], asked["cases"][::2])
        self.assertEqual((finding.repro_nodes, found.noun), (1, "program"))
        self.assertEqual(api.check(finding.repro, backends=backend)[0].verdict, "mismatch")
        again = api.hunt(out="again", known="found", seed=1, **asked)
        self.assertEqual((again.findings, bool(again.known[0].count)), ([], True))

    def test_an_exporters_fault_is_blamed_on_that_exporter(self):
        self.enter_context(
            mock.patch.object(exporters, "dynamo", with_floor_for_ceil(exporters.dynamo))
        )
        found = api.hunt(torch_ops=True, cases=["ceil", "floor"], count=8, out="found")
        (finding,) = found.findings
        self.assertEqual((finding.culprit, finding.op_type), ("exporter", "aten.ceil.default"))
        self.assertSameElements([x.subject for x in finding.causes], ["ceil"])
        self.assertEqual(api.check(finding.repro)[0].verdict, "mismatch")

    def test_what_does_not_export_or_is_random_is_counted(self):
        cases = ["special.zeta", "rand_like", "neg"]
        found = api.hunt(torch_ops=True, cases=cases, count=3, out="found")
        self.assertTrue(found.ok)
        self.assertGreater(found.refused, 0)
        self.assertIn("did not export, of 1 torch operator", str(found))
        record = json.loads(Path("found/hunt.json").read_text())
        self.assertEqual(list(record["not_exported"]), ["special.zeta"])

    def test_without_expecttest_it_says_what_to_install(self):
        table.entries.cache_clear()
        with (
            mock.patch("importlib.util.find_spec", return_value=None),
            self.assertRaisesRegex(api.InputError, "pip install expecttest$"),
        ):
            table.entries()


class SourceTest(parameterized.TestCase):
    def test_each_entry_gets_a_trial_before_any_gets_two(self):
        globs = ["nn.functional.max_pool2d", "abs", "neg", "linalg.*"]
        source = TorchOps(Format.PT2, globs)

        def subjects(seed):
            plans = knobs.steer(source.plan, seed)
            return [next(plans).choices.recipe.subject for _ in range(30)]

        self.assertLen(set(subjects(0)), 30)
        self.assertEqual(subjects(0), subjects(0))
        self.assertNotEqual(subjects(0), subjects(1))

    def test_a_recipe_makes_the_same_trial_again(self):
        source = TorchOps(Format.PT2, ["addmv"])
        first = source.make(source.plan(8).choices)
        again, other = (source.make(Knobs(x)) for x in (first.recipe, Recipe("addmv")))
        np.testing.assert_equal(again.draft.input_sets, first.draft.input_sets)
        self.assertFalse(np.array_equal(other.estimate["output"], first.estimate["output"]))

    @parameterized.parameters("empty_like", "resize_", "linalg.eig")
    def test_entries_with_no_right_answer_are_left_out(self, name):
        with self.assertRaisesRegex(api.InputError, "there is no case"):
            TorchOps(Format.PT2, [name])

    @parameterized.parameters(
        ("sort", [2, 1, 3], {}, 2),
        ("sort", [2, 1, 2], {}, 1),
        ("sort", [2, 1, 2], {"stable": True}, 2),
        ("mode", [2, 1, 2], {}, 1),
        ("linalg.svd", [[1.0, 2.0], [3.0, 4.0]], {}, 1),
    )
    def test_only_what_is_specified_is_judged(self, name, values, keywords, outputs):
        sample = table.Sample((torch.tensor(values),), keywords)
        module = table.SampleModule(unspecified.specified(table.entries()[name], sample), sample)
        self.assertLen(module(*sample.tensors), outputs)

    @parameterized.parameters(
        ("argsort", (), {}), ("unique", (), {"sorted": False}), ("topk", (2, 0, True, False), {})
    )
    def test_an_open_order_is_not_judged(self, name, arguments, keywords):
        sample = table.Sample((torch.tensor([2, 1, 2]), *arguments), keywords)
        with self.assertRaisesRegex(Refused, "any order"):
            unspecified.specified(table.entries()[name], sample)

    def test_the_table_leaves_the_callers_torch_as_it_was(self):
        table.entries()
        self.assertFalse(torch.backends.flags_frozen())
        self.assertIsNot(sys.modules.get("hypothesis", True), None)


if __name__ == "__main__":
    absltest.main()
