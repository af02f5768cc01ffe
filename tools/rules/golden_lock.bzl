"""The test that shows when goldens drift."""

load(":commands.bzl", "bazel_command", "label_text", "source_path")
load(":environment.bzl", "EnvironmentInfo")
load(":goldens.bzl", "GoldensInfo")
load(":launcher.bzl", "runfile", "shell_quote")
load(":python.bzl", "BOOT_ATTRS", "PythonInfo", "python_executable")

def _golden_lock_test_impl(ctx):
    new_lock = source_path(ctx.label, ctx.label.name.removesuffix("_lock") + ".lock")
    accept = "{} {} -- --accept".format(bazel_command(ctx).format("run"), label_text(ctx.label))
    args = [
        shell_quote("--accept_command=" + accept),
        shell_quote("--lock_source=" + (ctx.file.lock.short_path if ctx.file.lock else new_lock)),
    ]
    args += ["--lock=" + runfile(file) for file in ctx.files.lock]
    args += ["--goldens=" + runfile(target[GoldensInfo].folder) for target in ctx.attr.goldens]
    return [python_executable(
        ctx,
        ctx.attr._environment[EnvironmentInfo],
        ctx.attr._checker[PythonInfo],
        "touchstone.bazel.lock_check",
        args,
        files = ctx.files.lock,
        data = ctx.attr.goldens,
    )]

golden_lock_test = rule(
    doc = "Fails when a golden has moved from its lock, or is weak with no reason given.",
    implementation = _golden_lock_test_impl,
    attrs = BOOT_ATTRS | {
        "goldens": attr.label_list(doc = "The suite's `goldens`.", providers = [GoldensInfo], allow_empty = False),
        "lock": attr.label(
            doc = "The lock. Without one the test fails, and `--accept` writes `<suite>.lock` for `<suite>_lock`.",
            allow_single_file = [".lock"],
        ),
        "_checker": attr.label(default = "//tools/touchstone/bazel:lock_check"),
        "_environment": attr.label(default = "@touchstone_onnx//:environment"),
    },
    test = True,
)
