import numpy as np
import torch
from absl.testing import absltest, parameterized
from torch.nn import functional as f

from touchstone.numerics.operation import Rounding
from touchstone.oracle.eager.answer import torch_answer
from touchstone.oracle.eager.program import Program
from touchstone.oracle.testing import accepted, normal

X = normal(2, 4, 3, 6)


def module_of(function):
    module = torch.nn.Module()
    module.forward = function
    return module


def batch_norm(x, training):
    mean, variance = x[0, :, 0, 0].clone(), x[1, :, 0, 0].exp()
    y = f.batch_norm(x, mean, variance, x[0, :, 1, 1], x[0, :, 2, 2], training)
    return y + (mean * variance)[:, None, None]


class ExpansionTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("softmax", lambda x: x.softmax(1)),
        ("log_softmax", lambda x: x.log_softmax(-2)),
        ("logsumexp", lambda x: x.logsumexp((0, 2))),
        ("celu", lambda x: f.celu(x, 0.5)),
        ("selu", f.selu),
        ("gelu", f.gelu),
        ("tanh_gelu", lambda x: f.gelu(x, approximate="tanh")),
        ("glu", lambda x: f.glu(x, 1)),
        ("hardsigmoid", f.hardsigmoid),
        ("hardswish", f.hardswish),
        ("leaky_relu", f.leaky_relu),
        ("mish", f.mish),
        ("silu_in_place", lambda x: f.silu(x.clone(), inplace=True)),
        ("softplus", lambda x: f.softplus(x, 2, 1)),
        ("layer_norm", lambda x: f.layer_norm(x, (3, 6), x[0, 0], x[1, 1])),
        ("group_norm", lambda x: f.group_norm(x, 2, x[0, :, 0, 0])),
        ("instance_norm", f.instance_norm),
        ("batch_norm", lambda x: batch_norm(x, False)),
        ("batch_norm_in_training", lambda x: batch_norm(x, True)),
        ("mse", lambda x: f.mse_loss(x[0], x[1])),
        ("huber", lambda x: f.huber_loss(x[0], x[1], "sum", 0.5)),
        ("bce", lambda x: f.binary_cross_entropy_with_logits(x[0], x[1].sigmoid())),
        ("grid", lambda x: f.grid_sample(x, x[:, :, :, :2], align_corners=False)),
        ("linspace", lambda x: x * torch.linspace(0.1, 0.7, 6)),
    )
    def test_the_steps_give_what_torch_does(self, function):
        program, steps = Program(module_of(function), ["y"]), []

        def visit(operation):
            steps.append(operation.name.startswith("a step") and operation.rounding)
            return operation.outputs

        y = program.run_wide({"x": X}, visit)["y"]
        np.testing.assert_allclose(y, program.run({"x": X})["y"], rtol=2e-7)
        self.assertTrue(any(isinstance(each, Rounding) for each in steps))

    def test_a_view_of_probabilities_keeps_their_range(self):
        x = np.float32([[-20, -20]])
        for function, passes in (
            (lambda x: x.sigmoid().T, False),
            (lambda x: x.sigmoid().T + 0, True),
        ):
            (answer,) = torch_answer(module_of(function), [{"x": x}], ["y"])
            self.assertEqual(accepted(answer, np.float32([[0], [-1e-9]])).all(), passes)


if __name__ == "__main__":
    absltest.main()
