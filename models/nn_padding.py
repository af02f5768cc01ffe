"""torch.nn's padding layers."""

from torch import nn

from models.nn_common import BATCH, adder, normal
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[1, 3])

LINE = normal(BATCH, 4, 50)
IMAGE = normal(BATCH, 4, 30, 10)
VOLUME = normal(BATCH, 4, 10, 4, 4)

add("ReflectionPad1d", lambda: nn.ReflectionPad1d(2), LINE)
add("ReflectionPad2d", lambda: nn.ReflectionPad2d(2), IMAGE)
add("ReflectionPad3d", lambda: nn.ReflectionPad3d(1), VOLUME)
add("ReplicationPad1d", lambda: nn.ReplicationPad1d(2), LINE)
add("ReplicationPad2d", lambda: nn.ReplicationPad2d(2), IMAGE)
add("ReplicationPad3d", lambda: nn.ReplicationPad3d(3), VOLUME)
add("ConstantPad1d", lambda: nn.ConstantPad1d(2, 3.5), LINE)
add("ConstantPad2d", lambda: nn.ConstantPad2d(2, 3.5), IMAGE)
add("ConstantPad3d", lambda: nn.ConstantPad3d(3, 3.5), VOLUME)
add("ZeroPad2d", lambda: nn.ZeroPad2d(2), IMAGE)
