"""The PopART backend: our runtime, on Python 3.8, in the environment of a Poplar SDK."""

load(":backend.bzl", "backend")
load(":launcher.bzl", "runfile", "shell_quote", "write_launcher")
load(":python.bzl", "PythonInfo", "python_binary")

# For `target_compatible_with`. With the flag, a target is analysed, and fails for want of the SDK.
NEEDS_POPLAR_SDK = select({
    Label("//tools/poplar_sdk:is_required"): [],
    "//conditions:default": [Label("@touchstone_poplar_sdk//:present")],
})

PoplarSdkInfo = provider(
    doc = "A Poplar SDK on this machine.",
    fields = {
        "python_folders": "list[string]: what its enable scripts put on PYTHONPATH.",
        "variables": "dict[string, string]: the rest of what they set.",
        "version": "string: empty if there is no SDK.",
    },
)

def _poplar_sdk_impl(ctx):
    if not ctx.attr.version:
        fail("PopART needs Graphcore's Poplar SDK; set POPLAR_SDK to its folder or its archive")
    return [PoplarSdkInfo(
        python_folders = ctx.attr.python_folders,
        variables = ctx.attr.variables,
        version = ctx.attr.version,
    )]

poplar_sdk = rule(
    doc = "Declares what `poplar_sdk_repository` has found.",
    implementation = _poplar_sdk_impl,
    attrs = {
        "python_folders": attr.string_list(),
        "variables": attr.string_dict(),
        "version": attr.string(),
    },
)

def _enabled_impl(ctx):
    sdk = ctx.attr._sdk[PoplarSdkInfo]
    words = [runfile(ctx.executable.program)] + [shell_quote(folder) for folder in sdk.python_folders]

    # The SDK's files are no inputs of ours, so its version stands for them in cache keys.
    launcher = write_launcher(ctx, words, sdk.variables | {"POPLAR_SDK_VERSION": sdk.version})

    # The harness imports the conversion only when it meets PopART with a golden that is not fitted.
    runfiles = ctx.runfiles(transitive_files = ctx.attr._conversion[PythonInfo].files)
    return [DefaultInfo(executable = launcher, runfiles = runfiles.merge(ctx.attr.program[DefaultInfo].default_runfiles))]

_enabled = rule(
    implementation = _enabled_impl,
    attrs = {
        "program": attr.label(executable = True, cfg = "target"),
        "_conversion": attr.label(default = "//tools/touchstone/popart:rewrite"),
        "_sdk": attr.label(default = "@touchstone_poplar_sdk//:sdk"),
    },
    executable = True,
)

def popart_backend(name, options = {}, environment = Label("@touchstone_popart//:environment"), description = {}, **kwargs):
    """A backend on PopART. Without a Poplar SDK it is skipped, with all that depends on it.

    Args:
        name: The backend's name.
        options: The device and the session's options; docs/popart.md lists them.
        environment: A `python_environment` with the SDK's version of Python, and numpy.
        description: A dict of further keys for its file, such as `optimizer`.
        **kwargs: For `backend`.
    """
    private = {"tags": ["manual"], "testonly": kwargs.get("testonly"), "visibility": ["//visibility:private"]}
    python_binary(
        name = name + "_python",
        module = "touchstone.runtimes.popart.main",
        environment = environment,
        deps = [Label("//tools/touchstone/runtimes/popart")],
        **private
    )
    _enabled(name = name + "_runtime", program = name + "_python", **private)
    backend(
        name = name,
        runtime = name + "_runtime",
        options = json.encode(options),
        description = json.encode(description),
        target_compatible_with = NEEDS_POPLAR_SDK,
        **kwargs
    )
