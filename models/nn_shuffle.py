"""torch.nn's channel shuffle."""

from torch import nn

from models.nn_common import BATCH, adder, normal, not_at_opset_11
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[1, 3])

add(
    "ChannelShuffle",
    lambda: nn.ChannelShuffle(2),
    normal(BATCH, 4, 2, 2),
    gaps=not_at_opset_11("channel_shuffle"),
)
