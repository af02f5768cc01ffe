"""For each fused operator, draws a valid node with some of its attributes and optional inputs."""

import numpy as np

from tests.fused.testing import Node

FORMS = {}


class Dice:
    def __init__(self, seed=0, dtype=np.float32):
        self.rng, self.dtype = np.random.default_rng(seed), dtype

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def maybe(self, value):
        return self.pick(None, value)

    def floats(self, *shape, size=1):
        return self.rng.normal(0, size, shape).astype(self.dtype)

    def ints(self, low, high, *shape, dtype=np.int32):
        return self.rng.integers(low, high, shape).astype(dtype)


def form(*op_types):
    def register(function):
        for op_type in op_types:
            FORMS[op_type] = function

    return register


def draw(op_type, seed):
    """Every fourth is in float16, and every third has weights."""
    dice = Dice(seed, np.float16 if seed % 4 == 3 else np.float32)
    return Node(op_type, *FORMS[op_type](dice, op_type), stored=seed % 3 == 2)


def _masks(d, batch, queries, keys):
    ends = d.ints(keys // 2 + 1, keys + 1, batch)
    return [None, ends, d.ints(0, 2, batch, keys), d.ints(0, 2, batch, queries, keys)], ends


def _attention_attributes(d, heads):
    return {
        "num_heads": heads,
        "scale": d.maybe(0.3),
        "unidirectional": d.pick(None, 0, 1),
        "mask_filter_value": d.pick(None, -2.0, float(np.finfo(np.float32).min)),
    }


@form("Attention")
def _(d, op_type):
    batch, heads, tokens, past = d.pick(1, 3), d.pick(1, 2), d.pick(1, 5), d.pick(0, 0, 2)
    sizes = [4 * heads, 4 * heads, heads * (4 if past else d.pick(4, 3))]
    keys = tokens + past
    masks, ends = _masks(d, batch, tokens, keys)
    both_ends = np.concatenate([ends, d.ints(0, keys // 2 + 1, batch)])
    inputs = [
        d.floats(batch, tokens, 6),
        d.floats(6, sum(sizes), size=0.5),
        d.floats(sum(sizes)),
        d.pick(*masks, both_ends, np.ones((1, 1), np.int32) if keys > 1 else None),
        d.floats(2, batch, heads, past, 4) if past else None,
        None if past else d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), tokens, keys)),
    ]
    attributes = _attention_attributes(d, heads)
    is_even = sizes[0] == sizes[2]
    attributes["qkv_hidden_sizes"] = d.maybe(sizes) if is_even else sizes
    return inputs, attributes, "yp" if past or (is_even and d.pick(0, 1)) else "y"


@form("MultiHeadAttention")
def _(d, op_type):
    batch, heads, tokens = d.pick(1, 3), d.pick(1, 2), d.pick(1, 5)
    layout = d.pick("apart", "apart", "apart", "apart", "by head", "packed kv", "packed qkv")
    attributes = _attention_attributes(d, heads)
    new = tokens if attributes["unidirectional"] or layout == "packed qkv" else d.pick(tokens, 3)
    past = d.pick(0, 2) if layout == "apart" else 0
    width = d.pick(4, 3) if layout == "apart" and not past else 4
    query = d.floats(batch, tokens, 4 * heads)
    given = {
        "apart": [query, d.floats(batch, new, 4 * heads), d.floats(batch, new, width * heads)],
        "by head": [query, *d.floats(2, batch, heads, new, 4)],
        "packed kv": [query, d.floats(batch, new, heads, 2, 4), None],
        "packed qkv": [d.floats(batch, new, heads, 3, 4), None, None],
    }[layout]
    bias = d.floats(heads * (8 + width))
    if layout == "by head":
        bias[4 * heads :] = 0
    mask = d.pick(*_masks(d, batch, tokens, past + new)[0])
    offsets = d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), tokens, past + new))
    caches = [*d.floats(2, batch, heads, past, 4)] if past else []
    outputs = "ykv" if past or (layout == "apart" and d.pick(0, 1)) else "y"
    if outputs == "ykv" and mask is offsets is None and not attributes["unidirectional"]:
        outputs += "s"
    return [*given, d.maybe(bias), mask, offsets, *caches], attributes, outputs


