"""The test of the kernels that a source declares."""

load(":commands.bzl", "bazel_command", "label_text", "source_path")
load(":cpu.bzl", "CPU_ATTRS")
load(":environment.bzl", "EnvironmentInfo")
load(":launcher.bzl", "runfile", "shell_quote")
load(":python.bzl", "BOOT_ATTRS", "PythonInfo", "import_root", "merge", "python_executable")

def _running(ctx, module, args, files = []):
    roots = [import_root(target.label) for target in [ctx.attr.src] + ctx.attr.data]
    code = merge(ctx.attr.deps + [ctx.attr._program], [ctx.file.src] + ctx.files.data, roots)
    return [python_executable(ctx, ctx.attr.environment[EnvironmentInfo], code, module, args, files)]

def _kernel_test_impl(ctx):
    unsharded = " --test_sharding_strategy=disabled" if ctx.attr.shard_count > 1 else ""  # `run` insists.
    settings = {
        "bazel": bazel_command(ctx) + unsharded,
        "case_timeout": ctx.attr.call_timeout,
        "gaps_source": ctx.file.gaps.short_path if ctx.file.gaps else source_path(ctx.label, ctx.label.name + ".toml"),
        "label": label_text(ctx.label),
        "suite": ctx.label.name,
    }
    args = [shell_quote("--{}={}".format(*item)) for item in settings.items()]
    args += ["--goldens=" + runfile(ctx.file.src)] + ["--gaps=" + runfile(file) for file in ctx.files.gaps]
    return _running(ctx, "touchstone.bazel.backend_check", args, ctx.files.gaps)

def _explainer_impl(ctx):
    return _running(ctx, "touchstone.bazel.explain_case", ["''", runfile(ctx.file.src), str(ctx.attr.call_timeout)])

def _attrs(program):
    return BOOT_ATTRS | {
        "call_timeout": attr.int(),
        "data": attr.label_list(allow_files = True),
        "deps": attr.label_list(providers = [PythonInfo]),
        "environment": attr.label(providers = [EnvironmentInfo], default = "@touchstone_cli//:environment"),
        "src": attr.label(allow_single_file = [".py"], mandatory = True),
        "_program": attr.label(default = program),
    }

_kernel_test = rule(
    implementation = _kernel_test_impl,
    attrs = _attrs("//tools/touchstone/bazel:kernel_check") | CPU_ATTRS | {"gaps": attr.label(allow_single_file = [".toml"])},
    test = True,
)

_explainer = rule(
    implementation = _explainer_impl,
    attrs = _attrs("//tools/touchstone/bazel:explain_case"),
    executable = True,
)

def kernel_test(name, src, deps = [], data = [], environment = None, gaps = None, call_timeout = 300, **kwargs):
    """Checks each kernel of a source against its reference, in a child process.

    It passes when every verdict is a pass or a known gap. `bazel run <name>.explain -- CASE` finds
    the smallest input that one of them fails.

    Args:
        name: The test's name, and that of its suite in reports.
        src: The source, which calls `suite.kernel`.
        deps: The `python_library` targets that it imports.
        data: Files that it finds with `data_path`.
        environment: A `python_environment` with further libraries, such as Triton, beside Touchstone's own.
        gaps: Its known gaps, as a `.toml` file.
        call_timeout: Seconds after which one call of a kernel gives the verdict `timeout`.
        **kwargs: The attributes of every test, such as `shard_count`.
    """
    shared = {"call_timeout": call_timeout, "data": data, "deps": deps, "environment": environment, "src": src}
    _kernel_test(name = name, gaps = gaps, **(shared | kwargs))
    _explainer(name = name + ".explain", tags = ["manual"], testonly = True, **shared)
