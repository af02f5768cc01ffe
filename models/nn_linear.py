"""torch.nn's linear layers."""

from torch import nn

from models.nn_common import BATCH, adder, normal, not_at_opset_11
from touchstone.authoring import Normal, Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[32, 1, 5], float16=True)

ROWS = Normal(shape=[BATCH, 20])

add("Identity", lambda: nn.Identity(54), normal(BATCH, 20))
add("Linear", lambda: nn.Linear(20, 20), normal(BATCH, 20))
# Two different inputs, or a backend that swapped them would pass.
add(
    "Bilinear",
    lambda: nn.Bilinear(20, 20, 40),
    {"a": ROWS, "b": ROWS},
    gaps=not_at_opset_11("bilinear"),
)
