"""Runs `touchstone explain` in a scratch folder."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

from absl.testing import parameterized

from touchstone.cases.io import folder, model_files
from touchstone.cli import main
from touchstone.explain import testing

GOLDENS = Path("goldens").absolute()


class ExplainTestCase(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.enter_context(tempfile.TemporaryDirectory())))

    def touchstone(self, *words):
        """The exit status, standard output and standard error."""
        with contextlib.ExitStack() as stack:
            streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
            for descriptor, stream in enumerate(streams, 1):
                stack.callback(os.dup2, os.dup(descriptor), descriptor)
                os.dup2(stream.fileno(), descriptor)
            with open(2, "w", closefd=False) as errors, contextlib.redirect_stderr(errors):
                status = main.main(list(map(str, words)))
            for stream in streams:
                stream.seek(0)
            return status, *(stream.read() for stream in streams)

    def explain(self, *words, status=1):
        """The JSON, with the evidence as one text. The repro goes to `out`."""
        actual, out, err = self.touchstone("explain", *words, "--out=out", "--json")
        self.assertEqual(actual, status, out + err)
        answer = json.loads(out)
        return answer | {"evidence": "\n".join(answer["evidence"])}

    def assert_has(self, answer, **fields):
        self.assertEqual({key: answer[key] for key in fields}, fields, str(answer))

    def verdict(self, *words):
        return json.loads(self.touchstone("check", *words, "--json")[1])["results"][0]["verdict"]

    def planted(self, fault, at):
        return f"--backend={testing.backend_file(Path(), fault, at)}"

    def repro_operators(self, path="out"):
        return [node.op_type for node in model_files.load(Path(path, "model.onnx")).graph.node]

    def repro_inputs(self):
        return folder.read(Path("out")).input_sets[0]
