"""Rules that build a suite's models."""

load(":environment.bzl", "EnvironmentInfo")
load(":python.bzl", "BOOT_ATTRS", "PythonInfo", "import_root", "merge")
load(":worker.bzl", "run_worker", "worker_args")

ModelsInfo = provider(
    doc = "A suite's models and inputs: case folders that still lack their expected values.",
    fields = {
        "chunk": "string: which part of its suite this is, as `index/count`.",
        "environment": "EnvironmentInfo: where the models were built.",
        "folder": "File: the folder of case folders.",
        "torch_source": "For torch models, a struct with the `file` and its `code`; else None.",
    },
)

def _export(ctx, module, args, inputs, chunk = "0/1", torch_source = None):
    folder = ctx.actions.declare_directory(ctx.label.name)
    environment = ctx.attr.environment[EnvironmentInfo]
    args.add(folder.path, format = "--out=%s")
    run_worker(
        ctx,
        environment,
        [ctx.attr._exporter],
        module,
        args,
        inputs = inputs,
        outputs = [folder],
        mnemonic = "TouchstoneModels",
        progress_message = "Building the models of %{label}",
    )
    return [
        DefaultInfo(files = depset([folder])),
        ModelsInfo(folder = folder, chunk = chunk, environment = environment, torch_source = torch_source),
    ]

def add_source(args, source):
    """Adds the flags that load a model source."""
    args.add(source.file, format = "--source=%s")
    args.add_all(source.code.roots, map_each = _path, format_each = "--import_root=%s")

def _path(root):
    return root.path

def _from_source(ctx, module, is_torch):
    if ctx.attr.chunk < 0 or ctx.attr.chunk >= ctx.attr.chunks:
        fail("chunk must be from 0 to chunks - 1, such as `chunk = 0, chunks = 2`")
    roots = [import_root(target.label) for target in [ctx.attr.src] + ctx.attr.data]
    code = merge(ctx.attr.deps, [ctx.file.src] + ctx.files.data, roots)
    source = struct(file = ctx.file.src, code = code)
    chunk = "{}/{}".format(ctx.attr.chunk, ctx.attr.chunks)
    args = worker_args(ctx)
    add_source(args, source)
    args.add(chunk, format = "--chunk=%s")
    return _export(ctx, module, args, code.files, chunk, source if is_torch else None)

def _tool_attrs(environment, exporter):
    return BOOT_ATTRS | {
        "environment": attr.label(
            doc = "The `python_environment` to build in, for other versions or further libraries.",
            default = environment,
            providers = [EnvironmentInfo],
        ),
        "_exporter": attr.label(default = exporter),
    }

_ONNX_TOOLS = _tool_attrs("@touchstone_onnx//:environment", "//tools/touchstone/bazel:export")
_TORCH_TOOLS = _tool_attrs("@touchstone_torch//:environment", "//tools/touchstone/bazel:torch_models")

_SOURCE_ATTRS = {
    "chunk": attr.int(doc = "Which of the `chunks` to build, from 0."),
    "chunks": attr.int(doc = "How many parts the suite is split into.", default = 1),
    "data": attr.label_list(doc = "Files that the source finds with `data_path`.", allow_files = True),
    "deps": attr.label_list(doc = "The `python_library` targets that it imports.", providers = [PythonInfo]),
    "src": attr.label(doc = "The source that defines `suite`.", allow_single_file = [".py"], mandatory = True),
}

onnx_models = rule(
    doc = "The models of a Python source that does not use torch.",
    implementation = lambda ctx: _from_source(ctx, "touchstone.bazel.export_action", is_torch = False),
    attrs = _SOURCE_ATTRS | _ONNX_TOOLS,
    provides = [ModelsInfo],
)

torch_models = rule(
    doc = "The models of a Python source of torch modules: ONNX exports and `.pt2` programs.",
    implementation = lambda ctx: _from_source(ctx, "touchstone.bazel.torch_models_action", is_torch = True),
    attrs = _SOURCE_ATTRS | _TORCH_TOOLS,
    provides = [ModelsInfo],
)

def _onnx_file_impl(ctx):
    if ctx.files.expected and not ctx.files.inputs:
        fail("`expected` needs the inputs that it is for; add `inputs = [\"inputs.npz\"]`")
    args = worker_args(ctx)
    args.add(ctx.file.model, format = "--onnx_file=%s")
    args.add(ctx.label.name.rpartition("/")[2], format = "--name=%s")
    args.add_all(ctx.files.inputs, format_each = "--inputs=%s")
    args.add_all(ctx.files.expected, format_each = "--expected=%s")
    args.add_all(["--shape={}={}".format(*item) for item in ctx.attr.shapes.items()])
    args.add_all(["--range={}={}".format(*item) for item in ctx.attr.ranges.items()])
    args.add(ctx.attr.seed, format = "--seed=%s")
    args.add(ctx.attr.sets, format = "--sets=%s")
    args.add(ctx.attr.steps, format = "--steps=%s")
    args.add(ctx.attr.weak, format = "--weak=%s")
    inputs = [ctx.file.model] + ctx.files.data + ctx.files.inputs + ctx.files.expected
    return _export(ctx, "touchstone.bazel.export_action", args, inputs)

onnx_file = rule(
    doc = "One case, named after the target, from an existing `.onnx` file.",
    implementation = _onnx_file_impl,
    attrs = _ONNX_TOOLS | {
        "data": attr.label_list(doc = "The model's external data.", allow_files = True),
        "expected": attr.label_list(doc = "Expected values, in place of the oracle's.", allow_files = True),
        "inputs": attr.label_list(doc = "Inputs, in place of drawn ones: a file for each set.", allow_files = True),
        "model": attr.label(doc = "The model.", allow_single_file = [".onnx"], mandatory = True),
        "ranges": attr.string_dict(doc = 'By input, such as `{"ids": "0:30522"}`; the end is left out.'),
        "seed": attr.int(doc = "For drawn inputs."),
        "sets": attr.int(doc = "How many input sets to draw.", default = 1),
        "shapes": attr.string_dict(doc = 'By input or dimension, such as `{"ids": "1x16", "batch": "2"}`.'),
        "steps": attr.int(doc = "For a decoder with a cache: how many decoding steps follow each input set."),
        "weak": attr.string(doc = "Why it is right that its golden can hardly fail."),
    },
    provides = [ModelsInfo],
)
