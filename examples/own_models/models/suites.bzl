"""An entry here gives a suite its models, its goldens and a test on each backend."""

load("@touchstone//tools:defs.bzl", "onnx_file_suite", "torch_suite")

SUITES = [
    torch_suite("vision", deps = ["//tools:layers"], environment = "@model_libraries//:environment"),
    onnx_file_suite("ranker", "ranker.onnx", data = ["ranker.weights"], shapes = {"batch": "4"}),
]
