"""A kill, another run or a full disk leaves a folder whole, and is blamed on no backend."""

import concurrent.futures
import contextlib
import errno
import itertools
import json
import os
import resource
import signal
import sys
from pathlib import Path
from unittest import mock

from absl.testing import absltest, parameterized

from touchstone import api
from touchstone.cases import testing
from touchstone.cases.io import publish, seals, transactions
from touchstone.cli.testing import CommandTestCase, touchstone
from touchstone.runtimes.backend import own_libraries

HEADS = (publish.SealCarrier("head.md", seals.add_to_text),)
OLD = {"head.md": "old", "a/1": "old", "a/2": "old", "b/1": "old"}
NEW = {"head.md": "new", "a/1": "new", "c/1": "new"}
CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "ctypes.dlsym")


def write(content, place="g"):
    with publish.staging(Path(place), HEADS) as staged:
        for name, text in content.items():
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_text(text)


def content(place="g"):
    paths = {str(p.relative_to(place)): p for p in Path(place).rglob("*") if p.is_file()}
    return {name: p.read_text()[:3] for name, p in paths.items() if not name.startswith(".")}


def is_killed(work, when):
    """Does `work` in a fork, which gets SIGKILL at the first change to a file that `when` picks."""
    if not (pid := os.fork()):
        status = 1
        try:
            sys.addaudithook(
                lambda event, _: event in CHANGES and when() and signal.raise_signal(signal.SIGKILL)
            )
            work()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), status
    return bool(status)


def kills():
    """Replaces OLD with NEW, and is killed one step later each time, until it gets through."""
    for step in itertools.count():
        write(OLD)
        steps = itertools.count(-step)
        if not is_killed(lambda: write(NEW), lambda steps=steps: not next(steps)):
            return
        yield


class KillTest(CommandTestCase):
    def test_a_folder_of_ours_is_old_or_new_for_any_reader(self):
        seen = [content() for _ in kills()]
        self.assertEqual([key for key, _ in itertools.groupby(seen)], [OLD, NEW])
        self.assertEmpty([*Path().rglob(".*")])

    @parameterized.parameters({"notes": "own"}, {"a/notes": "own"}, {})
    def test_one_that_cannot_be_exchanged_is_completed_by_its_next_reader(self, **own):
        self.enter_context(mock.patch.object(transactions, "_exchange", return_value=bool(own)))
        write(OLD)
        for name, text in own.items():
            Path("g", name).write_text(text)
        seen = []
        for _ in kills():
            self.assertFalse({"old", "new"} <= {*content().values()})
            with transactions.reading(Path("g")):
                seen.append(content())
        self.assertEqual([key for key, _ in itertools.groupby(seen)], [OLD | own, NEW | own])
        self.assertEmpty([*Path().rglob(".*")])
        self.assertFalse(Path("g/b").exists())

    def test_a_new_folder_is_there_whole_or_not_at_all(self):
        for step in range(12):
            steps = itertools.count(-step)
            is_killed(lambda: write(NEW, f"g{step}"), lambda: not next(steps))  # noqa: B023
            self.assertEqual(content(f"g{step}"), NEW if Path(f"g{step}").exists() else {})

    def test_what_the_user_has_written_since_is_kept(self):
        write(OLD)
        Path("g/notes").touch()
        self.assertTrue(is_killed(lambda: write(NEW), Path("g/.touchstone-journal").exists))
        Path("g/a/1").write_text("own")
        with self.assertRaisesRegex(api.InputError, "a/1 is not as an interrupted run left it"):
            write(OLD)
        Path("g/a/1").rename("mine")
        write(OLD)
        self.assertEqual(content(), OLD | {"notes": ""})

    def test_the_folder_that_the_user_is_in_stays_the_same_folder(self):
        write(OLD)
        os.chdir("g")
        write(NEW, ".")
        self.assertEqual(content("."), NEW)


class TwoRunsTest(CommandTestCase):
    def test_writers_and_a_reader_take_turns(self):
        def read():
            with transactions.reading(Path("g")):
                return content()

        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            list(threads.map(write, [OLD, NEW]))
            jobs = [lambda: write(OLD), read, lambda: write(NEW), read] * 30
            seen = [*filter(None, threads.map(lambda job: job(), jobs))]
        self.assertLen(seen, 60)
        self.assertEmpty([each for each in seen if each not in (OLD, NEW)])
        self.assertEmpty([*Path().rglob(".*")])

    def test_a_golden_is_not_replaced_while_it_is_checked(self):
        testing.save(Path(), "g (float[4] v) => (float[4] w) { w = Neg(v) }", "other.onnx")
        api.golden("m.onnx", out="g")
        results = api.each_result("g", keep_warm=False)
        with concurrent.futures.ThreadPoolExecutor(1) as threads:
            with contextlib.closing(results):
                self.assertEqual(next(results).verdict, "pass")
                writer = threads.submit(api.golden, "other.onnx", out="g")
                self.assertEmpty(concurrent.futures.wait([writer], timeout=1).done)
            writer.result()
        self.assertIn("other", self.succeeds("check g"))

    def test_a_command_may_write_where_it_reads(self):
        write(OLD)
        with transactions.reading(Path("g")):
            write(NEW)
        self.assertEqual(content(), NEW)


class FullDiskTest(CommandTestCase):
    WIDE = "g (float[{0}, 1] x, float[1, 200] z) => (float[{0}, 200] y) {{ y = Add(x, z) }}"
    SUM = "g (float[{0}, 200] x) => (float[1, 1] y) {{ y = ReduceMax(x) }}"

    def check(self, flags=""):
        return touchstone(f"check big.onnx --gaps gaps.toml --update-gaps {flags}")

    def blames_nobody(self, flags=""):
        status, out, err = self.check(flags)
        self.assertEqual((status, out), (2, ""), err)
        self.assertIn("out of disk space", err)
        self.assertFalse(Path("gaps.toml").exists())

    def backend(self, code):
        Path("engine.py").write_text(
            "import errno, os, signal\nfrom touchstone.runtimes import child\n"
            f"def run(request):\n    {code}\n"
            "child.serve(lambda: child.Engine(run, {}))"
        )
        command = [sys.executable, str(Path("engine.py").absolute())]
        fields = {"version": 1, "name": "engine", "command": command, "env": own_libraries()}
        Path("engine.json").write_text(json.dumps(fields))
        testing.save(Path(), self.SUM.format(2), "big.onnx")
        return "--backend engine.json"

    @parameterized.parameters(WIDE, SUM)
    def test_a_limit_on_file_size(self, graph):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, limits[1]))
        try:
            testing.save(Path(), graph.format(200), "big.onnx")
            self.blames_nobody()
            testing.save(Path(), graph.format(20), "big.onnx")
            self.assertEqual(self.check()[0], 0)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    @parameterized.parameters(
        f"raise OSError({errno.ENOSPC}, os.strerror({errno.ENOSPC}))",
        "os.write(2, b'cc: No space left on device'); raise RuntimeError('it did not compile')",
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); signal.raise_signal(signal.SIGXFSZ)",
    )
    def test_a_backend_that_cannot_write(self, code):
        self.blames_nobody(self.backend(code))

    def test_any_other_error_is_still_the_backends(self):
        status, out, _ = self.check(self.backend("raise OSError(errno.EIO, 'the device is lost')"))
        self.assertEqual((status, out.split()[0]), (0, "ERROR"))
        self.assertIn("the device is lost", Path("gaps.toml").read_text())


if __name__ == "__main__":
    absltest.main()
