"""torch.nn's pooling layers."""

import torch
from torch import nn

from models.nn_common import BATCH, adder, normal, not_at_opset_11, not_in_dynamo
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[1, 3])

LINE = normal(BATCH, 16, 50)
IMAGE = normal(BATCH, 16, 30, 10)
VOLUME = normal(BATCH, 16, 20, 4, 4)

add("MaxPool1d", lambda: nn.MaxPool1d(3, stride=2), LINE)
add("MaxPool2d", lambda: nn.MaxPool2d((3, 2), stride=(2, 1)), IMAGE)
add("MaxPool3d", lambda: nn.MaxPool3d(2), VOLUME)
add("AvgPool1d", lambda: nn.AvgPool1d(3, stride=2), LINE)
add("AvgPool2d", lambda: nn.AvgPool2d((3, 2), stride=(2, 1)), IMAGE)
add("AvgPool3d", lambda: nn.AvgPool3d(2), VOLUME)
add("LPPool1d", lambda: nn.LPPool1d(2, 3, stride=2), LINE)
add("LPPool2d", lambda: nn.LPPool2d(2, 3, stride=(2, 1)), IMAGE)

add(
    "AdaptiveMaxPool1d",
    lambda: nn.AdaptiveMaxPool1d(3),
    LINE,
    gaps=not_at_opset_11("adaptive_max_pool1d") | not_in_dynamo("adaptive_max_pool2d"),
)
add(
    "AdaptiveMaxPool2d",
    lambda: nn.AdaptiveMaxPool2d((5, 7)),
    IMAGE,
    gaps=not_at_opset_11("adaptive_max_pool2d") | not_in_dynamo("adaptive_max_pool2d"),
)
add(
    "AdaptiveMaxPool3d",
    lambda: nn.AdaptiveMaxPool3d((5, 7, 9)),
    VOLUME,
    gaps=not_at_opset_11("adaptive_max_pool3d") | not_in_dynamo("adaptive_max_pool3d"),
)
add(
    "AdaptiveAvgPool1d",
    lambda: nn.AdaptiveAvgPool1d(3),
    LINE,
    gaps=not_at_opset_11("adaptive_avg_pool1d"),
)
add(
    "AdaptiveAvgPool2d",
    lambda: nn.AdaptiveAvgPool2d(7),
    IMAGE,
    gaps=not_at_opset_11("adaptive_avg_pool2d"),
)
add(
    "AdaptiveAvgPool3d",
    lambda: nn.AdaptiveAvgPool3d((5, 7, 9)),
    VOLUME,
    gaps=not_at_opset_11("adaptive_avg_pool3d") | not_in_dynamo("adaptive_avg_pool3d"),
)

# Fixed samples make these repeatable. There is one per image, so the batch is fixed too.
add(
    "FractionalMaxPool2d",
    lambda: nn.FractionalMaxPool2d(3, output_ratio=0.5, _random_samples=torch.rand(1, 16, 2)),
    normal(1, 16, 30, 10),
    dims={},
    gaps=not_at_opset_11("fractional_max_pool2d") | not_in_dynamo("fractional_max_pool2d"),
)
add(
    "FractionalMaxPool3d",
    lambda: nn.FractionalMaxPool3d(2, output_ratio=0.5, _random_samples=torch.rand(1, 16, 3)),
    normal(1, 16, 20, 4, 4),
    dims={},
    gaps=not_at_opset_11("fractional_max_pool3d") | not_in_dynamo("fractional_max_pool3d"),
)
