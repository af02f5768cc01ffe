"""Writes an `.onnx` file with external data. It stands in for a model that you already have."""

import sys

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    ranker (float[batch, 64] features) => (float[batch, 8] scores) {
        linear = MatMul(features, weights)
        scores = Relu(linear)
    }
""")
weights = np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
onnx.save(model, sys.argv[1], save_as_external_data=True, location="ranker.weights")
