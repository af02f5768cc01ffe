"""torch.nn's resampling layers."""

from torch import nn
from torch.nn import functional

from models.nn_common import BATCH, adder, normal, not_at_opset_11
from touchstone.authoring import Suite, Uniform

suite = Suite(adapt=True)
add = adder(suite, batches=[1, 3])

IMAGE = normal(BATCH, 4, 9, 9)

add("PixelShuffle", lambda: nn.PixelShuffle(2), IMAGE)
add("PixelUnshuffle", lambda: nn.PixelUnshuffle(3), IMAGE)
add("Upsample_nearest", lambda: nn.Upsample(scale_factor=2, mode="nearest"), IMAGE)
add("Upsample_bilinear", lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE)
add("Upsample_bicubic", lambda: nn.Upsample(scale_factor=2, mode="bicubic"), IMAGE)
add(
    "Upsample_linear",
    lambda: nn.Upsample(scale_factor=2, mode="linear"),
    normal(BATCH, 9, 9),
    dims={BATCH: [4, 1]},
)
add(
    "Upsample_trilinear",
    lambda: nn.Upsample(scale_factor=2, mode="trilinear"),
    normal(BATCH, 3, 4, 9, 9),
)
add("UpsamplingNearest2d", lambda: nn.UpsamplingNearest2d(scale_factor=2), IMAGE)
add("UpsamplingBilinear2d", lambda: nn.UpsamplingBilinear2d(scale_factor=2), IMAGE)
add(
    "F.grid_sample",
    lambda: functional.grid_sample,
    # Some points fall outside the image, to test the padding.
    normal(BATCH, 3, 16, 16) | {"grid": Uniform(-1.1, 1.1, shape=[BATCH, 4, 4, 2])},
    gaps=not_at_opset_11("grid_sampler"),
)
