"""torch.nn's containers and utilities."""

from torch import nn

from models.nn_common import BATCH, adder, normal, not_at_opset_11
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[2, 5])

add(
    "Sequential",
    lambda: nn.Sequential(nn.Linear(50, 50), nn.Unflatten(1, (2, 5, 5))),
    normal(BATCH, 50),
    gaps=not_at_opset_11("unflatten"),
)
add(
    "nn.utils.rnn.pad_sequence",
    lambda: nn.utils.rnn.pad_sequence,
    {"long": [1, 2, 3], "short": [3, 4]},
    call=lambda pad, *sequences: pad(list(sequences), batch_first=True),
    dims={},
    gaps=not_at_opset_11("pad_sequence"),
)
