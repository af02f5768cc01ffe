"""Backend files, descriptions, and running on another Python."""

import dataclasses
import json
import os
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
from absl.testing import absltest, parameterized

from touchstone.cases.case import Format
from touchstone.cases.errors import InputError
from touchstone.cases.verdict import Verdict
from touchstone.runtimes import backend
from touchstone.runtimes.description import Description
from touchstone.runtimes.process import Process, RunFailed

OFF = {"off": {"fast": False}}
# Its versions say which of our libraries it can see.
SNOOP = """
from importlib.util import find_spec
from touchstone.runtimes import child

seen = {name: "seen" for name in ("absl", "ml_dtypes", "numpy", "onnx") if find_spec(name)}
child.serve(lambda: child.Engine(None, seen))
"""


class BackendTestCase(parameterized.TestCase):
    def file(self, **fields):
        text = json.dumps({"version": 1, "name": "mine", "command": ["./mine"], **fields})
        return self.create_tempfile(content=text).full_path


class DescriptionTest(BackendTestCase):
    @parameterized.parameters(
        ("onnx", ["torch", "onnxruntime"], "onnxruntime"),
        ("onnx", ["popart"], "popart"),
        ("onnx", ["torch"], "torch"),
        ("pt2", ["torch"], "torch_export"),
        ("pt2", ["torch", "my_compiler"], None),
        ("onnx", [], None),
    )
    def test_the_greeting_shows_the_engine_of_a_plain_file(self, kind, libraries, engine):
        plain = backend.resolve(self.file(format=kind))
        expected = backend.ENGINES.get(engine, Description(format=Format(kind)))
        self.assertEqual(plain.describe(dict.fromkeys(libraries, "1")), expected)

    def test_only_a_runtime_that_says_so_is_sent_the_options_of_a_further_engine(self):
        plain = backend.resolve(self.file())
        self.assertEqual(plain.describe({"tract": "1"}), Description())
        self.assertEqual(plain.describe({"tract": "1"}, "tract"), backend.ENGINES["tract"])

    @parameterized.parameters(
        ({}, {}, None),
        ({"precision": "tf32"}, {}, "tf32"),
        ({}, {"precision": "bfloat16"}, "bfloat16"),
        ({}, {"precision": "default"}, None),
        ({"precision": "bfloat16"}, {"precision": "float32"}, None),
    )
    def test_a_precision_is_declared_by_the_file_or_by_an_option(self, keys, options, declared):
        described = backend.resolve(self.file(**keys)).describe({}, "openvino")
        self.assertEqual(described.precision_under(options), declared)

    @parameterized.parameters(
        ({}, ["CPUExecutionProvider"], {}, None),
        ({}, "CUDAExecutionProvider", {}, "tf32"),
        ({}, ["CUDAExecutionProvider"], {"use_tf32": "0"}, None),
        ({}, ["CUDAExecutionProvider"], {"use_tf32": False}, None),
        ({"precision": "float32"}, ["CUDAExecutionProvider"], {}, None),
    )
    def test_onnxruntime_on_cuda_declares_tf32(self, keys, providers, cuda, declared):
        described = backend.resolve(self.file(**keys)).describe({"onnxruntime": "1"})
        options = {"providers": providers, "provider_options": {"CUDAExecutionProvider": cuda}}
        self.assertEqual(described.precision_under(options), declared)

    def test_a_files_keys_are_laid_over_the_engines(self):
        found = backend.resolve(self.file(optimizer=None, rewrites=["a.b:c"]))
        expected = dataclasses.replace(
            backend.ENGINES["onnxruntime"], optimizer=None, rewrites=("a.b:c",)
        )
        self.assertEqual(found.describe({"onnxruntime": "1"}), expected)

    def test_a_process_waits_for_the_greeting_to_tell(self):
        hello = """echo '{"protocol": 1, "versions": {"popart": "3"}}'; read request"""
        with Process(backend.Backend("old", ("/bin/sh", "-c", hello))) as process:
            self.assertEqual(process.description, backend.ENGINES["popart"])

    @parameterized.parameters(
        ({"optimiser": OFF}, "unknown key 'optimiser'.*'optimizer'"),
        ({"precision": "bf16"}, "precision is one of float32, tf32, float16, bfloat16"),
        ({"fallbacks": ["constants"]}, "a rewrite is written like"),
        ({"compile_seconds": -1}, "zero or more"),
        ({"optimizer": True}, "optimizer must be like"),
        ({"optimizer": {}}, "optimizer.off must give"),
        ({"optimizer": {"off": "O0"}}, "optimizer.off must be an object"),
        ({"optimizer": OFF | {"of": {}}}, "unknown key 'optimizer.of'"),
        ({"optimizer": OFF | {"levels": [1]}}, "go together"),
        ({"optimizer": OFF | {"passes": ["fuse"]}}, "goes together"),
        ({"optimizer": OFF | {"passes": [1]}}, "passes must be a list of strings"),
        ({"rewrites": "a:b"}, "rewrites must be a list"),
        ({"rewrites": ["a.b"]}, "package.module:name"),
        ({"script": ["def"]}, "script is not Python"),
        ({"shares_oracle_kernels": 1}, "true or false"),
    )
    def test_a_bad_key_is_named(self, fields, message):
        path = self.file(**fields)
        with self.assertRaisesRegex(InputError, f"^{path}: .*{message}"):
            backend.resolve(path)

    def test_options_are_laid_over_a_files(self):
        found = backend.resolve(self.file(options={"a": 1, "b": 1}), {"b": 2})
        self.assertEqual(found.options, {"a": 1, "b": 2})
        with self.assertRaisesRegex(InputError, "options: .*not JSON"):
            backend.resolve("torch", {"a": object()})


