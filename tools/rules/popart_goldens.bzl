"""Goldens that are derived from others: those fitted to PopART, and those that check the fitting."""

load(":environment.bzl", "EnvironmentInfo")
load(":goldens.bzl", "GoldensInfo")
load(":python.bzl", "BOOT_ATTRS")
load(":worker.bzl", "run_worker", "worker_args")

def _derive(ctx, module, gaps = [], **action):
    source = ctx.attr.goldens[GoldensInfo]
    folder = ctx.actions.declare_directory(ctx.label.name)
    args = worker_args(ctx)
    args.add(folder.path, format = "--out=%s")
    args.add(source.folder.path, format = "--goldens=%s")
    args.add_all(gaps, format_each = "--gaps=%s")
    environment = ctx.attr._environment[EnvironmentInfo]
    run_worker(ctx, environment, [ctx.attr._action], module, args, inputs = [source.folder] + gaps, outputs = [folder], **action)
    return [
        DefaultInfo(files = depset([folder])),
        GoldensInfo(folder = folder, chunk = source.chunk, formats = ["onnx"]),
    ]

_ATTRS = BOOT_ATTRS | {
    "goldens": attr.label(doc = "The goldens to start from.", providers = [GoldensInfo], mandatory = True),
    "_environment": attr.label(default = "@touchstone_onnx//:environment"),
}

def _popart_goldens_impl(ctx):
    return _derive(
        ctx,
        "touchstone.bazel.popart.fit_action",
        mnemonic = "TouchstonePopartFit",
        progress_message = "Fitting the models of %{label} to PopART",
    )

popart_goldens = rule(
    doc = "Goldens with models that PopART can load, and a predicted gap for each that it cannot.",
    implementation = _popart_goldens_impl,
    attrs = _ATTRS | {"_action": attr.label(default = "//tools/touchstone/bazel/popart:fit")},
    provides = [GoldensInfo],
)

def _conversion_goldens_impl(ctx):
    return _derive(
        ctx,
        "touchstone.bazel.popart.conversion_action",
        [file for file in ctx.files.engine_gaps if file.basename == ctx.attr.suite + ".toml"],
        mnemonic = "TouchstonePopartConversion",
        progress_message = "Preparing the conversion check %{label}",
    )

conversion_goldens = rule(
    doc = "A `popart_goldens` for another engine to run, which tests the conversion with no SDK.",
    implementation = _conversion_goldens_impl,
    attrs = _ATTRS | {
        "engine_gaps": attr.label(doc = "That engine's known-gap files. Those of `suite` carry over."),
        "suite": attr.string(doc = "The suite's name.", mandatory = True),
        "_action": attr.label(default = "//tools/touchstone/bazel/popart:conversion"),
    },
    provides = [GoldensInfo],
)

_PUBLIC = ["//visibility:public"]

def suite_popart_goldens(name, suites, goldens):
    """Declares a `popart_goldens` for each suite. Call it in a package of its own.

    Args:
        name: Of a filegroup with all that is not tagged.
        suites: The list of suites.
        goldens: The package that calls `suite_goldens`, such as `//goldens`.
    """
    for suite in suites:
        for part in suite.parts:
            popart_goldens(name = part, goldens = "{}:{}".format(goldens, part), tags = suite.tags, visibility = _PUBLIC)
    _group(name, suites)

def suite_conversion_goldens(name, suites, goldens, engine_gaps = None):
    """Declares a `conversion_goldens` for each suite. Call it in a package of its own.

    Args:
        name: Of a filegroup with all that is not tagged.
        suites: The list of suites.
        goldens: The package that calls `suite_popart_goldens`.
        engine_gaps: The `<name>_gaps` of the `suite_tests` of the engine that is to run them.
    """
    for suite in suites:
        for part in suite.parts:
            conversion_goldens(
                name = part,
                goldens = "{}:{}".format(goldens, part),
                engine_gaps = engine_gaps,
                suite = suite.name,
                tags = suite.tags,
                visibility = _PUBLIC,
            )
    _group(name, suites)

def _group(name, suites):
    native.filegroup(name = name, srcs = [part for s in suites if not s.tags for part in s.parts], visibility = _PUBLIC)
