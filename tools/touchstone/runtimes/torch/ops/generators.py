"""Operators that make a tensor: constant, counted or random."""

import math

import torch
from torch import Generator, Tensor

from touchstone.runtimes.torch.adapters import widen
from touchstone.runtimes.torch.ops.casts import numbers
from touchstone.runtimes.torch.ops.shapes import expand, reshape
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import AnyTensor, elem_type_of, from_strings, torch_dtype


@operator("Constant", 1, 25)
def constant(
    *,
    value: AnyTensor | None = None,
    sparse_value: AnyTensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> AnyTensor:
    for tensor in (value, sparse_value):
        if tensor is not None:
            return tensor
    for floats in (value_float, value_floats):
        if floats is not None:
            return torch.tensor(floats, dtype=torch.float32)
    for integers in (value_int, value_ints):
        if integers is not None:
            return torch.tensor(integers, dtype=torch.int64)
    if value_string is not None:
        return from_strings([value_string], [])
    if value_strings is not None:
        return from_strings(value_strings, [len(value_strings)])
    raise ValueError("no value is given")


@operator("ConstantOfShape", 9, 25)
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    scalar = torch.zeros(()) if value is None else reshape(value, shape[:0])
    return expand(scalar, shape)


@operator("EyeLike", 9, 22)
def eye_like(x: Tensor, *, dtype: int = 0, k: int) -> Tensor:
    rows, columns = map(torch.arange, x.shape)
    return (rows.unsqueeze(1) + k == columns).to(torch_dtype(dtype or elem_type_of(x)))


@operator("Range", 11, 27)
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    del stash_type  # Each element is computed apart, in float64, so no error builds up.
    if not start.is_floating_point():
        count = len(range(int(start), int(limit), int(delta)))
        return (int(start) + torch.arange(count) * int(delta)).to(start.dtype)
    count = max(math.ceil(float(widen(limit) - widen(start)) / float(delta)), 0)
    return (float(start) + torch.arange(count, dtype=torch.float64) * float(delta)).to(start.dtype)


@operator("RandomNormal", 1, 22)
def random_normal(
    *, dtype: int, mean: float, scale: float, shape: list[int], generator: Generator
) -> Tensor:
    return torch.empty(shape, dtype=torch_dtype(dtype)).normal_(mean, scale, generator=generator)


@operator("RandomNormalLike", 1, 22, any_type=True)
def random_normal_like(
    x: AnyTensor, *, dtype: int = 0, mean: float, scale: float, generator: Generator
) -> Tensor:
    dtype, shape = dtype or elem_type_of(x), list(x.shape)
    return random_normal(dtype=dtype, mean=mean, scale=scale, shape=shape, generator=generator)


@operator("RandomUniform", 1, 22)
def random_uniform(
    *, dtype: int, high: float, low: float, shape: list[int], generator: Generator
) -> Tensor:
    return torch.empty(shape, dtype=torch_dtype(dtype)).uniform_(low, high, generator=generator)


@operator("RandomUniformLike", 1, 22, any_type=True)
def random_uniform_like(
    x: AnyTensor, *, dtype: int = 0, high: float, low: float, generator: Generator
) -> Tensor:
    dtype, shape = dtype or elem_type_of(x), list(x.shape)
    return random_uniform(dtype=dtype, high=high, low=low, shape=shape, generator=generator)


@operator("Bernoulli", 15, 22)
def bernoulli(x: Tensor, *, dtype: int = 0, generator: Generator) -> Tensor:
    return x.bernoulli(generator=generator).to(torch_dtype(dtype or elem_type_of(x)))


@operator("Multinomial", 7, 22)
def multinomial(x: Tensor, *, dtype: int, sample_size: int, generator: Generator) -> Tensor:
    samples = widen(x).softmax(1).multinomial(sample_size, replacement=True, generator=generator)
    return samples.to(torch_dtype(dtype))


@operator("Dropout", 7, 7)
def dropout_7(x: Tensor, *, ratio: float) -> tuple[Tensor, Tensor]:
    del ratio  # Nothing is dropped outside training, which only version 12 can ask for.
    return x, torch.ones_like(x)


@operator("Dropout", 10, 22)
def dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    generator: Generator,
) -> tuple[Tensor, Tensor]:
    if training_mode is None or not training_mode:
        return x, torch.ones_like(x, dtype=torch.bool)
    rate = 0.5 if ratio is None else float(ratio)
    mask = torch.rand(x.shape, generator=generator) >= rate
    return (numbers(x) * mask / (1 - rate)).to(x.dtype), mask
