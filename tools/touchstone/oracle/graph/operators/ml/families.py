"""The operators of `ai.onnx.ml`, which classical models are made of."""

from touchstone.oracle.graph.operators.family import Family

FAMILIES: tuple[Family, ...] = ()
