"""The text of a repro's script, which needs only numpy and the software at fault.

Each script reads its data from its own folder, and fails as the case does. Its last words start
with a newline, since the engine may have left a line of its own unfinished.
"""

from collections.abc import Mapping
from typing import Any

from touchstone.runtimes.backend import Backend

MISMATCH = "MISMATCH"

_START = """\
import os
{imports}
os.chdir(os.path.dirname(os.path.abspath(__file__)))
"""

COMPARE = f"""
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
        print(f"{{name}}:\\n  actual   {{actual!r}}\\n  expected {{expected!r}}")
raise SystemExit("\\n{MISMATCH}" if wrong else 0)
"""

_RUN_SESSION = """\
names = [x.name for x in session.get_inputs() + session.get_overridable_initializers()]
outputs = session.run(None, dict(zip(names, np.load("input.npz").values())))
"""

_LOAD_PROGRAM = """\
program = torch.export.load("model.pt2")
inputs = [torch.from_numpy(x) for x in np.load("input.npz").values()]
"""

_RUN_PROGRAM = """\
with torch.no_grad():
    outputs = [y.numpy() for y in torch.utils._pytree.tree_leaves(program.module()(*inputs))]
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

_RUN_EXPORT = """\
onnx.checker.check_model(path, full_check=True)
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
session = ort.InferenceSession(path, options)
data = np.load("input.npz")
outputs = session.run(None, {x.name: data[x.name] for x in session.get_inputs()})
"""

_RUN_CHILD = """

def absolute(item):
    return {**item, **{key: os.path.abspath(item[key]) for key in ("file", "model") if key in item}}


def tensors(item):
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


def on_onnxruntime(options: Mapping[str, Any], workaround: Mapping[str, Any]) -> str:
    providers = options.get("providers", ["CPUExecutionProvider"])
    if settings := options.get("provider_options"):
        providers = [(name, settings.get(name, {})) for name in providers]
    lines = ["options = ort.SessionOptions()", "options.intra_op_num_threads = 1"]
    if level := options.get("optimization_level"):
        lines.append(_set_level(level))
    lines += [f"options.{k} = {v!r}" for k, v in options.get("session_options", {}).items()]
    config = options.get("session_config", {})
    lines += [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in config.items()]
    if workaround:
        lines.append(f"# It passes with {session_option(workaround)}")
    disabled = options.get("disabled_optimizers")
    more = f", disabled_optimizers={disabled!r}" if disabled else ""
    lines.append(f'session = ort.InferenceSession("model.onnx", options, {providers!r}{more})')
    return _start("onnxruntime as ort") + "\n".join([*lines, _RUN_SESSION])


def on_torch() -> str:
    return _start("torch") + _LOAD_PROGRAM + _RUN_PROGRAM


def of_export(dynamo: bool, opset: int) -> str:
    start = _start("onnx", "onnxruntime as ort", "torch", standard=("tempfile",))
    path = 'folder = tempfile.TemporaryDirectory()\npath = folder.name + "/exported.onnx"\n'
    export = (_DYNAMO if dynamo else _TORCHSCRIPT).format(opset=opset)
    return start + _LOAD_PROGRAM + path + export + _RUN_EXPORT


def on_child(backend: Backend) -> str:
    """For any runtime: it starts the backend's command, and speaks the child protocol."""
    start = _start(standard=("json", "subprocess", "tempfile"))
    return f"{start}COMMAND = {list(backend.command)!r}\nENV = {dict(backend.env)!r}\n{_RUN_CHILD}"


def session_option(workaround: Mapping[str, Any]) -> str:
    """A backend's options, as they are written in onnxruntime's Python API."""
    if passes := workaround.get("disabled_optimizers"):
        return f"InferenceSession(..., disabled_optimizers={passes!r})"
    return _set_level(workaround["optimization_level"])


def _set_level(level: str) -> str:
    name = "DISABLE_ALL" if level == "disable" else f"ENABLE_{level.upper()}"
    return f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{name}"


def _start(*libraries: str, standard: tuple[str, ...] = ()) -> str:
    groups = (standard, ("numpy as np", *libraries))
    imports = "\n".join("".join(f"import {name}\n" for name in group) for group in groups)
    return _START.format(imports=imports)
