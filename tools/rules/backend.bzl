"""Backends: a runtime, its locked environment and its options, under a name."""

load(":launcher.bzl", "runfile", "shell_quote", "write_launcher")
load(":python.bzl", "python_runtime")

BackendInfo = provider(
    doc = "A backend.",
    fields = {
        "description": "File: the JSON file that `--backend` takes.",
        "format": "string: the kind of model file that it runs.",
    },
)

_OWN_KEYS = ["command", "env", "format", "name", "options", "version"]

# The CPUs of runtimes/cpus.py, each with its architecture.
_MACHINES = {
    "cortex-a53": "aarch64",
    "haswell": "x86_64",
    "nehalem": "x86_64",
    "neoverse-n1": "aarch64",
    "neoverse-n2": "aarch64",
    "sandybridge": "x86_64",
}

def _json_object(ctx, attribute):
    decoded = json.decode(getattr(ctx.attr, attribute), default = None)
    if type(decoded) != "dict":
        fail('{0} must be a JSON object; write `{0} = json.encode({{"key": "value"}})`'.format(attribute))
    return decoded

def _backend_impl(ctx):
    options, described = _json_object(ctx, "options"), _json_object(ctx, "description")
    for key in _OWN_KEYS:
        if key in described:
            fail("description cannot set {}, which the rule writes".format(key))
    description = ctx.actions.declare_file(ctx.label.name + ".json")
    name = ctx.label.name.rpartition("/")[2]
    fields = {"command": ["./" + name], "format": ctx.attr.format, "name": name, "options": options}
    ctx.actions.write(description, json.encode_indent(described | fields | {"version": 1}) + "\n")

    words = [runfile(ctx.executable.runtime)] + [shell_quote(arg) for arg in ctx.attr.runtime_args]
    launcher = write_launcher(ctx, words, ctx.attr.runtime_env)
    runfiles = ctx.runfiles([description, ctx.executable.runtime] + ctx.files.data).merge_all(
        [target[DefaultInfo].default_runfiles for target in [ctx.attr.runtime] + ctx.attr.data],
    )
    return [
        DefaultInfo(executable = launcher, files = depset([description, launcher]), runfiles = runfiles),
        BackendInfo(description = description, format = ctx.attr.format),
    ]

backend = rule(
    doc = "A backend from any executable that follows the child protocol. It writes `<name>.json`.",
    implementation = _backend_impl,
    attrs = {
        "data": attr.label_list(doc = "Further files that the runtime needs.", allow_files = True),
        "description": attr.string(doc = "A JSON object of further keys for its file, such as `optimizer`.", default = "{}"),
        "format": attr.string(doc = "The model file that it runs.", default = "onnx", values = ["onnx", "pt2"]),
        "options": attr.string(doc = "A JSON object to send with each request.", default = "{}"),
        "runtime": attr.label(
            doc = "The executable.",
            allow_files = True,
            executable = True,
            cfg = "target",
            mandatory = True,
        ),
        "runtime_args": attr.string_list(doc = "Its arguments."),
        "runtime_env": attr.string_dict(doc = "Its environment variables."),
    },
    executable = True,
    provides = [BackendInfo],
)

def python_backend(name, module, environment, deps, options = {}, description = {}, cpu = None, **kwargs):
    """A backend from a Python module that calls `touchstone.runtimes.child.serve`.

    Args:
        name: The backend's name.
        module: The module to run.
        environment: The `python_environment` with the engine and numpy.
        deps: The `python_library` targets that hold the module.
        options: A dict to send with each request.
        description: A dict of further keys for its file, such as `optimizer`.
        cpu: A CPU to emulate, such as `haswell` or `cortex-a53`. For an Arm CPU, `environment`
            must be one for Arm: see [other CPUs](cpus.md#under-bazel).
        **kwargs: For `backend`.
    """
    if cpu and cpu not in _MACHINES:
        fail("no CPU {}; choose from {}".format(cpu, _MACHINES.keys()))
    python_runtime(
        name = name + "_runtime",
        cpu = cpu,
        emulator = Label("@touchstone_qemu_{}//:emulator".format(_MACHINES[cpu])) if cpu else None,
        module = module,
        environment = environment,
        deps = deps + [Label("//tools/touchstone/runtimes:child")],
        tags = ["manual"],
        testonly = kwargs.get("testonly"),
        visibility = ["//visibility:private"],
    )
    backend(
        name = name,
        runtime = name + "_runtime",
        options = json.encode(options),
        description = json.encode(description | ({"emulates": cpu} if cpu else {})),
        **kwargs
    )

def onnxruntime_backend(name, environment = None, **kwargs):
    """A backend on onnxruntime.

    Args:
        name: The backend's name.
        environment: A `python_environment` with onnxruntime, numpy and ml_dtypes. By default it
            is Touchstone's own, for the architecture of `cpu`.
        **kwargs: For `python_backend`, such as `cpu`. Its `options` set providers and session options.
    """
    suffix = "_aarch64" if _MACHINES.get(kwargs.get("cpu")) == "aarch64" else ""
    environment = environment or Label("@touchstone_onnxruntime{}//:environment".format(suffix))
    runtime = Label("//tools/touchstone/runtimes/onnxruntime")
    python_backend(name, "touchstone.runtimes.onnxruntime.main", environment, [runtime], **kwargs)

def onnx_backend(name, module, environment, deps = [], **kwargs):
    """A backend from any implementation of `onnx.backend`.

    Args:
        name: The backend's name.
        module: The module that has `prepare`, or `module:Class`.
        environment: A `python_environment` with the engine and onnx.
        deps: `python_library` targets, if the module is not in the environment.
        **kwargs: For `python_backend`. Its `options` hold `device`, and keywords for `prepare`.
    """
    deps = deps + [Label("//tools/touchstone/runtimes/onnx_backend")]
    main = "touchstone.runtimes.onnx_backend.main"
    python_backend(name, main, environment, deps, runtime_args = [module], **kwargs)
