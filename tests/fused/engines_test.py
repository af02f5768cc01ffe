"""The oracle, the torch backend and onnxruntime were each written apart, and must agree."""

import dataclasses
import re

import numpy as np
from absl.testing import absltest, parameterized

from tests.fused import forms, testing
from tests.fused.testing import Node
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operators import fused, table
from touchstone.runtimes.torch.interpreter import Interpreter

SEEDS = range(24)
NO_CPU_KERNEL = {
    *("BiasAdd", "BiasSoftmax", "BiasSplitGelu", "GemmFastGelu"),
    *("GroupNorm", "NhwcConv", "SkipGroupNorm"),
}
NOT_ON_CPU = "not implemented for CPU|only on the CUDA|only supports interleaved"


def is_known_to_be_wrong(node):
    """See the gap of `transposed_times_vector`."""
    return node.attributes.get("transA") and node.inputs[1].ndim == 1


class AgreementTest(parameterized.TestCase):
    def test_every_operator_has_its_forms(self):
        self.assertCountEqual(
            forms.FORMS, [each.name for f in table.families_in(fused) for each in f]
        )

    @parameterized.parameters(*forms.FORMS)
    def test_on_drawn_forms(self, op_type):
        on_cpu = 0
        for seed in SEEDS:
            node = forms.draw(op_type, seed)
            right = testing.answer(node.model, node.feeds)
            outputs = Interpreter(node.model).run(node.feeds)
            self.assertEmpty(testing.wrong_outputs(right, outputs), f"torch: {node}")
            if op_type in NO_CPU_KERNEL or is_known_to_be_wrong(node):
                continue
            try:
                outputs = testing.on_onnxruntime(node.model, node.feeds, right)
            except Exception as error:
                if not re.search(NOT_ON_CPU, str(error)):
                    raise
            else:
                on_cpu += 1
                self.assertEmpty(testing.wrong_outputs(right, outputs), f"onnxruntime: {node}")
        self.assertTrue(op_type in NO_CPU_KERNEL or on_cpu > len(SEEDS) / 3, on_cpu)

    @parameterized.parameters(0, 3, 30)
    def test_a_long_row_may_be_summed_one_by_one(self, mean):
        d = forms.Dice()
        node = Node("SkipLayerNormalization", [*d.floats(2, 1, 8, 768) + mean, *d.floats(2, 768)])
        right = testing.answer(node.model, node.feeds)
        outputs = testing.on_onnxruntime(node.model, node.feeds, right)
        self.assertEmpty(testing.wrong_outputs(right, outputs))


class SharpnessTest(parameterized.TestCase):
    @parameterized.parameters(*forms.FORMS)
    def test_a_ten_thousandth_in_any_float_operand_is_caught(self, op_type):
        missed, tried = [], 0
        for seed in (0, 1, 2, 4):
            node = forms.draw(op_type, seed)
            right = testing.answer(node.model, node.feeds)
            for index, x in enumerate(node.inputs):
                if x is None or x.dtype.kind != "f":
                    continue

                def outputs(factor, node=node, index=index, x=x):
                    inputs = [*node.inputs[:index], x * factor, *node.inputs[index + 1 :]]
                    faulty = dataclasses.replace(node, inputs=inputs)
                    return Evaluator(faulty.model).run(faulty.feeds)

                # A query means nothing to one key, nor a bias to a sum that ignores it.
                if np.abs(outputs(2)["y"] - right.expected["y"]).max() > 0.1:
                    tried += 1
                    if not testing.wrong_outputs(right, outputs(1.0001)):
                        missed.append(f"input {index} of {node}")
        self.assertGreater(tried, 0)
        self.assertEmpty(missed)


if __name__ == "__main__":
    absltest.main()
