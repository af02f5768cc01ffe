"""The first torch models: one with fixed weights, and two that catch mixed-up names."""

import torch
from torch import Tensor, nn

from touchstone.authoring import Suite, Uniform

suite = Suite(adapt=True)


class ModelForStandalone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 2)
        weight = [
            [0.0040, -0.1127, -0.0641, 0.0129, -0.0216, 0.2783, -0.0190, -0.0011],
            [-0.0772, -0.2133, -0.0243, 0.1520, 0.0784, 0.1187, -0.1681, 0.0372],
        ]
        self.linear.weight = nn.Parameter(torch.tensor(weight))
        self.linear.bias = nn.Parameter(torch.tensor([-0.2196, 0.1375]))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        output: Tensor = self.linear(torch.cat([a, b.float().reshape(1, 6)], dim=1))
        return output


class ModelABToAB(nn.Module):
    def forward(self, input_a: Tensor, input_b: Tensor) -> tuple[Tensor, Tensor]:
        return input_a, input_b


class ModelAToATwiceA(nn.Module):
    def forward(self, input_a: Tensor) -> tuple[Tensor, Tensor]:
        return input_a, 2 * input_a


suite.torch(
    "ModelForStandalone",
    ModelForStandalone,
    {"a": [[0.5309, 0.4930]], "b": [[[1, 0, 1], [1, -1, 0]]]},
    known={"output": [[-0.0614375182, 0.3322576172]]},
    torchscript_opset=11,
)
suite.torch(
    "ModelABToAB",
    ModelABToAB,
    {"input_a": Uniform(1, 2, shape=[4]), "input_b": Uniform(-4, -3, shape=[4])},
    outputs=["output_a", "output_b"],
    torchscript_opset=11,
)
suite.torch(
    "ModelAToATwiceA",
    ModelAToATwiceA,
    {"input_a": Uniform(1, 2, shape=[4])},
    outputs=["output_a", "output_twice_a"],
    torchscript_opset=11,
)
