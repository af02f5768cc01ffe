"""The test that a converted model is still the same model."""

load(":environment.bzl", "EnvironmentInfo")
load(":launcher.bzl", "runfile", "shell_quote")
load(":python.bzl", "BOOT_ATTRS", "PythonInfo", "merge", "python_executable")

# Under `bazel run` there may be no such folder.
_OUTPUTS = '${{TEST_UNDECLARED_OUTPUTS_DIR:+--{}="$TEST_UNDECLARED_OUTPUTS_DIR/{}"}}'

def _conversion_test_impl(ctx):
    flags = ["--shape={}={}".format(*item) for item in ctx.attr.shapes.items()]
    flags += ["--range={}={}".format(*item) for item in ctx.attr.ranges.items()]
    flags += [
        "--{}={}".format(name.replace("_", "-"), getattr(ctx.attr, name))
        for name in ("case", "min_cosine", "min_snr", "seed", "sets", "steps")
        if getattr(ctx.attr, name)
    ]
    flags += ["--strict"] if ctx.attr.strict else []
    args = ["compare", runfile(ctx.file.original), runfile(ctx.file.converted)]
    args += ["--inputs=" + runfile(file) for file in ctx.files.inputs]
    args += [shell_quote(flag) for flag in flags]
    args += [_OUTPUTS.format("html", "comparison.html"), _OUTPUTS.format("out", "repro")]
    program = python_executable(
        ctx,
        ctx.attr.environment[EnvironmentInfo],
        merge([ctx.attr._command] + ctx.attr.deps, [], []),
        "touchstone.cli.main",
        args,
        files = [ctx.file.original, ctx.file.converted] + ctx.files.inputs + ctx.files.data,
    )

    # This variable makes the command leave comparison.json for the report.
    return [program, RunEnvironmentInfo(environment = {"TOUCHSTONE_CONVERSION_TEST": "1"})]

_conversion_test = rule(
    implementation = _conversion_test_impl,
    attrs = BOOT_ATTRS | {
        "case": attr.string(),
        "converted": attr.label(allow_single_file = [".onnx"], mandatory = True),
        "data": attr.label_list(allow_files = True),
        "deps": attr.label_list(providers = [PythonInfo]),
        "environment": attr.label(providers = [EnvironmentInfo], mandatory = True),
        "inputs": attr.label_list(allow_files = True),
        "min_cosine": attr.string(),
        "min_snr": attr.string(),
        "original": attr.label(allow_single_file = [".onnx", ".pt2", ".py"], mandatory = True),
        "ranges": attr.string_dict(),
        "seed": attr.int(),
        "sets": attr.int(),
        "shapes": attr.string_dict(),
        "steps": attr.int(),
        "strict": attr.bool(),
        "_command": attr.label(default = "//tools/touchstone/cli:compare"),
    },
    test = True,
)

def conversion_test(name, original, converted, min_snr = None, min_cosine = None, environment = None, **kwargs):
    """Fails when a converted model is `different` from its original, or misses a threshold.

    Its undeclared outputs are the page `comparison.html` and, for a different model, `repro/`.

    Args:
        name: The test's name.
        original: An `.onnx` or `.pt2` file, or a Python source of cases.
        converted: An `.onnx` file.
        min_snr: The least SNR of any output, in decibels. Starlark's floats will do, or text.
        min_cosine: The least cosine of any output with the original's.
        environment: The `python_environment` to run in. By default it has torch only if the label
            `original` ends in `.pt2` or `.py`.
        **kwargs: `inputs`, `shapes`, `ranges`, `seed`, `sets`, `steps` and `data`, as for `onnx_file`;
            `case` and `deps` for a source; `strict`, which fails a weak comparison; and the
            attributes of every test.
    """
    library = "torch" if str(original).endswith((".pt2", ".py")) else "onnx"
    _conversion_test(
        name = name,
        original = original,
        converted = converted,
        min_snr = None if min_snr == None else str(min_snr),
        min_cosine = None if min_cosine == None else str(min_cosine),
        environment = environment or Label("@touchstone_{}//:environment".format(library)),
        **kwargs
    )
