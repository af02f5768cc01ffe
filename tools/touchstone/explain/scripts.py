"""Writes a repro's script and its data, and runs the script to see that it fails.

A script needs only numpy and the software at fault, and reads its data from its own folder. Its
last words start with a newline, since the engine may have left a line of its own unfinished.
"""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from touchstone.cases.case import Case
from touchstone.cases.io import tensor_files
from touchstone.cases.verdict import Verdict
from touchstone.explain import deadline
from touchstone.explain.symptom import UNDEFINED, Symptom
from touchstone.numerics.judge import Allowance
from touchstone.numerics.values import Tensor, Values, is_inexact, leaves
from touchstone.runtimes import connection, forking, protocol
from touchstone.runtimes.backend import DEFAULT, ENGINES, Backend, own_libraries
from touchstone.runtimes.description import Script
from touchstone.runtimes.process import PythonInterpreter
from touchstone.verdicts import outputs

MISMATCH = "MISMATCH"

_START = """\
import os
{imports}
os.chdir(os.path.dirname(os.path.abspath(__file__)))
"""

# A map, or a sequence of maps with the same keys, is compared as its keys and then its values.
MAPS_AS_TENSORS = """

def split(y):
    rows = [y] if isinstance(y, dict) else y
    if not (isinstance(rows, list) and rows and isinstance(rows[0], dict)):
        return [y]
    keys = sorted(rows[0])
    values = np.array([[row.get(key, np.nan) for key in keys] for row in rows], np.float32)
    return [np.array(keys), values[0] if isinstance(y, dict) else values]


outputs = [part for y in outputs for part in split(y)]
"""

_COMPARE = """
wrong = len(outputs) != len(np.load("expected.npz"))
for actual, (name, expected) in zip(outputs, np.load("expected.npz").items()):
    actual = np.asarray(actual, str if expected.dtype.kind == "U" else None)
    right = actual.shape == expected.shape and actual.dtype.kind == expected.dtype.kind
    if right and expected.dtype.kind in "fc":
        allowed = np.load("tolerance.npz")[name]
        with np.errstate(all="ignore"):
            near = (abs(actual - expected) <= allowed) | np.isinf(allowed)
        right = np.all(near | (actual == expected) | np.isnan(actual) & np.isnan(expected))
    elif right:
        right = np.array_equal(actual, expected)
    if not right or (expected.dtype.kind != "U" and actual.dtype != expected.dtype):
        wrong = True
        print(f"{name}:\\n  actual   {actual!r}\\n  expected {expected!r}")
"""

_WEIGH = """\
    elif name in np.load("weights.npz"):  # Each element is near enough, but is their sum?
        weights = np.load("weights.npz")[name]
        with np.errstate(all="ignore"):
            excess = np.sum(weights * (actual.astype(float) - expected), where=weights != 0)
        print(f"{name}: its weighted error is {excess:.3g} times what rounding explains")
        wrong |= excess > 1
"""

_LOAD_MODEL = """\
path = "{file}"
inputs = list(np.load("input.npz").values())
"""

_LOAD_PROGRAM = """\
program = torch.export.load("model.pt2")
inputs = [torch.from_numpy(x) for x in np.load("input.npz").values()]
folder = tempfile.TemporaryDirectory()
path = folder.name + "/exported.onnx"
"""

_DYNAMO = """\
torch.onnx.export(program, f=path, opset_version={opset}, dynamo=True, verbose=False)
"""

_TORCHSCRIPT = """\
module = program.module()
module.train = lambda mode=True: module  # The exporter calls it, and a loaded program refuses.
torch.onnx.export(module, tuple(inputs), path, opset_version={opset}, dynamo=False,
                  input_names=list(np.load("input.npz")))
"""

_LOAD_EXPORT = """\
onnx.checker.check_model(path, full_check=True)
data = np.load("input.npz")
inputs = [data[x.name] for x in onnx.load(path).graph.input if x.name in data]
"""

