"""Both sides of the protocol, with test doubles for engines."""

import concurrent.futures
import dataclasses
import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import given

from touchstone.cases import testing
from touchstone.cases.verdict import Verdict
from touchstone.runtimes.backend import Backend
from touchstone.runtimes.process import Process, RunFailed

# It runs the option `code`, and then gives back its inputs.
ECHO = """
import ml_dtypes, os, signal, time
from touchstone.runtimes import child, errors

def run(request):
    exec(request.options.get("code", ""))
    return request.input_sets

child.serve(lambda: child.Engine(run, {"echo": "1"}))
"""
HARNESS = """
import pathlib, sys
from touchstone.runtimes import backend, process

with process.Process(backend.Backend("shell", ("/bin/sh", "-c", sys.argv[1]))) as running:
    running.run(pathlib.Path("model.onnx"), [], [])
"""
# A fork of it lives on, until its standard input closes.
FORKING_HARNESS = HARNESS.replace(
    "    running.run",
    "    import os\n    os.fork() or os._exit(len(os.read(0, 1)))\n    running.run",
)
THREADED = """
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
"""
HELLO = """echo '{"protocol": 1}'; read request; """
INPUTS = [{"x": np.float32([1, 2])}]


def echo(code=ECHO):
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    return Process(Backend("echo", (sys.executable, "-B", "-c", code), env=path))


def shell(script):
    return Process(Backend("shell", ("/bin/sh", "-c", script)))


def run(process, inputs=INPUTS, **options):
    return process.run(Path("model.onnx"), inputs, ["x"], options)


def server(process):
    """The id of the parent of the process that runs a case."""
    return int(run(process, code="request.input_sets[0]['x'] = os.getppid()")[0]["x"])