@form("GroupQueryAttention")
def _(d, op_type):
    shared, heads = d.pick((1, 1), (1, 2), (2, 4))
    tokens, past, batch = d.pick((5, 0, 1), (5, 0, 3), (1, 4, 1), (1, 4, 3), (3, 4, 1))
    longest = tokens + past
    totals = d.pick(np.full(batch, longest), d.ints(tokens + 1 if past else 1, longest + 1, batch))
    qkv = [d.floats(batch, tokens, 32 * count) for count in (heads, shared, shared)]
    caches = [*d.floats(2, batch, shared, d.pick(past, 9), 32)]
    rotary = d.maybe(1)
    angles = d.floats(20, d.pick(16, 8))
    positions = d.ints(0, 20, batch, tokens) if past else np.tile(np.arange(tokens) + 2, (batch, 1))
    inputs = [
        *d.pick(qkv, [np.concatenate(qkv, 2), None, None]),
        *(caches if past else d.pick(caches, [None, None])),
        (totals - 1).astype(np.int32),
        np.array(longest, np.int32),
        *(
            [np.cos(angles), np.sin(angles), d.maybe(positions.astype(int))]
            if rotary
            else [None] * 3
        ),
        d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), tokens, longest)),
        d.maybe(d.floats(heads)),
        *d.pick(*[[]] * 7, [None, None, *d.floats(2, 32)]),
    ]
    attributes = {
        "num_heads": heads,
        "kv_num_heads": shared,
        "scale": d.maybe(0.3),
        "softcap": d.maybe(1.5),
        "do_rotary": rotary,
        "rotary_interleaved": d.maybe(1),
        "smooth_softmax": d.pick(None, 0, 1),
        **d.pick({}, {}, {"local_window_size": 2}, {"causal": 0}),
    }
    return inputs, attributes, "ykv"


