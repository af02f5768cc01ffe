"""torch.nn's normalisations."""

from torch import nn

from models.nn_common import BATCH, adder, normal, not_at_opset_11
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[1, 3], float16=True)

LINE = normal(BATCH, 4, 50)
IMAGE = normal(BATCH, 4, 30, 10)
VOLUME = normal(BATCH, 4, 10, 4, 4)


def as_if_trained(layer: nn.Module) -> nn.Module:
    """A new layer's scales are 1 and its shifts 0, so a backend that ignored them would pass."""
    for name, tensor in layer.state_dict().items():
        if name in ("weight", "running_var"):
            tensor.uniform_(0.5, 2)
        elif name in ("bias", "running_mean"):
            tensor.normal_()
    return layer


add("BatchNorm1d", lambda: as_if_trained(nn.BatchNorm1d(4)), LINE)
add("BatchNorm2d", lambda: as_if_trained(nn.BatchNorm2d(4)), IMAGE)
add("BatchNorm3d", lambda: as_if_trained(nn.BatchNorm3d(4)), VOLUME)
add("InstanceNorm1d", lambda: nn.InstanceNorm1d(4), LINE)
add("InstanceNorm2d", lambda: nn.InstanceNorm2d(4), IMAGE)
add("InstanceNorm3d", lambda: nn.InstanceNorm3d(4), VOLUME)
add("GroupNorm", lambda: as_if_trained(nn.GroupNorm(4, 4)), IMAGE)
add("LayerNorm", lambda: as_if_trained(nn.LayerNorm([4, 30, 10])), IMAGE)
# Its alpha is 1e-4, so on small values it would hardly differ from doing nothing.
add(
    "LocalResponseNorm",
    lambda: nn.LocalResponseNorm(2),
    normal(BATCH, 4, 30, 10, std=30),
    float16=False,
)
# torch has a float16 kernel for it only on inputs of three dimensions.
add("LocalResponseNorm_3d", lambda: nn.LocalResponseNorm(2), normal(BATCH, 4, 50, std=30))
add(
    "ChannelShuffle_5d",
    lambda: nn.ChannelShuffle(2),
    VOLUME,
    gaps=not_at_opset_11("channel_shuffle"),
)
