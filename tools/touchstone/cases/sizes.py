"""Dimensions whose names are formulas, such as `past_sequence_length + 1` or `2*s0`."""

import ast
import contextlib
import operator
from collections.abc import Callable, Collection, Mapping

_LONGEST_FORMULA = 200
_ARITHMETIC: Mapping[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def is_formula(name: str, dimensions: Collection[str]) -> bool:
    """Whether a dimension's name is a formula of other `dimensions`, such as `2*s0`."""
    return evaluate(name, dimensions, lambda other: 2) is not None


def evaluate(name: str, dimensions: Collection[str], size_of: Callable[[str], int]) -> int | None:
    """The size, if `name` is arithmetic on whole numbers and other `dimensions`."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(other) if other in dimensions:
                return size_of(other)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](value(left), value(right))
        raise ValueError(name)

    with contextlib.suppress(SyntaxError, ValueError, ZeroDivisionError):
        if len(name) <= _LONGEST_FORMULA and any(sign in name for sign in "+-*/"):
            return value(ast.parse(name.strip(), mode="eval").body)
    return None
