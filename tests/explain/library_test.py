"""`explain` as a library, on a backend with no switch for its optimiser."""

import concurrent.futures
import dataclasses
import os
import sys
import time
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases import testing
from touchstone.cases.case import Case, Format
from touchstone.explain import session
from touchstone.explain.backend_runner import BackendRunner
from touchstone.goldens import golden
from touchstone.runtimes.backend import Backend

# It gets a Neg wrong: where it can fuse that with an Exp, wherever the two meet, or anywhere.
RUNTIME = """
import time, onnx
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.runtimes import child

def run(request):
    model, fault = onnx.load(request.model), request.options["fault"]
    time.sleep(60 * (fault == "hang"))
    made = {node.output[0] for node in model.graph.node if node.op_type == "Exp"}
    if fault == "fusion":
        made -= {info.name for info in model.graph.output}
    for node in model.graph.node:
        if node.op_type == "Neg" and (node.input[0] in made or fault == "kernel"):
            node.op_type = "Abs"
    return [Evaluator(model).run(inputs) for inputs in request.input_sets]

child.serve(lambda: child.Engine(run, {"fuser": "1"}))
"""
CHAIN = "g (float[4] x) => (float[4] y) { a = Tanh(x)  b = Exp(a)  c = Neg(b)  y = Sin(c) }"
ENDLESS = """g (float[4] x) => (float[4] y) <int64 n = {1000000000000}> {
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[4] s) => (bool c, float[4] s) {}> }"""


class LibraryTest(parameterized.TestCase):
    def explain(self, fault, graph=CHAIN, time_limit=120, **changes):
        """In a thread other than the main one."""
        folder = Path(self.create_tempdir())
        path = testing.save(folder, graph)
        draft = Case("c", {Format.ONNX: path}, ({"x": np.float32([1, 2, -3, 0.5])},), ("y",))
        env = {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path)}
        command = (sys.executable, "-B", "-c", RUNTIME)
        backend = Backend("fuser", command, options={"fault": fault}, env=env)
        settings = session.ExplainSettings(time_limit, folder / "out")

        def work():
            with BackendRunner(dataclasses.replace(backend, **changes), 60) as runner:
                return session.explain(lambda: golden.onnx_golden(draft), runner, settings)

        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()

    @parameterized.parameters(
        ("fusion", "optimizer", 2, "pass when the values between them are made outputs"),
        ("meeting", "unknown", 2, "fail only together"),
        ("kernel", "kernel", 1, "fails on its own"),
    )
    def test_blame_goes_only_where_it_is_shown(self, fault, culprit, nodes, evidence):
        found = self.explain(fault)
        self.assertEqual((found.culprit, found.repro.nodes), (culprit, nodes))
        self.assertIn(evidence, "\n".join(found.evidence))

    @parameterized.named_parameters(
        ("a_run", 2, {}),
        ("a_start", 0.5, {"command": (sys.executable, "-c", "import time; time.sleep(60)")}),
        ("the_oracle", 0.1, {"graph": ENDLESS}),
    )
    def test_the_time_limit_ends(self, time_limit, changes):
        started = time.monotonic()
        found = self.explain("hang", time_limit=time_limit, **changes)
        self.assertLess(time.monotonic() - started, 20)
        self.assertEqual((found.out_of_time, found.result), (True, None))


if __name__ == "__main__":
    absltest.main()
