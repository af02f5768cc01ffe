"""The rule that completes a suite's models into goldens."""

load(":backend.bzl", "BackendInfo")
load(":models.bzl", "ModelsInfo", "add_source")
load(":python.bzl", "BOOT_ATTRS")
load(":worker.bzl", "run_worker", "worker_args")

GoldensInfo = provider(
    doc = "A suite's goldens.",
    fields = {
        "chunk": "string: which part of its suite this is, as `index/count`.",
        "folder": "File: the folder of case folders.",
        "formats": "list[string]: the kinds of model file that its cases have.",
    },
)

def _goldens_impl(ctx):
    models = ctx.attr.models[ModelsInfo]
    source = models.torch_source
    folder = ctx.actions.declare_directory(ctx.label.name)
    libraries = [ctx.attr._torch_oracle if source else ctx.attr._oracle]
    tools = []
    args = worker_args(ctx)
    args.add(folder.path, format = "--out=%s")
    args.add(models.folder.path, format = "--models=%s")
    if source:
        add_source(args, source)
    if ctx.attr.from_backend:
        libraries.append(ctx.attr._harness)
        description = ctx.attr.from_backend[BackendInfo].description
        tools = [ctx.attr.from_backend[DefaultInfo].files_to_run, description]
        args.add(description, format = "--from_backend=%s")
    run_worker(
        ctx,
        models.environment,
        libraries,
        "touchstone.bazel.torch_golden_action" if source else "touchstone.bazel.golden_action",
        args,
        tools,
        inputs = depset([models.folder], transitive = [source.code.files] if source else []),
        outputs = [folder],
        mnemonic = "TouchstoneGoldens",
        progress_message = "Computing the goldens of %{label}",
    )
    return [
        DefaultInfo(files = depset([folder])),
        GoldensInfo(folder = folder, chunk = models.chunk, formats = ["onnx", "pt2"] if source else ["onnx"]),
    ]

goldens = rule(
    doc = "A case folder for each model: inputs, expected values and allowed error.",
    implementation = _goldens_impl,
    attrs = BOOT_ATTRS | {
        "from_backend": attr.label(
            doc = "A backend to take expected values from, for models that the oracle refuses.",
            providers = [BackendInfo],
        ),
        "models": attr.label(
            doc = "An `onnx_models`, `torch_models` or `onnx_file` target.",
            providers = [ModelsInfo],
            mandatory = True,
        ),
        "_harness": attr.label(default = "//tools/touchstone/goldens:backend_values"),
        "_oracle": attr.label(default = "//tools/touchstone/bazel:golden"),
        "_torch_oracle": attr.label(default = "//tools/touchstone/bazel:torch_golden"),
    },
    provides = [GoldensInfo],
)
