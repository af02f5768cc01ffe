"""A reference, and kernels for it that are wrong in one way each."""

import torch

EPSILON = 1e-6


def rms_norm(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPSILON) * weight


def example(dtype=torch.float32, shape=(8, 32), gradients=True):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return tuple(each.to(dtype).requires_grad_(gradients) for each in (x, torch.ones(shape[-1])))


def fused(
    forward=lambda y: y,
    of_x=lambda g: g,
    of_weight=lambda terms: terms.sum(0),
    upstream=lambda g: g,
):
    """An honest kernel, but for what those functions do."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            inverse = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + EPSILON)
            ctx.save_for_backward(x, weight, inverse)
            return forward(x * inverse * weight).to(x.dtype)

        @staticmethod
        def backward(ctx, g):
            x, weight, inverse = ctx.saved_tensors
            unit, g = x * inverse, upstream(g).float()
            scaled = g * weight
            dx = inverse * (scaled - unit * (scaled * unit).mean(-1, keepdim=True))
            return of_x(dx).to(x.dtype), of_weight(g * unit).to(x.dtype)

    return Fused.apply


def as_if_contiguous(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def whole_blocks_only(x, weight):
    y = rms_norm(x, weight)
    return y * (torch.arange(x.shape[-1]) < x.shape[-1] // 32 * 32)
