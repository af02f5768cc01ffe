"""The rule that packs goldens for other runners."""

load(":environment.bzl", "EnvironmentInfo")
load(":python.bzl", "BOOT_ATTRS")
load(":worker.bzl", "run_worker", "worker_args")

def _test_vectors_impl(ctx):
    for file in ctx.files.goldens:
        if not file.is_directory:
            fail("goldens takes `goldens` targets, or a filegroup of them, but got " + file.short_path)
    archive = ctx.actions.declare_file(ctx.label.name + ".tar.gz")
    args = worker_args(ctx)
    args.add(archive)
    args.add_all(ctx.files.goldens, expand_directories = False)
    run_worker(
        ctx,
        ctx.attr._environment[EnvironmentInfo],
        [ctx.attr._packer],
        "touchstone.bazel.vectors_action",
        args,
        inputs = ctx.files.goldens,
        outputs = [archive],
        mnemonic = "TouchstoneVectors",
        progress_message = "Packing %{output}",
    )
    return [DefaultInfo(files = depset([archive]))]

test_vectors = rule(
    doc = "Goldens as `<name>.tar.gz`, in ONNX's test-data layout, for runners other than ours.",
    implementation = _test_vectors_impl,
    attrs = BOOT_ATTRS | {
        "goldens": attr.label_list(doc = "`goldens` targets, or filegroups of them.", allow_empty = False),
        "_environment": attr.label(default = "@touchstone_onnx//:environment"),
        "_packer": attr.label(default = "//tools/touchstone/bazel:vectors"),
    },
)
