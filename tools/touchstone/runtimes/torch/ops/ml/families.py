"""The operators of `ai.onnx.ml`, which classical models are made of."""
