"""Operators that prepare features, look up categories, and make or read maps."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from onnx import TensorProto
from torch import Tensor

from touchstone.runtimes.errors import Unsupported
from touchstone.runtimes.torch.ops.ml.scores import batch, ml, pick, vector
from touchstone.runtimes.torch.tensors import AnyTensor, Emulated, Map, to_strings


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


def _raw(x: AnyTensor) -> Tensor:
    """Equal strings have equal numbers, so they can be compared as those."""
    return x.carrier if isinstance(x, Emulated) else x


def _matches(x: AnyTensor, keys: AnyTensor, *, signed_zeros: bool = False) -> Tensor:
    """Along a new last axis, whether each element is each key."""
    a, b = _raw(x).unsqueeze(-1), _raw(keys)
    equal = (a == b) & (a.signbit() == b.signbit()) if signed_zeros else a == b
    return equal | (a.isnan() & b.isnan())


def _translate(matches: Tensor, values: AnyTensor, default: AnyTensor) -> AnyTensor:
    """The value of the last key that matches."""
    last = (matches * torch.arange(1, matches.shape[-1] + 1)).amax(-1)
    found = torch.cat([_raw(default).reshape(1).to(_raw(values).dtype), _raw(values)])[last]
    return Emulated(found, values.elem_type) if isinstance(values, Emulated) else found


@ml("CategoryMapper", any_type=True)
def category_mapper(
    x: AnyTensor,
    *,
    cats_int64s: list[int],
    cats_strings: list[str],
    default_int64: int,
    default_string: str,
) -> AnyTensor:
    numbers, names = vector(cats_int64s), vector(cats_strings)
    if isinstance(x, Emulated):
        return _translate(_matches(x, names), numbers, vector([default_int64]))
    return _translate(_matches(x, numbers), names, vector([default_string]))


@ml("LabelEncoder", any_type=True)
def label_encoder_1(x: AnyTensor, *, classes_strings: list[str], **defaults: Any) -> AnyTensor:
    places = list(range(len(classes_strings)))
    return category_mapper(x, cats_int64s=places, cats_strings=classes_strings, **defaults)


@ml("LabelEncoder", 2, 2, any_type=True)
def label_encoder_2(x: AnyTensor, **attributes: Any) -> AnyTensor:
    return _label_encoder(x, attributes, signed_zeros=True)


@ml("LabelEncoder", 4, 4, any_type=True)
def label_encoder_4(x: AnyTensor, **attributes: Any) -> AnyTensor:
    return _label_encoder(x, attributes, signed_zeros=False)


def _label_encoder(x: AnyTensor, attributes: dict[str, Any], *, signed_zeros: bool) -> AnyTensor:
    def given(prefix: str) -> AnyTensor:
        (found,) = (each for name, each in attributes.items() if name.startswith(prefix))
        return vector(found) if isinstance(found, list) else found

    values = given("values_")
    kind = "float" if _raw(values).is_floating_point() else "int64"
    listed = vector(
        [attributes["default_string" if isinstance(values, Emulated) else f"default_{kind}"]]
    )
    matches = _matches(x, given("keys_"), signed_zeros=signed_zeros)
    return _translate(matches, values, attributes.get("default_tensor", listed))


@ml("OneHotEncoder", any_type=True)
def one_hot_encoder(
    x: AnyTensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int
) -> Tensor:
    if isinstance(x, Emulated):
        hot = _matches(x, vector(cats_strings))
    else:
        hot = _matches(x.long(), vector(cats_int64s))
    if not (zeros or hot.any(-1).all()):
        raise ValueError("an element is in no category")
    return hot.float()


@ml("ZipMap")
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[Map]:
    return [Map(classlabels_int64s or classlabels_strings, row) for row in batch(x)]


def _spread(x: Map, keys: Sequence[Any]) -> AnyTensor:
    """One row with the value of each of `keys`, or else a zero or an empty string."""
    zero = _raw(x.values).new_zeros(1)
    padded: AnyTensor = torch.cat([_raw(x.values), zero])
    if isinstance(x.values, Emulated):
        padded = Emulated(_raw(padded), TensorProto.STRING)
    places = {key: place for place, key in enumerate(x.keys)}
    return pick(padded, torch.tensor([[places.get(key, -1) for key in keys]], dtype=torch.int64))


@ml("DictVectorizer")
def dict_vectorizer(
    x: Map, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> AnyTensor:
    if not x.keys:
        raise Unsupported("an empty map does not tell the type of its values")
    return _spread(x, int64_vocabulary or string_vocabulary)


@ml("CastMap")
def cast_map(
    x: Map,
    *,
    cast_to: Literal["TO_FLOAT", "TO_INT64", "TO_STRING"],
    map_form: Literal["DENSE", "SPARSE"],
    max_map: int,
) -> AnyTensor:
    if isinstance(x.values, Emulated) and cast_to != "TO_STRING":
        parse = float if cast_to == "TO_FLOAT" else int
        x = Map(x.keys, torch.tensor([parse(text) for text in to_strings(x.values)]))
    row = _spread(x, sorted(x.keys) if map_form == "DENSE" else range(max_map))
    if isinstance(row, Emulated):
        return row
    if cast_to == "TO_STRING":
        raise Unsupported("writing floats as strings is not implemented")
    return row.float() if cast_to == "TO_FLOAT" else row.long()
