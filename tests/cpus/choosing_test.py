"""What `cpu` accepts, and what it says when it cannot emulate. A test double stands for qemu."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import absltest, parameterized

from touchstone import api
from touchstone.cases import testing
from touchstone.runtimes import backend, cpus

RULES = Path("tools/rules/backend.bzl").absolute()
NEGATE = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
# It runs the program as it is.
QEMU_DOUBLE = """#!/bin/sh
[ "$1" = --version ] && echo "qemu-x86_64 version {version}" && exit
exec "$@"
"""
RUNTIME = """
import os, subprocess, time
from touchstone.runtimes import child

def run(request):
    exec(request.options.get("code", ""))
    return [{"y": -inputs["x"]} for inputs in request.input_sets]

child.serve(lambda: child.Engine(run, {}))
"""


class ChoosingTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(contextlib.chdir(self.create_tempdir()))
        self.addCleanup(api.close)
        testing.save(Path(), NEGATE, "m.onnx")
        self.write_backend()
        self.install_qemu_double("7.2.0")
        path = f"{Path.cwd()}:{os.defpath}"
        self.enter_context(mock.patch.dict(os.environ, PATH=path, TOUCHSTONE_CACHE="cache"))

    def write_backend(self, **fields):
        own = {"command": [sys.executable, "-B", "-c", RUNTIME], "env": backend.own_libraries()}
        Path("own.json").write_text(json.dumps({"version": 1, "name": "own", **own, **fields}))

    def install_qemu_double(self, version):
        Path("qemu-x86_64").write_text(QEMU_DOUBLE.format(version=version))
        Path("qemu-x86_64").chmod(0o755)

    def check(self, cpu="haswell", code="", **keywords):
        (result,) = api.check(
            "m.onnx", backends="own.json", cpu=cpu, options={"code": code}, **keywords
        )
        return result

    def assert_unavailable(self, result, pattern):
        self.assertEqual(result.verdict, "unavailable")
        self.assertRegex(result.message, pattern)

    def test_each_cpu_gives_a_result_that_names_it(self):
        results = api.check("m.onnx", backends="own.json", cpu=["native", "Haswell", "haswell"])
        self.assertEqual(
            [(r.backend, r.cpu, r.verdict) for r in results],
            [("own", "", "pass"), ("own@haswell", "haswell", "pass")],
        )

    def test_bazel_knows_the_same_cpus(self):
        machines = dict.fromkeys(cpus.X86, "x86_64") | dict.fromkeys(cpus.ARM, "aarch64")
        self.assertEqual(dict(re.findall(r'"(.+)": "(\w+64)",', RULES.read_text())), machines)

    @parameterized.parameters(
        ({"cpu": "pentium"}, "no CPU 'pentium': give one of nehalem"),
        ({"cpu": 3}, "no CPU '3'"),
        ({"cpu": ["haswell", "nehalem"], "gaps": "gaps.toml"}, "one backend, on one CPU"),
        ({"cpu": "haswell", "actual": {"y": np.zeros(2)}}, "with no backend"),
    )
    def test_bad_keywords(self, keywords, complaint):
        with self.assertRaisesRegex(api.InputError, complaint):
            api.check("m.onnx", **keywords)

    def test_only_check_takes_several(self):
        with self.assertRaisesRegex(api.InputError, "give one CPU"):
            api.explain("m.onnx", cpu=["haswell", "nehalem"])

    @parameterized.parameters(
        ({"command": ["/bin/sh", "run.sh"]}, "starts /bin/sh, not Python"),
        ({"emulates": "cortex-a53"}, "already runs on an emulated cortex-a53"),
        ({"emulates": 1}, "the name of a CPU"),
        ({"packages": ["--pre"]}, "packages holds names"),
    )
    def test_bad_backends(self, fields, complaint):
        self.write_backend(**fields)
        with self.assertRaisesRegex(api.InputError, complaint):
            self.check()

    def test_without_qemu_it_says_what_to_install(self):
        os.environ["PATH"] = "/nowhere"
        self.assert_unavailable(self.check(), "no qemu-x86_64.*apt install qemu-user-static")

    def test_a_qemu_that_would_leave_out_avx_is_not_used(self):
        self.install_qemu_double("6.2.0")
        self.assert_unavailable(self.check(), "too old to emulate AVX")

    def test_only_linux_on_x86_can_emulate(self):
        with mock.patch("platform.machine", return_value="arm64"):
            self.assert_unavailable(self.check(), "only on Linux on x86-64")

    def test_arm_needs_to_know_the_packages_and_their_versions(self):
        self.assert_unavailable(self.check("cortex-a53"), 'no "packages"')
        self.write_backend(packages=["not_installed"])
        self.assert_unavailable(self.check("cortex-a53"), "not_installed is not installed")

    def test_a_program_that_would_run_on_the_host_gives_no_pass(self):
        code = "subprocess.run(['/bin/true'])"
        self.assertEqual(self.check("native", code).verdict, "pass")
        self.assert_unavailable(self.check(code=code), "starts true")
        caught = f"try: {code}\nexcept Exception: pass"
        self.assert_unavailable(self.check(code=caught), "starts true")

    def test_nor_does_a_runtime_that_goes_on_to_another_python(self):
        (result,) = api.check("m.onnx", backends="popart", cpu="haswell")
        self.assert_unavailable(result, "another Python")

    def test_the_hosts_choice_of_kernels_is_not_passed_on(self):
        os.environ["OPENBLAS_CORETYPE"] = "Haswell"
        code = "assert 'OPENBLAS_CORETYPE' not in os.environ"
        self.assertEqual(self.check("nehalem", code).verdict, "pass")

    def test_time_limits_allow_for_emulation(self):
        result = self.check(code="time.sleep(60)", timeout=0.1)
        self.assertEqual(result.message, "no answer in 1 s")

    def test_a_failure_says_how_to_explain_it_on_its_cpu(self):
        with self.assertRaisesRegex(AssertionError, r"explain\(.*cpu='haswell'.*'own.json'"):
            api.assert_correct(
                "m.onnx", backends="own.json", cpu=["haswell", "nehalem"], options={"code": "1/0"}
            )

    def test_known_gaps_are_kept_apart_by_cpu(self):
        def update(cpu, code):
            self.check(cpu, code, gaps="gaps.toml", update_gaps=True)
            text = Path("gaps.toml").read_text()
            Path("gaps.toml").write_text(text.replace('reason = ""', 'reason = "It divides."'))

        def expected(code):
            each = ("native", "haswell", "nehalem")
            return [cpu for cpu in each if self.check(cpu, code, gaps="gaps.toml").expected]

        update("native", "1/0")
        update("haswell", "")
        self.assertEqual((expected("1/0"), expected("")), (["native", "nehalem"], ["haswell"]))
        text = Path("gaps.toml").read_text()
        Path("gaps.toml").write_text(text.replace('["haswell"]', '["haswell", "nehalem"]'))
        update("haswell", "1/0")
        self.assertEqual((expected("1/0"), expected("")), (["native", "haswell"], ["nehalem"]))
        update("native", "")
        self.assertEqual(expected(""), ["native", "haswell", "nehalem"])


if __name__ == "__main__":
    absltest.main()
