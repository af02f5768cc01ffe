"""Follows each column of a model's inputs through the nodes that select, join and rescale it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from touchstone.cases.tabular.draws import Column

DOMAIN = "ai.onnx.ml"


@dataclasses.dataclass(frozen=True)
class ColumnSource:
    """A column of some value, which is `scale * x + shift` for a column `x` of an input.

    Attributes:
        is_filled: Whether a NaN in it has been replaced.
    """

    column: Column
    scale: float = 1
    shift: float = 0
    is_filled: bool = False

    def then(self, scale: float, shift: float) -> "ColumnSource | None":
        if not (scale and np.isfinite([scale, shift]).all()):
            return None
        return dataclasses.replace(self, scale=self.scale * scale, shift=self.shift * scale + shift)

    @property
    def is_exact(self) -> bool:
        return (self.scale, self.shift) == (1, 0)

    def back(self, values: Any) -> list[float]:
        """The input values that become `values`. Infinite and huge ones are left out."""
        values = np.asarray(values, float)
        return list((values[np.abs(values) < 1e30] - self.shift) / self.scale)


# The source of each of a value's leading columns, or None for a column that has none.
Row: TypeAlias = Sequence[ColumnSource | None]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's attributes as lists and numbers. A tensor goes by the name of its list form."""

    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return [] if value.external_data else onnx.numpy_helper.to_array(value).ravel().tolist()
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [plain(item) for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {
        each.name.removesuffix("_as_tensor"): plain(onnx.helper.get_attribute_value(each))
        for each in node.attribute
    }


def through(
    node: onnx.NodeProto,
    given: Mapping[str, Any],
    rows: Mapping[str, Row],
    constants: Mapping[str, Sequence[Any]],
) -> Row | None:
    """The columns of a node's first output, if it only moves or rescales those of its inputs."""
    row = rows.get(node.input[0], ()) if node.input else ()
    operand = constants.get(node.input[1]) if len(node.input) > 1 else None
    match node.op_type:
        case "Cast" | "Flatten" | "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
            return row
        case "Where":
            return rows.get(node.input[2])
        case "Imputer":
            fills = bool(np.isnan(given.get("replaced_value_float", 0)))
            return [t and dataclasses.replace(t, is_filled=t.is_filled or fills) for t in row]
        case "Concat" | "FeatureVectorizer" if given.get("axis", 1):
            joined: list[ColumnSource | None] = []
            for name in node.input:
                if not rows.get(name):
                    break
                joined += rows[name]
            return joined
        case "ArrayFeatureExtractor" | "Gather" if operand and given.get("axis", node.domain):
            return [row[i] if -len(row) <= i < len(row) else None for i in operand]
        case "Scaler":
            return _rescaled(_rescaled(row, 1, np.negative(given["offset"])), given["scale"], 0)
        case "Add" | "Sub" if operand and row:
            return _rescaled(row, 1, operand if node.op_type == "Add" else np.negative(operand))
        case "Mul" | "Div" if operand and row:
            return _rescaled(row, operand if node.op_type == "Mul" else np.divide(1, operand), 0)
    return None


def _rescaled(row: Row, scales: Any, shifts: Any) -> Row:
    terms = zip(row, np.resize(scales, len(row)), np.resize(shifts, len(row)), strict=True)
    return [trace and trace.then(float(scale), float(shift)) for trace, scale, shift in terms]
