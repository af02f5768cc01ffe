"""Boxes, scores and what selects among them."""

from typing import Any

from benchmarks.blind_spots.graphs.builder import (
    GraphFamily,
    Term,
    cast,
    floats,
    ints,
    let,
    op,
    total,
    w,
)

GRAPHS = add = GraphFamily("detection")
BOXES, SCORES, MAP = floats(1, 40, 4), floats(1, 2, 40), floats(1, 3, 8, 8)


def halves_of(boxes: Term) -> Any:
    return op.Split(boxes, axis=-1, num_outputs=2, results=2)


def corners(boxes: Term) -> Any:
    centre, size = halves_of(boxes)
    reach = op.Abs(size) * 0.5
    return op.Concat(centre - reach, centre + reach, axis=-1)


def overlap(a: Term, b: Term) -> Any:
    (a0, a1), (b0, b1) = halves_of(a), halves_of(b)
    shared = op.ReduceProd(op.Relu(op.Min(a1, b1) - op.Max(a0, b0)), [-1])
    return shared / (op.ReduceProd(a1 - a0, [-1]) + op.ReduceProd(b1 - b0, [-1]) - shared + 1e-6)


def suppress(boxes: Term, scores: Term, least: float, **attributes: int) -> Any:
    return op.NonMaxSuppression(boxes, scores, [20], [0.3], [least], **attributes)


add(
    "suppression", lambda b, s: suppress(corners(b), op.Sigmoid(s), 0.5), boxes=BOXES, scores=SCORES
)
add("rare_objects", lambda b, s: suppress(b, op.Sigmoid(s - 4.0), 0.25), boxes=BOXES, scores=SCORES)
add(
    "centred",
    lambda b, s: suppress(op.Sigmoid(b), op.Softmax(s, axis=1), 0.6, center_point_box=1),
    boxes=BOXES,
    scores=SCORES,
)
add(
    "kept_boxes",
    lambda b, s: let(
        corners(b),
        lambda c: op.Gather(c, op.Gather(suppress(c, op.Sigmoid(s), 0.4), 2, axis=1), axis=1),
    ),
    boxes=BOXES,
    scores=SCORES,
)
add(
    "objectness",
    lambda b, s, o: suppress(b, op.Sigmoid(s) * op.Sigmoid(o), 0.6),
    boxes=BOXES,
    scores=SCORES,
    objectness=floats(1, 1, 40),
)
add("overlap", lambda a, b: overlap(corners(a), corners(b)), a=BOXES, b=BOXES)
add(
    "matched",
    lambda a, b: op.ArgMax(overlap(corners(a), corners(b)), axis=1),
    a=floats(12, 1, 4),
    b=floats(1, 9, 4),
)
add(
    "anchors",
    lambda d: let(
        *halves_of(d),
        op.Abs(w(40, 2)),
        lambda c, s, a: op.Concat(c * a + w(40, 2), op.Exp(op.Min(s, 4.135)) * a, axis=-1),
    ),
    deltas=BOXES,
)
add(
    "grid_cells",
    lambda d: let(
        *halves_of(op.Sigmoid(d)),
        lambda c, s: op.Concat(
            (c * 2.0 - 0.5 + w(40, 2)) * 8.0, op.Pow(s * 2.0, 2.0) * 16.0, axis=-1
        ),
    ),
    d=BOXES,
)
add("clipped_to_image", lambda b: op.Clip(corners(b) * 32.0, 0.0, 224.0), boxes=BOXES)
add(
    "best_boxes",
    lambda b, s: let(
        *op.TopK(op.ReduceMax(op.Sigmoid(s), [1], keepdims=0), [5], results=2),
        lambda v, i: (v, op.Gather(b, i, axis=1)),
    ),
    boxes=BOXES,
    scores=SCORES,
)
add(
    "flat_top",
    lambda s: let(
        op.TopK(op.Flatten(op.Tanh(s)), [8], results=2)[1], lambda i: (i / 40, op.Mod(i, 40))
    ),
    scores=SCORES,
)
add(
    "confident",
    lambda b, s: op.GatherND(b, op.Transpose(op.NonZero(op.Greater(op.Sigmoid(s), 0.8)))),
    boxes=BOXES,
    scores=floats(1, 40),
)
add(
    "peaks",
    lambda x: let(
        op.Sigmoid(x),
        lambda h: h * cast(op.Equal(op.MaxPool(h, kernel_shape=[3, 3], pads=[1] * 4), h)),
    ),
    heat=MAP,
)
add(
    "regions",
    lambda x, r, i: op.RoiAlign(
        op.Relu(x),
        op.Abs(r) * [3.0, 3.0, 8.0, 8.0],
        i,
        output_height=2,
        output_width=2,
        sampling_ratio=2,
    ),
    x=floats(2, 2, 8, 8),
    rois=floats(5, 4),
    image=ints(2, 5),
)
add(
    "distribution",
    lambda x: op.Softmax(op.Reshape(x, [10, 4, 4]), axis=2) @ [0.0, 1.0, 2.0, 3.0] * 8.0,
    x=floats(10, 16),
)
add(
    "instance_masks",
    lambda c, p: op.Greater(op.Sigmoid(c @ op.Reshape(p, [3, 64])), 0.5),
    c=floats(4, 3),
    prototypes=MAP,
)
add(
    "label_map",
    lambda x: op.ArgMax(
        op.Resize(op.Conv(x, w(4, 3, 1, 1)), None, [1.0, 1.0, 2.0, 2.0], mode="linear"), axis=1
    ),
    x=MAP,
)
add(
    "large_enough",
    lambda b: let(
        *halves_of(corners(b)),
        lambda low, high: op.Compress(
            b, op.Greater(op.ReduceMin(high - low, [1], keepdims=0), 0.2), axis=0
        ),
    ),
    boxes=floats(30, 4),
)
add(
    "pyramid_level",
    lambda b: op.Clip(
        op.Floor(op.Log(op.Sqrt(op.ReduceProd(op.Abs(b), [2])) + 1e-6) * 1.4427 + 4.0), 2.0, 5.0
    ),
    sizes=floats(1, 40, 2),
)
add(
    "keypoints",
    lambda x: let(
        op.Softmax(op.Reshape(x, [3, 64]) * 5.0),
        lambda p: total(p * op.Mod(op.Range(0.0, 64.0, 1.0), 8.0, fmod=1), 1),
    ),
    heat=MAP,
)
add(
    "one_label",
    lambda x: op.ArgMax(
        op.Gemm(
            op.Flatten(op.GlobalMaxPool(op.Relu(op.Conv(x, w(8, 3, 3, 3))))),
            w(8, 5),
            w(5, scale=0.1),
        ),
        axis=1,
    ),
    x=MAP,
)
