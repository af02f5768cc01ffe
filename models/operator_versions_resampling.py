"""Resize in all its versions, and the other operators that sample an image."""

import itertools
from typing import Any

import numpy as np

from models.operator_versions_common import (
    INF,
    Nodes,
    any_integers,
    floats,
    normal,
    stored,
    uniform,
)
from touchstone.authoring import Suite

suite = Suite(adapt=True)
add = Nodes(suite).add

IMAGE = normal(1, 2, 5, 6)
NOTHING = stored([])
GROW, MIXED = stored([1, 1, 2, 1.5]), stored([1, 1, 0.5, 2.5])

for mode in ("nearest", "linear"):
    add("Upsample", mode, 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
    add("Upsample", mode, 9, IMAGE, GROW, mode=mode)
    add("Resize", mode, 10, IMAGE, GROW, mode=mode)
add("Resize", "linear_shrinking", 10, IMAGE, stored([1, 1, 0.5, 0.75]), mode="linear")

TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
for mode, transformation in itertools.product(("nearest", "linear", "cubic"), TRANSFORMATIONS):
    options: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transformation}
    add("Resize", f"{mode}_{transformation}", 11, IMAGE, NOTHING, MIXED, **options)
    add(
        "Resize", f"{mode}_{transformation}_one_row", 13, IMAGE, None, None, [1, 2, 1, 8], **options
    )
for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
    add(
        "Resize",
        f"tf_half_pixel_{rounding}",
        11,
        normal(5, 6),
        NOTHING,
        stored([2, 0.5]),
        nearest_mode=rounding,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    )
    add(
        "Resize",
        f"ties_{rounding}",
        11,
        IMAGE,
        NOTHING,
        stored([1, 1, 2, 4]),
        nearest_mode=rounding,
        coordinate_transformation_mode="asymmetric",
    )
for mode in ("nearest", "linear", "cubic"):
    add(
        "Resize",
        f"{mode}_crop",
        11,
        IMAGE,
        stored([0, 0, -0.2, 0.13, 1, 1, 0.8, 1.2]),
        NOTHING,
        [1, 2, 4, 5],
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.0,
    )
    add(
        "Resize",
        f"{mode}_symmetric",
        19,
        IMAGE,
        None,
        stored([0.75, 1.25]),
        mode=mode,
        axes=[2, 3],
        coordinate_transformation_mode="half_pixel_symmetric",
    )
for mode in ("linear", "cubic"):
    add("Resize", f"{mode}_antialias", 18, IMAGE, None, None, [1, 2, 2, 9], mode=mode, antialias=1)
    add(
        "Resize",
        f"{mode}_antialias_inside",
        18,
        IMAGE,
        None,
        None,
        [1, 2, 2, 4],
        mode=mode,
        antialias=1,
        exclude_outside=1,
    )
add(
    "Resize",
    "cubic_inside",
    11,
    IMAGE,
    NOTHING,
    MIXED,
    mode="cubic",
    exclude_outside=1,
    cubic_coeff_a=-0.5,
)
add("Resize", "linear_1d", 11, normal(2, 3, 5), NOTHING, stored([1, 1, 2]), mode="linear")
add(
    "Resize",
    "linear_3d",
    11,
    normal(1, 2, 3, 4, 2),
    NOTHING,
    stored([1, 1, 2, 0.5, 1.5]),
    mode="linear",
)
add("Resize", "linear_channels", 13, IMAGE, None, stored([2, 1.5, 1, 1]), mode="linear")
add(
    "Resize",
    "nearest_infinities",
    11,
    floats([INF, 1, -INF]),
    NOTHING,
    stored([1, 2]),
    known=[[INF, INF, 1, 1, -INF, -INF]],
)
add("Resize", "nearest_uint8", 11, any_integers(np.uint8, 1, 2, 3, 4), NOTHING, GROW)
add(
    "Resize",
    "not_larger_negative_axes",
    18,
    IMAGE,
    None,
    None,
    [10, 20],
    axes=[-2, -1],
    mode="linear",
    keep_aspect_ratio_policy="not_larger",
)

for mode, padding, corners in itertools.product(
    ("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
):
    reach = 4 if padding == "reflection" else 1.3
    add(
        "GridSample",
        f"{mode}_{padding}{'_corners' * corners}",
        16,
        IMAGE,
        uniform(-reach, reach, 1, 3, 4, 2),
        mode=mode,
        padding_mode=padding,
        align_corners=corners,
    )
add("GridSample", "1d", 20, normal(2, 2, 5), uniform(-1, 1, 2, 4, 1))
add(
    "GridSample",
    "3d_reflection",
    20,
    normal(2, 2, 3, 4, 2),
    uniform(-3, 3, 2, 2, 2, 2, 3),
    padding_mode="reflection",
)
add(
    "GridSample",
    "float64",
    20,
    normal(1, 2, 5, 6, dtype=np.float64),
    uniform(-1, 1, 1, 3, 4, 2, dtype=np.float64),
)
add("AffineGrid", "one_row", 20, normal(2, 2, 3), [2, 1, 1, 4])

REGIONS = floats([0.5, 1.25, 9.5, 7], [3, 3, 3.5, 4.25], [-4.5, -3, 15, 11.5])
for label, ratio in (("adaptive", 0), ("two_samples", 2)):
    add(
        "RoiAlign",
        label,
        [10, 16],
        normal(2, 2, 5, 6),
        REGIONS,
        np.array([1, 0, 1], np.int64),
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
        sampling_ratio=ratio,
    )

BOXES = floats([[0, 0, 2, 2], [0, 1, 2, 3], [2, 2, 0, 0], [5, 5, 6, 6]])
SCORES = floats([[0.9, 0.8, 0.7, 0.1], [0.2, 0.3, 0.6, 0.5]])
add("NonMaxSuppression", "two_classes", 11, BOXES, SCORES, [3], stored([0.5]), stored([0.15]))
add("NonMaxSuppression", "defaults", 11, BOXES, SCORES, [3])