_RUN_CHILD = """

def absolute(item):
    return {**item, **{key: os.path.abspath(item[key]) for key in ("file", "model") if key in item}}


def tensors(item):
    if "keys" in item:
        return [dict(zip(item["keys"], *tensors(item["values"])))]
    if any("keys" in each for each in item.get("sequence", ())):
        return [[tensors(each)[0] for each in item["sequence"]]]
    if "sequence" in item:
        return [x for each in item["sequence"] for x in tensors(each)]
    if "strings" in item:
        return [np.reshape(item["strings"], item["shape"])]
    if "file" not in item:
        return []
    if item["dtype"] == "bool" or hasattr(np, item["dtype"]):
        return [np.fromfile(item["file"], item["dtype"]).reshape(item["shape"])]
    import ml_dtypes

    narrow = np.fromfile(item["file"], getattr(ml_dtypes, item["dtype"]))
    return [narrow.astype(np.float64).reshape(item["shape"])]


with open("request.json") as file, tempfile.TemporaryDirectory() as directory:
    request = {**json.load(file, object_hook=absolute), "directory": directory}
    child = subprocess.Popen(
        COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, **ENV}
    )
    print(child.stdout.readline().decode(), end="")
    reply = child.communicate(json.dumps(request).encode() + b"\\n")[0]
    if not reply:
        raise SystemExit(f"\\ncrash: the runtime ended with return code {child.returncode}")
    reply = json.loads(reply)
    if "verdict" in reply:
        raise SystemExit(f"\\n{reply['verdict']}: {reply.get('message')}")
    given = {item["name"]: item for item in reply["output_sets"][0]}
    outputs = [x for name in request["output_names"] for x in tensors(given[name])]
"""

SCRIPT = "repro.py"


@dataclasses.dataclass(frozen=True)
class ScriptDraft:
    """A script up to its outputs, and how to try it. The marks are those of `Script`."""

    text: str
    env: Mapping[str, str]
    error_mark: str = ""
    python: str = sys.executable
    crash_mark: str = ""
    emulator: tuple[str, ...] = ()


def on_engine(
    script: Script, backend: Backend, workaround: str, interpreter: PythonInterpreter | None
) -> ScriptDraft:
    """A script that calls the engine itself.

    It runs in the backend's own Python, if the user chose one or the runtime has said which.
    """
    start = _start(*script.imports, env=script.env)
    start += _LOAD_MODEL.format(file=backend.format.file_name)
    comment = f"# It passes with {workaround}\n" if workaround else ""
    if backend.cpu:
        comment += f"# It was seen on an emulated {backend.cpu}, and may pass on other CPUs.\n"
    python, env = sys.executable, {**own_libraries(), **backend.env}
    if backend.python or backend.emulator:
        python, env = backend.command[0], {**backend.env}
    elif interpreter:
        python, env["PYTHONPATH"] = interpreter.executable, os.pathsep.join(interpreter.path)
    text = start + comment + script.body(backend.options)
    return ScriptDraft(text, env, script.error_mark, python, script.crash_mark, backend.emulator)


def with_written_inputs(script: Script, positions: Sequence[int]) -> Script:
    """The script, with those inputs after its outputs, as the program has left them."""
    line = f"outputs += [inputs[i] for i in {list(positions)}]  # The model writes to these.\n"
    body = script.body
    return dataclasses.replace(script, body=lambda o: body(o) + line) if positions else script


def of_export(dynamo: bool, opset: int) -> ScriptDraft:
    """A script that exports the program, and runs the export on the default engine, unoptimised."""
    script, optimizer = ENGINES[DEFAULT].script, ENGINES[DEFAULT].optimizer
    assert script and optimizer
    start = _start("onnx", *script.imports, "torch", standard=("tempfile",), env=script.env)
    export = (_DYNAMO if dynamo else _TORCHSCRIPT).format(opset=opset)
    text = start + _LOAD_PROGRAM + export + _LOAD_EXPORT + script.body(optimizer.off)
    return ScriptDraft(text, own_libraries(), script.error_mark)


def on_child(backend: Backend) -> ScriptDraft:
    """A script for any runtime: it starts the backend's command, and speaks the child protocol."""
    start = _start(standard=("json", "subprocess", "tempfile"))
    # A repro is made to be sent to others, and any other variable may be a secret.
    kept = {name: backend.env[name] for name in ("PYTHONHOME", "PYTHONPATH") if name in backend.env}
    if withheld := sorted(backend.env.keys() - kept.keys()):
        start += f"# First set these variables, as the backend's file does: {withheld!r}\n"
    command = [*backend.emulator, *backend.command]
    text = f"{start}COMMAND = {command!r}\nENV = {kept!r}\n{_RUN_CHILD}"
    return ScriptDraft(text, {**backend.env, **own_libraries()})


def _start(
    *libraries: str, standard: tuple[str, ...] = (), env: Mapping[str, str] | None = None
) -> str:
    """A script's first lines. `env` is set before any import, which is when telemetry starts."""
    parts = (
        [f"import {name}\n" for name in standard],
        [f"os.environ.setdefault({key!r}, {value!r})\n" for key, value in (env or {}).items()],
        [f"import {name}\n" for name in ("numpy as np", *libraries)],
    )
    return _START.format(imports="\n".join(map("".join, parts)))