@form("RotaryEmbedding")
def _(d, op_type):
    batch, heads, tokens, turned = d.pick(1, 2), d.pick(1, 3), d.pick(1, 4), d.pick(8, 4)
    x = d.pick(d.floats(batch, tokens, heads * 8), d.floats(batch, heads, tokens, 8))
    positions = d.ints(0, 6, *d.pick([1], [batch, tokens]), dtype=np.int64)
    sizes = {"num_heads": heads, "rotary_embedding_dim": turned}
    sizes = d.pick(sizes, {}, {"num_heads": heads}) if turned == 8 else sizes
    return [x, positions, *d.floats(2, 10, turned // 2)], {"interleaved": d.maybe(1), **sizes}


@form("LayerNormalization", "SimplifiedLayerNormalization")
def _(d, op_type):
    x, axis = d.floats(2, 3, 8), d.pick(None, 1, -2)
    shape = x.shape[axis or -1 :]
    scale = d.floats(*shape).astype(d.pick(x.dtype, np.float32))
    bias = [d.maybe(d.floats(*shape).astype(scale.dtype))] if op_type[0] == "L" else []
    outputs = d.pick("y", "ymi" if bias else "yi")
    return [x, scale, *bias], {"axis": axis, "epsilon": d.maybe(0.1)}, outputs


@form("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _(d, op_type):
    shape, skip = d.pick(*(((2, 3, 8), s) for s in [(2, 3, 8), (1, 3, 8), (3, 8)]), [(3, 8)] * 2)
    optional = [d.maybe(d.floats(8)) for _ in range(1 if "Simplified" in op_type else 2)]
    inputs = [d.floats(*shape), d.floats(*skip), d.floats(8), *optional]
    return inputs, {"epsilon": d.maybe(0.1)}, d.pick("y", "y--s", "ymis")


@form("EmbedLayerNormalization")
def _(d, op_type):
    segment_ids, segments = d.pick((None, None), (d.ints(0, 2, 3, 4), d.floats(2, 8)))
    mask = d.maybe((np.arange(4) < d.ints(0, 5, 3, 1)).astype(np.int32))
    tables = [d.floats(9, 8), d.floats(6, 8), segments]
    positions = d.maybe(d.ints(0, 6, d.pick(1, 3), 4))
    inputs = [d.ints(0, 9, 3, 4), segment_ids, *tables, *d.floats(2, 8), mask, positions]
    return inputs, {"epsilon": d.maybe(0.1)}, d.pick("ym", "yms")


@form("GroupNorm", "SkipGroupNorm")
def _(d, op_type):
    attributes = {"activation": d.pick(0, 1), "groups": d.pick(1, 3), "epsilon": d.maybe(0.1)}
    affine = d.floats(2, 6).astype(np.float32)
    if op_type == "GroupNorm":
        return [d.floats(2, 6, 2, 6), *affine], attributes | {"channels_last": d.maybe(0)}
    skip = d.floats(*d.pick((2, 3, 2, 6), (2, 1, 1, 6), (2, 6)))
    return [d.floats(2, 3, 2, 6), *affine, skip, d.maybe(d.floats(6))], attributes, "ys"


@form("Gelu", "QuickGelu", "FastGelu", "BiasGelu", "BiasSplitGelu", "BiasAdd", "GemmFastGelu")
def _(d, op_type):
    x, bias = d.floats(2, 3, 8, size=d.pick(0.01, 1, 5)), d.floats(8)
    others = {
        "FastGelu": [d.maybe(bias)],
        "BiasGelu": [bias],
        "BiasSplitGelu": [bias],
        "BiasAdd": [bias, d.floats(2, 3, 8)],
        "GemmFastGelu": [d.floats(8, 8), d.maybe(bias)],
    }
    alpha = d.pick(None, 1.0, -0.5) if op_type == "QuickGelu" else None
    return [x, *others.get(op_type, [])], {"alpha": alpha}


@form("BiasSoftmax")
def _(d, op_type):
    inner = d.pick(0, 1)
    bias = d.floats(*((2, 1, 3, 4) if inner else (1, 2, 3, 4)))
    return [d.floats(2, 2, 3, 4), bias], {"axis": d.pick(2, -2), "is_inner_broadcast": inner}


@form("FusedMatMul", "TransposeMatMul")
def _(d, op_type):
    attributes = {"alpha": d.maybe(-0.3), "transA": d.maybe(1), "transB": d.maybe(1)}
    ranks = d.pick((1, 2), (2, 1), (2, 2), (4, 2), (3, 3), (4, 4), (4, 4))
    if op_type == "FusedMatMul" and min(ranks) > 2:
        attributes |= {"transBatchA": d.maybe(1), "transBatchB": d.maybe(1)}
    return [d.floats(*[3] * rank) for rank in ranks], attributes


_ACTIVATIONS = {
    "Relu": {},
    "Sigmoid": {},
    "Tanh": {},
    "LeakyRelu": {"alpha": 0.2},
    "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
}
_OF_GEMM = _ACTIVATIONS | {
    "Elu": {"alpha": 0.7},
    "Selu": {"alpha": 1.5, "gamma": 0.9},
    "Softplus": {},
    "Softsign": {},
    "ThresholdedRelu": {"alpha": 0.5},
}
_OF_CONV = _ACTIVATIONS | {"Clip": {"low": -0.5, "high": 2.0}, "HardSwish": {}, None: {}}


@form("FusedGemm")
def _(d, op_type):
    name = d.pick(*_OF_GEMM)
    attributes = {f"activation_{key}": value for key, value in _OF_GEMM[name].items()}
    attributes |= {"alpha": d.maybe(0.3), "beta": d.pick(None, 0.0, -2.0), "activation": name}
    attributes |= {"transA": d.maybe(1), "transB": d.maybe(1)}
    return [*d.floats(2, 4, 4), d.maybe(d.floats(*d.pick([4], [4, 1], [4, 4])))], attributes


@form("FusedConv", "NhwcConv")
def _(d, op_type):
    rank, group = d.pick(1, 2, 2), d.pick(1, 2)
    x, w = d.floats(2, 4, *[5] * rank), d.floats(6, 4 // group, *[3] * rank, size=0.3)
    same = [{"pads": [1] * 2 * rank}, {"auto_pad": "SAME_LOWER"}]
    window = d.pick(*same, {"strides": [2] * rank}, {"dilations": [2] * rank})
    attributes = {"group": group, "kernel_shape": d.maybe([3] * rank), **window}
    if op_type == "NhwcConv":
        return [np.moveaxis(x, 1, -1), np.moveaxis(w, 1, -1), d.maybe(d.floats(6))], attributes
    name = d.pick(*_OF_CONV)
    attributes |= {"activation": name, "activation_params": [*_OF_CONV[name].values()] or None}
    residual = d.maybe(d.floats(2, 6, *[5] * rank)) if window in same else None
    return [x, w, d.maybe(d.floats(6)), residual], attributes


@form("MoE")
def _(d, op_type):
    activation = d.pick("relu", "gelu", "silu", "identity", "swiglu", "swiglu")
    attributes = {"activation_type": activation, "k": d.pick(1, 2, 3)}
    attributes["normalize_routing_weights"] = d.maybe(1)
    fusion, has_third = None, d.pick(0, 0, 0, 1)
    if activation == "swiglu":
        fusion = 0 if has_third else d.pick(1, 1, 2)
        attributes |= {"activation_alpha": d.maybe(1.7), "activation_beta": d.maybe(1.0)}
        attributes |= {"swiglu_fusion": fusion, "swiglu_limit": d.maybe(1.0)}

    def layer(rows, columns):
        return [d.floats(4, rows, columns, size=0.5), d.maybe(d.floats(4, rows))]

    layers = [*layer(12 if fusion else 6, 8), *layer(8, 6), *(layer(6, 8) if has_third else [])]
    return [d.floats(*d.pick([6, 8], [2, 3, 8])), d.floats(6, 4), *layers], attributes
