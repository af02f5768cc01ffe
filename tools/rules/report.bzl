"""The program that turns a workspace's last test run into a page."""

load(":environment.bzl", "EnvironmentInfo")
load(":python.bzl", "BOOT_ATTRS", "PythonInfo", "python_executable")

def _report_impl(ctx):
    # Run from another repository, the program reports on tests there, which have other names.
    declared = {} if ctx.label.workspace_name else {"backends": ctx.attr.backends, "suites": ctx.attr.suites}
    environment = ctx.attr._environment[EnvironmentInfo]
    return [
        python_executable(ctx, environment, ctx.attr._cli[PythonInfo], "touchstone.cli.main", ["report"]),
        RunEnvironmentInfo(environment = {"TOUCHSTONE_DECLARED": json.encode(declared)}),
    ]

report = rule(
    doc = "`touchstone report`, told what exists so that it can mark what has never run.",
    implementation = _report_impl,
    attrs = BOOT_ATTRS | {
        "backends": attr.string_list(doc = "The names of backends. One that has run needs no mention."),
        "suites": attr.string_list(doc = "The names of suites, likewise."),
        "_cli": attr.label(default = "//tools/touchstone/cli"),
        "_environment": attr.label(default = "@touchstone_report//:environment"),
    },
    executable = True,
)
