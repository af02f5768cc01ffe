"""What runs on PopART: the suites' tests, the tests of debug info, and the recording of gaps."""

load(":backend.bzl", "BackendInfo")
load(":commands.bzl", "label_text", "source_path")
load(":cpu.bzl", "CPU_ATTRS")
load(":environment.bzl", "EnvironmentInfo")
load(":goldens.bzl", "GoldensInfo")
load(":launcher.bzl", "runfile", "shell_quote")
load(":popart_backend.bzl", "NEEDS_POPLAR_SDK")
load(":python.bzl", "BOOT_ATTRS", "PythonInfo", "python_executable")
load(":suites.bzl", "suite_tests")

# The SDK stays where the user has it, which neither a sandbox nor another machine need see.
_LOCAL = ["no-remote-exec", "no-sandbox"]

# Poplar compiles each case, which takes far longer than running it.
_SLOW = {"case_timeout": 600, "shard_count": 4, "size": "medium", "timeout": "eternal"}

def _debug_info_test_impl(ctx):
    settings = {
        "builder": str(ctx.attr.builder),
        "case": ctx.attr.case,
        "format": ctx.attr.format,
        "label": label_text(ctx.label),
        "min_contexts": ctx.attr.min_contexts,
    }
    args = [shell_quote("--{}={}".format(*item)) for item in settings.items()]
    args += [shell_quote("--expect=" + name) for name in ctx.attr.expect]
    args.append("--backend=" + runfile(ctx.attr.backend[BackendInfo].description))
    args.append("--goldens=" + runfile(ctx.attr.goldens[GoldensInfo].folder))
    return [python_executable(
        ctx,
        ctx.attr._environment[EnvironmentInfo],
        ctx.attr._program[PythonInfo],
        "touchstone.bazel.popart.debug_check",
        args,
        data = [ctx.attr.backend, ctx.attr.goldens],
    )]

_debug_info_test = rule(
    implementation = _debug_info_test_impl,
    attrs = BOOT_ATTRS | CPU_ATTRS | {
        "backend": attr.label(doc = "A `popart_backend`.", providers = [BackendInfo], mandatory = True),
        "builder": attr.bool(doc = "Make the model anew with PopART's Builder, in place of loading its file."),
        "case": attr.string(doc = "The case to run.", mandatory = True),
        "expect": attr.string_list(doc = "Names that some context must have."),
        "format": attr.string(doc = "The debug file's format.", default = "json", values = ["json", "cbor"]),
        "goldens": attr.label(doc = "The `popart_goldens` that has the case.", providers = [GoldensInfo], mandatory = True),
        "min_contexts": attr.int(doc = "The fewest contexts allowed.", default = 1),
        "_program": attr.label(default = "//tools/touchstone/bazel/popart:debug_check"),
        "_environment": attr.label(default = "@touchstone_cli//:environment"),
    },
    test = True,
)

def popart_debug_info_test(name, tags = [], timeout = "long", **kwargs):
    """Runs one case with PopART's debug info captured, and checks its values and that file.

    Args:
        name: The test's name.
        tags: As for every test.
        timeout: As for every test.
        **kwargs: `backend`, `goldens`, `case`, and the rest that docs/popart.md lists.
    """
    _debug_info_test(name = name, tags = tags + _LOCAL, timeout = timeout, target_compatible_with = NEEDS_POPLAR_SDK, **kwargs)

def _record_impl(ctx):
    args = [
        word
        for backend, folder in ctx.attr.gaps_folders.items()
        for goldens, suite in ctx.attr.suites.items()
        for word in (
            shell_quote(source_path(ctx.label, "{}/{}.toml".format(folder, suite))),
            runfile(backend[BackendInfo].description),
            runfile(goldens[GoldensInfo].folder),
        )
    ]
    return [python_executable(
        ctx,
        ctx.attr._environment[EnvironmentInfo],
        ctx.attr._program[PythonInfo],
        "touchstone.bazel.popart.record",
        ["--case_timeout={}".format(ctx.attr.case_timeout)] + args,
        data = ctx.attr.gaps_folders.keys() + ctx.attr.suites.keys(),
    )]

_record = rule(
    implementation = _record_impl,
    attrs = BOOT_ATTRS | {
        "case_timeout": attr.int(),
        "gaps_folders": attr.label_keyed_string_dict(providers = [BackendInfo]),
        "suites": attr.label_keyed_string_dict(providers = [GoldensInfo]),
        "_program": attr.label(default = "//tools/touchstone/bazel/popart:record"),
        "_environment": attr.label(default = "@touchstone_onnx//:environment"),
    },
    executable = True,
)

def popart_suite_tests(name, backends, suites, goldens, tags = [], **kwargs):
    """Declares `suite_tests` for each backend, and `<name>.record`, which writes their known gaps.

    Args:
        name: Of a test suite with all whose suites are not tagged.
        backends: `popart_backend` targets. The known gaps of each are in `gaps/<backend>/`.
        suites: The list of suites.
        goldens: The package that calls `suite_popart_goldens`.
        tags: For every test.
        **kwargs: For `backend_test`.
    """
    settings = _SLOW | kwargs
    names = {backend: native.package_relative_label(backend).name for backend in backends}
    for backend in backends:
        suite_tests(
            name = "{}_{}".format(name, names[backend]),
            backend = backend,
            suites = suites,
            goldens = goldens,
            gaps = "gaps/" + names[backend],
            tags = tags + _LOCAL,
            target_compatible_with = NEEDS_POPLAR_SDK,
            **settings
        )
    untagged = [suite for suite in suites if not suite.tags]
    if untagged:
        native.test_suite(name = name, tests = ["{}_{}".format(name, each) for each in names.values()])
    _record(
        name = name + ".record",
        case_timeout = settings["case_timeout"],
        gaps_folders = {backend: "gaps/" + names[backend] for backend in backends},
        suites = {"{}:{}".format(goldens, part): suite.name for suite in untagged for part in suite.parts},
        tags = ["manual"],
        testonly = True,
    )
