import json
import os
import subprocess
import sys

from absl.testing import absltest

# Its action runs its one argument as Python.
WORKER = """
import os
from touchstone.bazel import worker
from touchstone.cases.errors import InputError
worker.main(lambda arguments: exec(*arguments))
"""


def run(argument, **kwargs):
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-B", "-c", WORKER, argument]
    return subprocess.run(command, env=env, capture_output=True, text=True, **kwargs)


class WorkerTest(absltest.TestCase):
    def test_answers_every_request_once_whatever_it_does(self):
        actions = [
            "os.write(1, b'noise'); os.environ['SEEN'] = '1'",
            "raise InputError('bad file')",
            "print('last words', flush=True); os.abort()",
            "raise SystemExit(0)",
            "assert 'SEEN' not in os.environ",
        ]
        requests = "".join(json.dumps({"arguments": [code], "new": 1}) + "\n" for code in actions)
        responses = list(
            map(json.loads, run("--persistent_worker", input=requests).stdout.splitlines())
        )
        self.assertEqual([response["exitCode"] for response in responses], [0, 1, 1, 1, 0])
        self.assertEqual(
            [response["output"] for response in responses[:2]], ["", "ERROR: bad file\n"]
        )
        self.assertStartsWith(responses[2]["output"], "last words")

    def test_runs_once_from_a_flag_file(self):
        flags = self.create_tempfile(content="raise InputError('bad file')\n")
        result = run(f"@{flags.full_path}")
        self.assertEqual((result.returncode, result.stderr), (1, "ERROR: bad file\n"))


if __name__ == "__main__":
    absltest.main()
