import functools

import numpy as np
import torch
from absl.testing import absltest

from touchstone.numerics.blind_spots import BlindSpots
from touchstone.numerics.fault_runs import FaultRuns
from touchstone.oracle.eager.answer import torch_answer
from touchstone.oracle.eager.fault_sites import FaultyModule


def weaknesses(function, x):
    module, inputs = torch.nn.Module(), {"x": np.float32(x)}
    module.forward = function
    (answer,) = torch_answer(module, [inputs], ["y"])
    model = FaultyModule(module, ["y"], inputs)
    runs = FaultRuns(model, inputs, all_kinds=False)
    return " ".join(BlindSpots(model, [(runs, answer.allowances)]).weaknesses())


class BlindSpotsTest(absltest.TestCase):
    def test_a_saturated_function_is_named_with_no_export(self):
        found = functools.partial(weaknesses, lambda x: torch.tanh(x) + x / 100)
        self.assertEmpty(found([-1, 0.5, 2]))
        self.assertEndsWith(found([50, -60, 70]), "still pass: tanh (call 1 of 1)")

    def test_a_result_that_a_later_operator_hides(self):
        found = functools.partial(weaknesses, lambda x: torch.where(x > 0, x.sin(), x.exp()))
        self.assertEmpty(found([-1, 0.5, 2]))
        self.assertIn("exp (call 1 of 1)", found([1, 0.5, 2]))

    def test_constants_and_results_that_nothing_reads_are_no_sites(self):
        def function(x):
            x.exp()
            y = x.clone()
            y[:2].mul_(torch.ones(2).sin())
            return y if x.sum().item() > 0 else -y

        module = torch.nn.Module()
        module.forward = function
        sites = FaultyModule(module, ["y"], {"x": np.float32([1, 2, 3])}).sites
        self.assertEqual(list(sites), [("mul", 0), ("sum", 0)])


if __name__ == "__main__":
    absltest.main()
