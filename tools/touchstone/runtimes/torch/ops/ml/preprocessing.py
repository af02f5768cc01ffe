"""Operators that prepare features."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.ops.ml.scores import batch, ml, pick
from touchstone.runtimes.torch.tensors import AnyTensor


@ml("ArrayFeatureExtractor", any_type=True)
def array_feature_extractor(x: AnyTensor, indices: Tensor) -> AnyTensor:
    return pick(x, indices.reshape(1, -1) if len(x.shape) == 1 else indices.flatten())


@ml("Binarizer")
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return (x.double() > threshold).to(x.dtype)


@ml("FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: list[int] | None = None) -> Tensor:
    if inputdimensions not in (None, [x.shape[-1] for x in inputs]):
        raise Unsupported("inputs of other sizes than inputdimensions are not implemented")
    return torch.cat([batch(x) for x in inputs], 1)


@ml("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Tensor:
    if not x.is_floating_point():
        return torch.where(x == replaced_value_int64, x.new_tensor(imputed_value_int64s), x)
    absent = x.isnan() if math.isnan(replaced_value_float) else x == replaced_value_float
    return torch.where(absent, x.new_tensor(imputed_value_floats), x)


@ml("Normalizer")
def normalizer(x: Tensor, *, norm: Literal["MAX", "L1", "L2"]) -> Tensor:
    x = x.float()
    if norm == "MAX":
        size = x.amax(-1, keepdim=True)
    else:
        size = torch.linalg.vector_norm(x, int(norm[1]), -1, keepdim=True)
    return torch.where(size == 0, x, x / size)


@ml("Scaler")
def scaler(x: Tensor, *, offset: list[float], scale: list[float]) -> Tensor:
    return ((x - torch.tensor(offset)) * torch.tensor(scale)).float().reshape(x.shape)
