"""Operators on text. Beyond ASCII, case and character classes depend on the locale and library."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from touchstone.numerics.operation import Rounding
from touchstone.numerics.refusals import require
from touchstone.numerics.values import Tensor
from touchstone.oracle.graph.operators import reference
from touchstone.oracle.graph.operators.checks import choose
from touchstone.oracle.graph.operators.family import Family

OPERATORS = Family()
OPERATORS.add("StringConcat", Rounding.PASSIVE, lambda x, y: np.add(x, y))

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@OPERATORS.define("StringNormalizer", Rounding.PASSIVE)
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    stopwords: Sequence[str] = (),
    locale: str = "en_US",
) -> Tensor:
    require(x.shape in ((x.size,), (1, x.size)), "the input must have shape [C] or [1, C]")
    require(
        locale.startswith("en") and all(word.isascii() for word in (*x.flat, *stopwords)),
        "the case of text depends on the locale, unless it is English and ASCII",
    )
    fold = _CASES["NONE" if is_case_sensitive else "LOWER"]
    change = choose("case_change_action", case_change_action, _CASES)
    dropped = set(map(fold, stopwords))
    words = [change(word) for word in x.flat if fold(word) not in dropped] or [""]
    return np.array(words, object).reshape(*x.shape[:-1], len(words))


@OPERATORS.define("RegexFullMatch", Rounding.PASSIVE)
def regex_full_match(x: Tensor, *, pattern: str) -> Tensor:
    require(
        not any(syntax in pattern for syntax in ("[:", "{,"))
        and all(text.isascii() and text.isprintable() for text in (*x.flat, pattern)),
        "Python's regular expressions stand in for RE2 only on printable ASCII and common syntax",
    )
    matches = [re.fullmatch(pattern, text) is not None for text in x.flat]
    return np.array(matches, bool).reshape(x.shape)


@OPERATORS.define("TfIdfVectorizer", Rounding.GENERAL)
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    ngram_indexes: list[int],
    weights: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    require(
        not weights or ngram_indexes == list(range(len(weights))),
        "the spec orders weights by the pool, and the reference by the output",
    )
    counts = reference.run(
        "TfIdfVectorizer", 9, x, mode="TF", ngram_indexes=ngram_indexes, **attributes
    ).astype(np.float64)
    scale = np.array(weights or 1.0)
    return choose(
        "mode", mode, {"TF": counts, "IDF": (counts > 0) * scale, "TFIDF": counts * scale}
    )