class OtherPythonTest(BackendTestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch.dict(os.environ, backend.own_libraries()))  # A bait.

    def environment(self, *modules):
        """The Python of a new virtual environment, which has links to `modules` alone."""
        root = self.create_tempdir().full_path
        python = Path(sys.executable).resolve()  # In a sandbox, no library lies beside its link.
        subprocess.run([python, "-B", "-m", "venv", "--without-pip", root], check=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
        for module in modules:
            package = Path(find_spec(module).origin).parent
            for part in (package, *package.parent.glob(f"{package.name}.libs")):
                (self.site / part.name).symlink_to(part)
        return Path(root, "bin/python")

    def versions(self, name, python):
        with Process(backend.resolve(name, python=python)) as process:
            process.wait_until_ready()
            return process.versions

    @parameterized.parameters(("float", np.float32), ("bfloat16", ml_dtypes.bfloat16))
    def test_the_engine_and_numpy_are_enough(self, name, dtype):
        path = Path(self.create_tempdir(), "model.onnx")
        graph = f"g ({name}[2] x) => ({name}[2] y) {{ y = Identity(x) }}"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), path)
        found = backend.resolve("onnxruntime", python=self.environment("numpy", "onnxruntime"))
        with Process(found) as process:
            (outputs,) = process.run(path, [{"x": np.array([1, -2], dtype)}], ["y"])
        self.assertEqual((outputs["y"].dtype, outputs["y"].tolist()), (dtype, [1, -2]))

    def test_it_is_that_environments_engine(self):
        python = self.environment("numpy", "onnxruntime")
        (self.site / "sitecustomize.py").write_text("import onnxruntime as o; o.__version__ = '9'")
        with mock.patch.dict(os.environ, ORT_DISABLE_TELEMETRY="1"):
            self.assertEqual(self.versions("onnxruntime", python), {"onnxruntime": "9"})

    @parameterized.parameters(
        (["numpy"], "No module named 'onnxruntime'; for .*python, pip install onnxruntime"),
        ([], "needs numpy"),
    )
    def test_what_it_lacks_is_not_taken_from_ours(self, modules, message):
        with self.assertRaisesRegex(RunFailed, message) as caught:
            self.versions("onnxruntime", self.environment(*modules))
        self.assertEqual(caught.exception.verdict, Verdict.UNAVAILABLE)

    def test_a_files_python_is_replaced_and_lent_only_our_package(self):
        path = self.file(command=["python3", "-B", "-c", SNOOP])
        self.assertEqual(self.versions(path, self.environment("numpy")), {"numpy": "seen"})

    def test_a_file_that_starts_no_python_cannot_take_one(self):
        with self.assertRaisesRegex(InputError, "it starts .*mine, not Python"):
            backend.resolve(self.file(), python=sys.executable)

    @parameterized.parameters(("/no/python", "no such executable"), ("/", "folder"), ("", "no "))
    def test_a_bad_path_is_named(self, python, message):
        with self.assertRaisesRegex(InputError, message):
            backend.resolve("onnxruntime", python=python)


if __name__ == "__main__":
    absltest.main()
