"""Touchstone's rules and macros. docs/rules.md is their reference."""

load(
    "//tools/rules:backend.bzl",
    _backend = "backend",
    _onnx_backend = "onnx_backend",
    _onnxruntime_backend = "onnxruntime_backend",
    _python_backend = "python_backend",
)
load("//tools/rules:backend_test.bzl", _backend_test = "backend_test")
load("//tools/rules:conversion_test.bzl", _conversion_test = "conversion_test")
load("//tools/rules:golden_lock.bzl", _golden_lock_test = "golden_lock_test")
load("//tools/rules:goldens.bzl", _goldens = "goldens")
load("//tools/rules:hunt_test.bzl", _hunt_test = "hunt_test")
load("//tools/rules:kernel_test.bzl", _kernel_test = "kernel_test")
load(
    "//tools/rules:models.bzl",
    _onnx_file = "onnx_file",
    _onnx_models = "onnx_models",
    _torch_models = "torch_models",
)
load("//tools/rules:popart_backend.bzl", _popart_backend = "popart_backend")
load(
    "//tools/rules:popart_goldens.bzl",
    _conversion_goldens = "conversion_goldens",
    _popart_goldens = "popart_goldens",
    _suite_conversion_goldens = "suite_conversion_goldens",
    _suite_popart_goldens = "suite_popart_goldens",
)
load(
    "//tools/rules:popart_tests.bzl",
    _popart_debug_info_test = "popart_debug_info_test",
    _popart_suite_tests = "popart_suite_tests",
)
load("//tools/rules:python.bzl", _python_binary = "python_binary", _python_library = "python_library")
load("//tools/rules:report.bzl", _report = "report")
load(
    "//tools/rules:suites.bzl",
    _onnx_file_suite = "onnx_file_suite",
    _onnx_suite = "onnx_suite",
    _suite_goldens = "suite_goldens",
    _suite_models = "suite_models",
    _suite_tests = "suite_tests",
    _torch_suite = "torch_suite",
)
load("//tools/rules:test_vectors.bzl", _test_vectors = "test_vectors")

onnx_suite = _onnx_suite
torch_suite = _torch_suite
onnx_file_suite = _onnx_file_suite
suite_models = _suite_models
suite_goldens = _suite_goldens
suite_tests = _suite_tests

onnx_models = _onnx_models
torch_models = _torch_models
onnx_file = _onnx_file
goldens = _goldens
golden_lock_test = _golden_lock_test
test_vectors = _test_vectors

backend = _backend
onnxruntime_backend = _onnxruntime_backend
onnx_backend = _onnx_backend
python_backend = _python_backend
backend_test = _backend_test
conversion_test = _conversion_test
hunt_test = _hunt_test
kernel_test = _kernel_test
report = _report

popart_backend = _popart_backend
popart_goldens = _popart_goldens
conversion_goldens = _conversion_goldens
suite_popart_goldens = _suite_popart_goldens
suite_conversion_goldens = _suite_conversion_goldens
popart_suite_tests = _popart_suite_tests
popart_debug_info_test = _popart_debug_info_test

python_library = _python_library
python_binary = _python_binary