def write_inputs(case: Case, folder: Path) -> bool:
    """Writes input.npz, if numpy alone can hold the inputs."""
    inputs = case.input_sets[0]
    if plain := all(isinstance(x, np.ndarray) and _is_numpy(x) for x in inputs.values()):
        tensor_files.write_npz(folder / "input.npz", inputs)
    return plain


def write_request(case: Case, backend: Backend, folder: Path) -> None:
    sets = protocol.encode_sets(case.input_sets, folder, "input", relative=True)
    request = {
        "model": backend.format.file_name,
        "options": backend.options,
        "input_sets": sets,
        "output_names": case.output_names,
    }
    (folder / "request.json").write_text(json.dumps(request, indent=2) + "\n")


def write_expected(case: Case, backend: str, folder: Path) -> None:
    answer = case.answers[0]
    expected: Values = {}
    allowed: Values = {}
    for name, value in answer.expected.items():
        allowances = outputs.allowance_for(case, answer, name, backend)
        for label, tensor in leaves({name: value}):
            expected[label] = tensor if _is_numpy(tensor) else tensor.astype(np.float64)
            error, others = allowances[label].error, allowances[label].alternatives
            error = np.zeros(()) if error is None else error
            if others is not None and is_inexact(tensor.dtype):  # Near ties have several answers.
                error = np.where((others != tensor).any(axis=0), np.inf, error)
            allowed[label] = np.asarray(error)
    tensor_files.write_npz(folder / "expected.npz", expected)
    tensor_files.write_npz(folder / "tolerance.npz", allowed)


def write_weights(case: Case, symptom: Symptom, folder: Path) -> bool:
    """For outputs that fail only as a whole, or by their range. Says whether there are any.

    The sum of the weights times an output's errors is at most 1 if the output passes.
    """
    found: Values = {}
    actual = dict(leaves(symptom.result.actual[0])) if symptom.result.actual else {}
    for each in symptom.result.differences:
        if each.input_set or not (errors := each.errors):
            continue
        allowance = case.answers[0].allowances.get(each.output, Allowance())
        if errors.breach and errors.is_by_breach:
            found[each.output] = errors.breach.weights / errors.breach.limit
        elif allowance.bounds and (errors.distance <= allowance.error).all():
            at, weights = errors.worst(), np.zeros(errors.distance.shape)
            side = np.sign(
                float(actual[each.output][at])
                - np.clip(float(actual[each.output][at]), *allowance.bounds)
            )
            weights[at] = side / max(errors.allowed[at], errors.distance[at] / 1e9)
            found[each.output] = weights
    if found:
        tensor_files.write_npz(folder / "weights.npz", found)
    return bool(found)


def compare(has_weights: bool) -> str:
    """The end of a script, which judges its `outputs`."""
    return f'{_COMPARE}{_WEIGH * has_weights}raise SystemExit("\\n{MISMATCH}" if wrong else 0)\n'


def fails(script: Path, draft: ScriptDraft, symptom: Symptom, timeout: float) -> bool:
    """Whether the script, written from `draft`, fails in the same way."""
    verdict = symptom.result.verdict
    with subprocess.Popen(
        [*draft.emulator, draft.python, "-B", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, **draft.env},
        start_new_session=True,  # So that a runtime that it starts can be killed with it.
    ) as process:
        try:
            with deadline.waiting(timeout) as seconds:
                log = process.communicate(timeout=seconds)[1].decode(errors="replace")
        except subprocess.TimeoutExpired:
            return verdict is Verdict.TIMEOUT
        finally:
            connection.kill_group(process)
    mismatch = MISMATCH in log.splitlines()
    if verdict is Verdict.MISMATCH:
        return process.returncode == 1 and mismatch
    if symptom.result.message.startswith(UNDEFINED):  # The engine may raise, or give anything.
        raised = bool(draft.error_mark) and draft.error_mark in log
        return process.returncode == 1 and (mismatch or raised)
    if verdict is Verdict.CRASH:
        died_so = forking.describe_exit(process.returncode) in symptom.result.message
        told = f"\n{verdict}: " in log or (bool(draft.crash_mark) and draft.crash_mark in log)
        return told or (died_so and "Traceback" not in log)
    return process.returncode == 1 and symptom.told_in(log)


def _is_numpy(tensor: Tensor) -> bool:
    return tensor.dtype.type.__module__ == "numpy"
