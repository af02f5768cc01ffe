"""The test of one suite's goldens on one backend."""

load(":backend.bzl", "BackendInfo")
load(":commands.bzl", "bazel_command", "label_text", "source_path")
load(":cpu.bzl", "CPU_ATTRS")
load(":environment.bzl", "EnvironmentInfo")
load(":goldens.bzl", "GoldensInfo")
load(":launcher.bzl", "runfile", "shell_quote")
load(":python.bzl", "BOOT_ATTRS", "PythonInfo", "python_executable")

def _backend_test_impl(ctx):
    backend = ctx.attr.backend[BackendInfo]
    goldens = ctx.attr.goldens[GoldensInfo]
    if backend.format not in goldens.formats:
        fail("{} runs .{} files, which {} lacks; give it the goldens of a `torch_models`".format(
            ctx.attr.backend.label,
            backend.format,
            ctx.attr.goldens.label,
        ))
    suite = ctx.attr.suite or ctx.attr.goldens.label.name
    new_gaps = source_path(ctx.label, "{}/{}.toml".format(ctx.attr.gaps_folder, suite))
    unsharded = " --test_sharding_strategy=disabled" if ctx.attr.shard_count > 1 else ""  # `run` insists.
    settings = {
        "bazel": bazel_command(ctx) + unsharded,
        "case_timeout": ctx.attr.case_timeout,
        "chunk": goldens.chunk,
        "gaps_source": ctx.file.gaps.short_path if ctx.file.gaps else new_gaps,
        "label": label_text(ctx.label),
        "suite": suite,
    }
    args = [shell_quote("--{}={}".format(*item)) for item in settings.items()]
    args += ["--backend=" + runfile(backend.description), "--goldens=" + runfile(goldens.folder)]
    args += ["--gaps=" + runfile(file) for file in ctx.files.gaps]
    return [python_executable(
        ctx,
        ctx.attr._environment[EnvironmentInfo],
        ctx.attr._harness[PythonInfo],
        "touchstone.bazel.backend_check",
        args,
        files = ctx.files.gaps,
        data = [ctx.attr.backend, ctx.attr.goldens],
    )]

_backend_test = rule(
    implementation = _backend_test_impl,
    attrs = BOOT_ATTRS | CPU_ATTRS | {
        "backend": attr.label(providers = [BackendInfo], mandatory = True),
        "case_timeout": attr.int(default = 60),
        "gaps": attr.label(allow_single_file = [".toml"]),
        "gaps_folder": attr.string(),
        "goldens": attr.label(providers = [GoldensInfo], mandatory = True),
        "suite": attr.string(),
        "_environment": attr.label(default = "@touchstone_onnx//:environment"),
        "_harness": attr.label(default = "//tools/touchstone/bazel:backend_check"),
    },
    test = True,
)

def _explainer_impl(ctx):
    files = [ctx.attr.backend[BackendInfo].description, ctx.attr.goldens[GoldensInfo].folder]
    return [python_executable(
        ctx,
        ctx.attr._environment[EnvironmentInfo],
        ctx.attr._program[PythonInfo],
        "touchstone.bazel.explain_case",
        [runfile(file) for file in files] + [str(ctx.attr.case_timeout)],
        data = [ctx.attr.backend, ctx.attr.goldens],
    )]

_explainer = rule(
    implementation = _explainer_impl,
    attrs = BOOT_ATTRS | {
        "backend": attr.label(providers = [BackendInfo]),
        "case_timeout": attr.int(default = 60),
        "goldens": attr.label(providers = [GoldensInfo]),
        "_program": attr.label(default = "//tools/touchstone/bazel:explain_case"),
        "_environment": attr.label(default = "@touchstone_cli//:environment"),
    },
    executable = True,
)

def backend_test(name, backend, goldens, gaps = None, gaps_folder = "gaps", suite = "", case_timeout = None, **kwargs):
    """Runs each golden on a backend. It passes when every verdict is a pass or a known gap.

    `bazel run <name>.explain -- CASE` says who is at fault in one of its cases.

    Args:
        name: The test's name.
        backend: The backend to test.
        goldens: A `goldens` target.
        gaps: The backend's known gaps on this suite, as a `.toml` file.
        gaps_folder: Where `--update_gaps` starts a file if there is none.
        suite: The suite's name in reports; that of `goldens` by default.
        case_timeout: Seconds after which a case's verdict is `timeout`; 60 by default.
        **kwargs: The attributes of every test, such as `shard_count`.
    """
    _backend_test(
        name = name,
        backend = backend,
        goldens = goldens,
        gaps = gaps,
        gaps_folder = gaps_folder,
        suite = suite,
        case_timeout = case_timeout,
        **kwargs
    )
    _explainer(
        name = name + ".explain",
        backend = backend,
        goldens = goldens,
        case_timeout = case_timeout,
        tags = ["manual"],
        target_compatible_with = kwargs.get("target_compatible_with"),
        testonly = True,
    )
