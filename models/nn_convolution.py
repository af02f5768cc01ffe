"""torch.nn's convolutions."""

from torch import nn

from models.nn_common import BATCH, adder, normal, not_at_opset_11
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[1, 3], float16=True)

add("Conv1d", lambda: nn.Conv1d(4, 33, 3), normal(BATCH, 4, 36))
add("Conv2d", lambda: nn.Conv2d(4, 33, 3), normal(BATCH, 4, 30, 10))
add("Conv3d", lambda: nn.Conv3d(4, 33, 2), normal(BATCH, 4, 10, 4, 4))
add("ConvTranspose1d", lambda: nn.ConvTranspose1d(4, 33, 3), normal(BATCH, 4, 36))
add("ConvTranspose2d", lambda: nn.ConvTranspose2d(4, 33, 3), normal(BATCH, 4, 30, 10))
add("ConvTranspose3d", lambda: nn.ConvTranspose3d(4, 33, 3), normal(BATCH, 4, 10, 4, 4))
add("Fold", lambda: nn.Fold((5, 10), (2, 2)), normal(BATCH, 4, 36), gaps=not_at_opset_11("col2im"))
add("Unfold", lambda: nn.Unfold(3), normal(BATCH, 4, 30, 10))