class ProcessTest(parameterized.TestCase):
    def assert_fails(self, process, verdict, message, **options):
        with self.assertRaisesRegex(RunFailed, message) as caught:
            run(process, **options)
        self.assertEqual(caught.exception.verdict, verdict)
        return caught.exception

    def test_every_dtype_crosses_and_comes_back(self):
        with echo() as process:
            for dtype in testing.DTYPES:

                @testing.SEEDED
                @given(testing.tensors(dtype))
                def check(tensor):
                    (back,) = run(process, [{"../é": tensor, "list": [tensor], "none": None}])
                    testing.assert_same(back["../é"], tensor)
                    testing.assert_same(back["list"][0], tensor)
                    self.assertIsNone(back["none"])

                check()

    @parameterized.parameters(
        ("os.kill(os.getpid(), signal.SIGSEGV)", Verdict.CRASH, "killed by SIGSEGV"),
        ("os._exit(0)", Verdict.CRASH, "exited with status 0"),
        ("os.killpg(0, signal.SIGKILL)", Verdict.CRASH, "killed by SIGKILL"),
        ("raise errors.Unsupported('Foo')", Verdict.UNSUPPORTED, "Foo"),
        ("1 / 0", Verdict.ERROR, "ZeroDivisionError"),
    )
    def test_a_failure_costs_one_case(self, code, verdict, message):
        with echo() as process:
            self.assert_fails(process, verdict, message, code=code)
            self.assertEqual(run(process)[0]["x"].tolist(), [1, 2])

    def test_a_hang_costs_one_case(self):
        with echo() as process:
            process.timeout = 0.2
            self.assert_fails(
                process, Verdict.TIMEOUT, "no answer in 0.2 s", code="time.sleep(999)"
            )
            process.timeout = 60
            self.assertLen(run(process), 1)

    def test_a_child_that_never_reads_cannot_block_the_harness(self):
        with shell("""echo '{"protocol": 1}'; sleep 999""") as process:
            process.timeout = 0.2
            self.assert_fails(process, Verdict.TIMEOUT, "no answer", filler="x" * 10**6)

    def test_what_an_engine_prints_goes_to_the_log(self):
        with echo() as process:
            failure = self.assert_fails(
                process, Verdict.CRASH, "", code="os.write(1, b'oh'); os.abort()"
            )
        self.assertStartsWith(failure.log, "oh")

    def test_a_case_cannot_see_the_one_before(self):
        with echo() as process:
            run(process, code="os.environ['SEEN'] = '1'")
            self.assertLen(run(process, code="assert 'SEEN' not in os.environ"), 1)

    def test_every_case_may_use_every_core(self):
        code = f"assert os.sched_getaffinity(0) == {os.sched_getaffinity(0)}"
        with echo() as process:
            for _ in range(2):  # The second shows that the parent has its cores back too.
                self.assertLen(run(process, code=code), 1)

    @parameterized.parameters(
        ("exit 3", Verdict.ERROR, "did not start: .*status 3"),
        ("""echo '{"protocol": 2}'""", Verdict.ERROR, "first line"),
        ("""echo '{"verdict": "unavailable", "message": "buy it"}'""", Verdict.UNAVAILABLE, "buy"),
        (HELLO + "echo Loading", Verdict.ERROR, "logs go to standard error"),
        (HELLO + """echo '{"verdict": "pass"}'""", Verdict.ERROR, "only the harness"),
        (HELLO + """echo '{"output_sets": []}'""", Verdict.ERROR, "0 output sets for 1"),
        (HELLO + """echo '{"output_sets": [[{"name": "x"}]]}'""", Verdict.ERROR, "KeyError"),
        ("""echo '{"protocol": 1, "versions": 3}'""", Verdict.ERROR, '"versions" must'),
        ("""echo '{"protocol": 1, "versions": {"a": []}}'""", Verdict.ERROR, '"versions" must'),
    )
    def test_a_child_in_another_language_is_held_to_the_protocol(self, script, verdict, message):
        with shell(script) as process:
            self.assert_fails(process, verdict, message)

    @parameterized.parameters("3", '{"opsets": 3}', '{"opsets": {"": "9"}}', '{"ir_version": 1}')
    def test_a_malformed_accepts_breaks_the_protocol(self, accepts):
        reply = f'{{"verdict": "unsupported", "accepts": {accepts}}}'
        with shell(f"{HELLO} echo '{reply}'") as process:
            self.assert_fails(process, Verdict.ERROR, '"accepts" must')

    def test_the_timeout_holds_before_the_greeting(self):
        with Process(Backend("mute", ("/bin/sh", "-c", "sleep 999")), timeout=0.1) as process:
            self.assert_fails(process, Verdict.TIMEOUT, "did not start in 5 s")

    def test_a_flood_of_logs_is_stored_nowhere(self):
        flood = "head -c 50000000 /dev/zero >&2; stat -L -c ' size %s' /dev/stderr >&2; exit 1"
        with shell(HELLO + flood) as process:
            failure = self.assert_fails(process, Verdict.CRASH, "status 1")
        self.assertEndsWith(failure.log, " size 0")
        self.assertLess(len(failure.log), 5000)

    @parameterized.parameters(HARNESS, FORKING_HARNESS)
    def test_the_child_does_not_outlive_a_killed_harness(self, code):
        fifo = Path(self.create_tempdir(), "held")
        os.mkfifo(fifo)
        command = [
            sys.executable,
            "-B",
            "-c",
            code,
            f"exec 3>{fifo}; {HELLO} echo >&3; sleep 99",
        ]
        env = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(fifo.parent)}
        harness = subprocess.Popen(command, env=env, stdin=subprocess.PIPE)
        with harness, fifo.open("rb", buffering=0) as held:
            held.read(1)
            harness.kill()
            self.assertTrue(select.select([held], [], [], 30)[0], "it still holds the pipe open")

    @parameterized.parameters(
        ("import numpi", Verdict.ERROR, "did not start: ModuleNotFoundError.*numpi"),
        ("raise errors.Unavailable('buy it')", Verdict.UNAVAILABLE, "buy it"),
    )
    def test_only_the_runtime_can_say_that_it_is_unavailable(self, load, verdict, message):
        with echo(ECHO.replace('child.Engine(run, {"echo": "1"})', f"exec({load!r})")) as process:
            self.assert_fails(process, verdict, message)

    def test_an_engine_can_say_that_it_ran_a_part(self):
        code = ECHO.replace("request.input_sets", "child.PartlyRun(request.input_sets, 'half')")
        with echo(code) as process:
            outputs = run(process)
        self.assertEqual(outputs[0]["x"].tolist(), [1, 2])
        self.assertEqual(outputs.partly_run, "half")

    def test_a_missing_program_is_unavailable(self):
        with Process(Backend("none", ("/no/such/program",))) as process:
            self.assert_fails(process, Verdict.UNAVAILABLE, "cannot run")

    def test_an_engine_must_give_a_list_of_sets(self):
        with echo(ECHO.replace("request.input_sets", "request.input_sets[0]")) as process:
            self.assert_fails(process, Verdict.ERROR, "a dict of outputs for each input set")

    def test_a_runtime_with_threads_starts_anew_for_each_case(self):
        with echo(THREADED + ECHO) as process:
            process.timeout = 20
            run(process, code="os.environ['SEEN'] = pool.submit(str, 1).result()")
            self.assert_fails(process, Verdict.CRASH, "SIGABRT", code="os.abort()")
            failure = self.assert_fails(process, Verdict.ERROR, "SEEN", code="os.environ['SEEN']")
        self.assertIn("has threads", failure.log)

    def test_an_engine_can_decline_to_fork(self):
        with echo(ECHO.replace('"1"}', '"1"}, forks=False')) as process:
            self.assertEqual(server(process), os.getpid())

    def test_the_threads_of_blas_do_not_stop_it_forking(self):
        process = echo("import numpy; numpy.ones((300, 300)) @ numpy.ones((300, 300))" + ECHO)
        env = {**process.backend.env, "OPENBLAS_NUM_THREADS": "2"}
        with Process(dataclasses.replace(process.backend, env=env)) as process:
            self.assertNotEqual(server(process), os.getpid())


