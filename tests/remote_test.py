"""Two checkouts and a real server: the same bytes, shared results and remote execution."""

import collections
import json
import subprocess
from pathlib import Path

from absl.testing import absltest

from tests import workspace
from tests.workspace import Workspace

ONNX = "//backends/onnxruntime:first_onnx_onnxruntime"
TORCH = "//backends/torch:first_torch_torch_export"
HUNT = "//backends/onnxruntime:spread"
ASKS_A_WORKER = "TouchstoneCpuKind"
DOWN = {"TOUCHSTONE_REMOTE_CACHE": "grpc://127.0.0.1:1"}


def actions(checkout, *arguments, **env):
    """Runs tests afresh or again. Gives, by where actions ran, each one's kind and target."""
    log = workspace.scratch_folder() / "actions.json"
    checkout.printed = checkout.bazel(
        "test", f"--execution_log_json_file={log}", "--noexecution_log_sort", *arguments, env=env
    )
    by_runner = collections.defaultdict(set)
    for spawn in json.loads("[" + log.read_text().replace("\n}{", "\n},{") + "]"):
        runner = spawn["runner"] if spawn["runner"].startswith("remote") else "local"
        by_runner[runner].add((spawn["mnemonic"], spawn["targetLabel"]))
    return by_runner


def built_files(checkout):
    outputs = checkout.root / "bazel-bin"
    paths = (
        path for part in ("models", "goldens") for path in outputs.glob(f"{part}/first_*/**/*")
    )
    return {path.relative_to(outputs): path.read_bytes() for path in paths if path.is_file()}


class RemoteTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.store = workspace.scratch_folder()
        server = subprocess.Popen(
            [Path("tools/remote/server").absolute(), cls.store], stdout=subprocess.PIPE, text=True
        )
        cls.enterClassContext(server)
        cls.addClassCleanup(server.terminate)
        cls.address = server.stdout.readline().strip()

        first = Workspace(workspace.checkout())
        cls.ran = actions(first, "--config=ci", ONNX, TORCH, **cls.cache(upload="true"))["local"]
        cls.files = built_files(first)
        first.close()

        # Another user, at another path. Only what is installed is shared.
        home = workspace.scratch_folder()
        (home / "numpy.py").write_text("raise SystemExit('PYTHONPATH reached an action')")
        cls.second = Workspace(workspace.checkout(home / "another" / "place"))
        cls.second.env |= {"HOME": str(home), "PYTHONPATH": str(home), "TZ": "Asia/Tokyo"}
        cls.second.env |= {"LC_ALL": "C", "TOUCHSTONE_CACHE": str(workspace.installed())}
        cls.addClassCleanup(cls.second.close)

    @classmethod
    def cache(cls, upload=""):
        return {"TOUCHSTONE_REMOTE_CACHE": cls.address, "TOUCHSTONE_REMOTE_UPLOAD": upload}

    def setUp(self):
        super().setUp()
        workspace.checkout(self.second.root)
        self.second.bazel("clean")

    def rerun(self, *targets):
        return actions(self.second, "--config=ci", *targets, **self.cache())["local"]

    def test_a_second_checkout_executes_nothing(self):
        self.assertLen(self.ran, 6)
        ran = actions(self.second, "--config=ci", ONNX, TORCH, **self.cache())
        self.assertEqual(ran, {"remote cache hit": self.ran})
        self.assertNotIn("WARNING: option", self.second.printed)
        self.assertEmpty(built_files(self.second))
        results = self.second.root.glob("bazel-testlogs/backends/*/*/test.outputs/results.json")
        self.assertLen(list(results), 2)

    def test_a_second_checkout_without_workers_builds_the_same_bytes(self):
        goldens = ("//goldens:first_onnx", "//goldens:first_torch")
        printed = self.second.bazel("build", "--spawn_strategy=sandboxed,local", *goldens)
        self.assertNotRegex(printed, r"\d worker")
        self.assertGreater(len(self.files), 50)
        self.assertEqual(built_files(self.second), self.files)

    def test_a_change_reruns_only_what_it_touches_and_is_not_uploaded(self):
        only_its_test = {("TestRunner", ONNX)}
        self.second.edit("tools/touchstone/runtimes/onnxruntime/main.py", "child.", "child .")
        self.assertEqual(self.rerun(ONNX, TORCH), only_its_test)
        self.second.bazel("clean")
        self.assertEqual(self.rerun(ONNX, TORCH), only_its_test)

        locks = self.second.root / "third_party/locks"
        (locks / "onnxruntime.lock").write_text((locks / "onnxruntime_1_27.lock").read_text())
        self.assertEqual(self.rerun(ONNX, TORCH), only_its_test)

        options = 'name = "onnxruntime", options = {"optimization_level": "basic"},'
        self.second.edit("backends/onnxruntime/BUILD.bazel", 'name = "onnxruntime",', options)
        self.assertEqual(self.rerun(ONNX, TORCH), only_its_test)

        self.second.edit("tools/touchstone/oracle/answer.py", "import onnx", "import  onnx")
        self.assertIn(("TouchstoneGoldens", "//goldens:first_onnx"), self.rerun(ONNX))

    def test_a_cache_that_is_down_costs_only_time(self):
        ran = actions(self.second, "--config=ci", ONNX, **DOWN)
        self.assertLen(ran["local"], 3)
        self.assertIn("WARNING", self.second.printed)

    def test_a_cache_that_goes_down_with_our_goldens_costs_only_time(self):
        self.assertEmpty(self.rerun(ONNX))
        ran = actions(self.second, "--config=ci", "--nocache_test_results", ONNX, **DOWN)
        self.assertLen(ran["local"], 3)
        self.assertIn("WARNING: The cache has lost", self.second.printed)

    def test_a_corrupt_cache_costs_only_time(self):
        expected = {v for path, v in self.files.items() if path.name == "output_0.pb"}
        small = (p for p in self.store.glob("cas/objects/*/*") if p.stat().st_size < 1e5)
        originals = {path: path.read_bytes() for path in small if path.read_bytes() in expected}
        self.assertNotEmpty(originals)
        for path, content in originals.items():
            path.chmod(0o644)
            path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
            self.addCleanup(path.write_bytes, content)
        ran = self.rerun("--keep_going", "--nocache_test_results", ONNX)
        self.assertIn(("TouchstoneGoldens", "//goldens:first_onnx"), ran)
        self.assertIn("WARNING: The cache has lost or damaged a file", self.second.printed)
        self.assertDictContainsSubset(built_files(self.second), self.files)

    def pretend_cpu(self):
        """Gives a function that gives this machine a CPU with other flags.

        The workers stay as they are, since their sandbox has no such file.
        """
        fake = workspace.scratch_folder() / "cpuinfo"
        script = ("tools/rules/cpu_kind.sh", "cat /proc/cpuinfo")
        self.second.edit(*script, f"cat {fake} /proc/cpuinfo 2>/dev/null")

        def move(flags, clock=2000):
            fake.write_text(f"vendor_id\t: Any\ncpu MHz\t: {clock}\nflags\t: {flags}\n\n")

        return move

    def test_the_kind_of_cpu_is_in_a_tests_key_and_in_no_goldens(self):
        def ran():
            return actions(self.second, "--config=ci", ONNX, **self.cache(upload="true"))

        only_the_test = {("TestRunner", ONNX)}
        move = self.pretend_cpu()
        move("sse2 avx2")
        self.assertEqual(ran()["local"], only_the_test)

        move("sse2 avx2 avx_vnni")  # As when a running virtual machine moves.
        again = ("test", "--config=ci", "--nocache_test_results", ONNX)
        self.assertIn("another kind of CPU", self.second.bazel(*again, status=3, env=self.cache()))
        self.second.bazel("shutdown")
        self.assertEqual(ran(), {"local": only_the_test})

        move("md_clear avx2 sse2", clock=3000)  # The first kind, with other microcode.
        self.second.bazel("shutdown")
        self.assertEqual(ran(), {"remote cache hit": only_the_test})

    def test_remote_execution_goes_by_the_workers_cpu(self):
        self.pretend_cpu()("sse2")  # A test that had this kind in its key would fail on a worker.
        executor = {"TOUCHSTONE_REMOTE_EXECUTOR": self.address}
        ran = actions(self.second, "--config=remote", ONNX, TORCH, **executor)
        asked = {(ASKS_A_WORKER, ONNX), (ASKS_A_WORKER, TORCH)}
        self.assertEqual(ran, {"remote": self.ran | asked})

    def test_a_hunt_spreads_over_the_executor_and_each_shard_is_cached(self):
        def shards(seeds):
            rule = f'hunt_test(name = "spread", backend = ":onnxruntime", seeds = {seeds}, '
            build.write_text(f'{plain}\n{rule}count = 3, known = "hunt.json")\n')
            self.second.bazel("clean")
            ran = actions(self.second, "--config=remote", HUNT, **executor)
            runners = [runner for runner in ran if ("TestRunner", HUNT) in ran[runner]]
            return runners, len([*logs.glob("shard_*/test.outputs/seed_*/hunt.json")])

        executor = {"TOUCHSTONE_REMOTE_EXECUTOR": self.address}
        build = self.second.root / "backends/onnxruntime/BUILD.bazel"
        logs = self.second.root / "bazel-testlogs/backends/onnxruntime/spread"
        plain = build.read_text()
        self.assertEqual(shards([0, 1]), (["remote"], 2))
        self.assertEqual(shards([0, 1]), (["remote cache hit"], 2))


class CredentialsTest(absltest.TestCase):
    def test_the_secret_goes_only_to_the_cache(self):
        def headers(uri):
            helper = workspace.checkout() / "tools/remote/credentials"
            env = workspace.user_environment() | {"TOUCHSTONE_REMOTE_HEADER": "x-key: a:b"}
            env["TOUCHSTONE_REMOTE_CACHE"] = "grpcs://127.0.0.1:1"
            request = json.dumps({"uri": uri})
            answer = subprocess.check_output([helper, "get"], input=request, env=env, text=True)
            return json.loads(answer)["headers"]

        self.assertEqual(headers("https://127.0.0.1/build.bazel"), {"x-key": ["a:b"]})
        self.assertEqual(headers("https://downloads.invalid/file"), {})


if __name__ == "__main__":
    absltest.main()
