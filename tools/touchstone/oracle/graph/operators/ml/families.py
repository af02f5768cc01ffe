"""The operators of `ai.onnx.ml`, which classical models are made of."""

from touchstone.oracle.graph.operators.family import Family
from touchstone.oracle.graph.operators.ml import encoders, features, linear, maps, svm, trees

FAMILIES: tuple[Family, ...] = (
    encoders.OPERATORS,
    features.OPERATORS,
    linear.OPERATORS,
    maps.OPERATORS,
    svm.OPERATORS,
    trees.OPERATORS,
)