class WarmProcessTest(absltest.TestCase):
    def setUp(self):
        super().setUp()
        self.process = echo()
        self.addCleanup(self.process.close)

    def test_it_outlives_the_thread_that_started_it(self):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            first = pool.submit(server, self.process).result()
        self.assertEqual(server(self.process), first)

    def test_threads_get_their_own_answers(self):
        def ask(number):
            return run(self.process, [{"x": np.array(number)}])[0]["x"]

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            self.assertEqual(list(pool.map(ask, range(20))), list(range(20)))

    def test_a_fork_has_a_child_of_its_own(self):
        first = server(self.process)
        if (pid := os.fork()) == 0:
            status = 1
            try:
                status = int(server(self.process) == first)
                self.process.close()
            finally:
                os._exit(status)
        self.assertEqual(os.waitpid(pid, 0)[1], 0)
        self.assertEqual(server(self.process), first)

    def test_a_fork_spares_the_child_of_another_thread(self):
        own = threading.local()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(setattr, own, "process", echo()).result()
            first = pool.submit(lambda: server(own.process)).result()
            os.waitpid(os.fork() or os._exit(0), 0)
            self.assertEqual(pool.submit(lambda: server(own.process)).result(), first)

    def test_an_interrupted_run_leaves_no_answer_for_the_next(self):
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        code = f"os.kill({os.getpid()}, signal.SIGUSR1); time.sleep(0.5)"
        with self.assertRaises(KeyboardInterrupt):
            run(self.process, code=code)
        self.assertEqual(run(self.process, [{"x": np.array(7)}])[0]["x"], 7)

    def test_a_death_between_runs_costs_no_case(self):
        os.kill(first := server(self.process), signal.SIGKILL)
        os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
        self.assertNotEqual(server(self.process), first)

    def test_options_can_change_without_a_new_child(self):
        first = server(self.process)
        self.process.backend = dataclasses.replace(self.process.backend, options={"code": "1 / 0"})
        self.assertRaisesRegex(RunFailed, "ZeroDivision", run, self.process)
        self.assertEqual(server(self.process), first)

    def test_the_child_ends_with_a_process_that_is_dropped(self):
        self.assertRaises(ProcessLookupError, os.kill, server(echo()), 0)


if __name__ == "__main__":
    absltest.main()
