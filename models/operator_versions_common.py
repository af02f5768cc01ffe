"""What the operator_versions suites share.

They cover what ONNX's own cases lack: older opsets, rarer attributes and types, and edge values.
A case belongs here only if the spec defines its result.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from touchstone.authoring import Normal, Suite, Uniform, single_node
from touchstone.numerics.values import Tensor

INF, NAN = np.inf, np.nan


@dataclasses.dataclass(frozen=True)
class Stored:
    """An input that the model holds as an initializer."""

    value: Tensor


@dataclasses.dataclass(frozen=True)
class Nodes:
    """Declares cases of one node on a suite."""

    suite: Suite

    def add(
        self,
        op_type: str,
        label: str,
        opsets: int | Sequence[int],
        *inputs: Any,
        outputs: int = 1,
        known: Any = None,
        weak: str = "",
        **attributes: Any,
    ) -> None:
        """Declares `<op_type>_<label>_opset<N>` for each opset.

        Args:
            inputs: Draws, arrays, `Stored` values or None. A list is stored as int64.
            known: The right value of the first output.
        """
        given = {
            f"x{i}": stored(x, np.int64) if isinstance(x, list) else x for i, x in enumerate(inputs)
        }
        values = {name: x.value if isinstance(x, Stored) else x for name, x in given.items()}
        graph = single_node(
            op_type,
            values,
            [f"y{index}" for index in range(outputs)],
            constants=[name for name, x in given.items() if isinstance(x, Stored)],
            **attributes,
        )
        options: dict[str, Any] = {} if known is None else {"known": {"y0": known}}
        for opset in [opsets] if isinstance(opsets, int) else opsets:
            name = f"{op_type}_{label}_opset{opset}"
            self.suite.onnx(name, graph, opset=opset, inputs=values, weak=weak, **options)


def stored(value: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> Stored:
    return Stored(np.array(value, dtype))


def floats(*values: Any) -> Tensor:
    return np.array(values, np.float32)


def empty(*shape: int, dtype: npt.DTypeLike = np.float32) -> Tensor:
    return np.empty(shape, dtype)


def extremes(dtype: Any) -> Tensor:
    """An integer type's limits, their neighbours, and the values around zero."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array(sorted({low, low + 1, max(low, -1), 0, 1, high - 1, high}), dtype)


def normal(*shape: int, dtype: npt.DTypeLike = np.float32) -> Normal:
    return Normal(shape=shape, dtype=dtype)


def uniform(low: float, high: float, *shape: int, dtype: npt.DTypeLike = np.float32) -> Uniform:
    return Uniform(low, high, shape=shape, dtype=dtype)


def any_integers(dtype: Any, *shape: int) -> Uniform:
    return uniform(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)
