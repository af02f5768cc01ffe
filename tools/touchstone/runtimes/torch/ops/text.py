"""Operators on strings and tokens."""

import collections
import itertools
from typing import Literal

import torch
from torch import Tensor

from touchstone.runtimes.torch.ops.shapes import expand, shape_of
from touchstone.runtimes.torch.registry import operator
from touchstone.runtimes.torch.tensors import AnyTensor, Emulated, from_strings, ints, to_strings


@operator("StringConcat", 20, 20, any_type=True)
def string_concat(x: Emulated, y: Emulated) -> Emulated:
    left = expand(x.carrier, shape_of(y))
    right = y.carrier.expand_as(left)
    heads, tails = (to_strings(Emulated(side, x.elem_type)) for side in (left, right))
    return from_strings((head + tail for head, tail in zip(heads, tails, strict=True)), left.shape)


@operator("StringSplit", 20, 20, any_type=True)
def string_split(
    x: Emulated, *, delimiter: str = "", maxsplit: int = -1
) -> tuple[Emulated, Tensor]:
    if delimiter:
        rows = [text.split(delimiter, maxsplit) for text in to_strings(x)]
    else:
        rows = [text.strip().split(None, maxsplit) for text in to_strings(x)]
    counts = [len(row) for row in rows]
    width = max(counts, default=0)
    padded = (part for row in rows for part in row + [""] * (width - len(row)))
    return (
        from_strings(padded, [*x.shape, width]),
        torch.tensor(counts, dtype=torch.int64).reshape(x.shape),
    )


@operator("StringNormalizer", 10, 10, any_type=True)
def string_normalizer(
    x: Emulated,
    *,
    case_change_action: Literal["LOWER", "UPPER", "NONE"],
    is_case_sensitive: int,
    locale: Literal["en_US", "en_US.UTF-8"] = "en_US",
    stopwords: list[str] | None = None,
) -> Emulated:
    del locale
    fold = str if is_case_sensitive else str.lower
    dropped = {fold(word) for word in stopwords or []}
    change = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str.__str__}[case_change_action]
    kept = [change(word) for word in to_strings(x) if fold(word) not in dropped] or [""]
    return from_strings(kept, [*x.shape[:-1], len(kept)])


@operator("TfIdfVectorizer", 9, 9, any_type=True)
def tf_idf_vectorizer(
    x: AnyTensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Tensor:
    pool = pool_int64s or ints(from_strings(pool_strings or [], [-1]).carrier)
    known = [
        tuple(pool[i : i + length])
        for length, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1)
        for i in range(start, end, length)
    ]
    tokens = x.carrier if isinstance(x, Emulated) else x
    rows = tokens.tolist() if tokens.ndim == 2 else [tokens.tolist()]
    counts = torch.zeros(len(rows), len(known))
    for i, row in enumerate(rows):
        found = collections.Counter(
            tuple(row[start : start + length * step : step])
            for length in range(min_gram_length, max_gram_length + 1)
            for step in range(1, max_skip_count + 2 if length > 1 else 2)
            for start in range(len(row) - (length - 1) * step)
        )
        counts[i] = torch.tensor([found[gram] for gram in known])
    if mode == "IDF":
        counts = counts.clamp(max=1)
    if mode != "TF" and weights:
        counts = counts * torch.tensor(weights)
    y = torch.zeros(len(rows), max(ngram_indexes) + 1)
    y = y.index_add(1, torch.tensor(ngram_indexes), counts)
    return y if tokens.ndim == 2 else y[0]
