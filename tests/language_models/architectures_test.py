"""The architectures' weights make a small fault in a layer show at the outputs."""

from unittest import mock

import torch
from absl.testing import absltest, parameterized
from torch.nn import functional

from models.architecture_builder import suite_of
from models.architecture_table import IN_THE_MAIN_JOB, TABLE
from touchstone.cases import torch_tensors
from touchstone.numerics import judge
from touchstone.oracle.eager.answer import torch_answer

GELU, LAYER_NORM = functional.gelu, functional.layer_norm
FAULTS = {
    "gelu": lambda x, **_: GELU(x, approximate="tanh"),
    "layer_norm": lambda x, shape, weight, bias, eps: LAYER_NORM(x, shape, None, bias, eps),
}


class ArchitecturesTest(parameterized.TestCase):
    def test_the_main_job_has_ten_of_over_a_hundred(self):
        self.assertGreater(len(TABLE), 100)
        self.assertLen(TABLE.keys() & IN_THE_MAIN_JOB, 10)

    @parameterized.product(name=["bart", "wav2vec2", "yolos"], function=list(FAULTS))
    def test_a_wrong_function_fails(self, name, function):
        case = suite_of([(name, TABLE[name])])[name]
        (inputs, *_), _ = case.drawn()

        def run():
            with torch.no_grad():
                return case.module(name)(*map(torch_tensors.from_numpy, inputs.values()))

        right = run()
        (answer,) = torch_answer(case.module(name), [inputs], list(right))

        def is_wrong(outputs):
            return any(
                judge.measure(y.numpy(), answer.expected[n], answer.allowances[n]).wrong.any()
                for n, y in outputs.items()
            )

        self.assertFalse(is_wrong(right))
        with mock.patch.object(functional, function, FAULTS[function]):
            self.assertTrue(is_wrong(run()))


if __name__ == "__main__":
    absltest.main()
