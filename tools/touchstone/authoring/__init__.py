"""What model sources import. docs/adding-a-model.md shows how."""

from touchstone.authoring.onnx_case import single_node
from touchstone.authoring.source import data_path
from touchstone.authoring.suite import (
    Suite,
    exports_fewer_sizes,
    exports_wrong_values,
    fails_to_export,
    wrong_expected_values,
)
from touchstone.cases.case import Dropout, Tolerance
from touchstone.cases.draws import Draw, Mask, Normal, Uniform

__all__ = [
    "Draw",
    "Dropout",
    "Mask",
    "Normal",
    "Suite",
    "Tolerance",
    "Uniform",
    "data_path",
    "exports_fewer_sizes",
    "exports_wrong_values",
    "fails_to_export",
    "single_node",
    "wrong_expected_values",
]
