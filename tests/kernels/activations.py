"""A source of kernels, for `kernel_test`. Its known gaps hold each wrong one to its verdict."""

import os

import torch
from torch.nn import functional

from touchstone.authoring import Suite

suite = Suite()
x = torch.randn(8, 32, requires_grad=True)

suite.kernel("silu", functional.silu, x, kernel=lambda x: x * x.sigmoid())
suite.kernel("constant_gate", functional.silu, x, kernel=lambda x: x * x.sigmoid().detach())
suite.kernel("dies", torch.sin, x, kernel=lambda x: x.sin() if x.is_contiguous() else os.abort())
