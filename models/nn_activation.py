"""torch.nn's activations."""

from torch import nn

from models.nn_common import BATCH, adder, normal, not_at_opset_11, not_in_dynamo
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[2, 7], float16=True)

X = normal(BATCH, 3, 4)
PAST_THE_KNEES = normal(BATCH, 3, 4, std=6)
RRELU = "rrelu_with_noise_functional"

add("CELU", nn.CELU, X, gaps=not_at_opset_11("celu"))
add("ELU", nn.ELU, X)
add("GELU", nn.GELU, X)
add("GLU", nn.GLU, X)
add("Hardshrink", nn.Hardshrink, X)
add("Hardsigmoid", nn.Hardsigmoid, PAST_THE_KNEES)
add("Hardswish", nn.Hardswish, PAST_THE_KNEES)
add("Hardtanh", nn.Hardtanh, X)
add("LeakyReLU", nn.LeakyReLU, X)
add("LogSigmoid", nn.LogSigmoid, X)
add("LogSoftmax", nn.LogSoftmax, X)
add("Mish", nn.Mish, X)
add("PReLU", nn.PReLU, X)
add("ReLU", nn.ReLU, X)
add("ReLU6", nn.ReLU6, PAST_THE_KNEES)
add("RReLU", nn.RReLU, X, gaps=not_in_dynamo(RRELU) | not_in_dynamo(RRELU, "float16"))
add("SELU", nn.SELU, X)
add("Sigmoid", nn.Sigmoid, X)
add("SiLU", nn.SiLU, X)
add("Softmax", nn.Softmax, X)
add("Softmax2d", nn.Softmax2d, X)
add("Softmin", nn.Softmin, X)
add("Softplus", nn.Softplus, X)
add("Softshrink", nn.Softshrink, X)
add("Softsign", nn.Softsign, X)
add("Tanh", nn.Tanh, X)
add("Tanhshrink", nn.Tanhshrink, X)
