"""The little of Python that Touchstone needs. rules_python would have to be downloaded."""

load(":cpu.bzl", "CPU_ATTRS", "cpu_guard")
load(":environment.bzl", "EnvironmentInfo")
load(":launcher.bzl", "runfile", "shell_quote", "write_launcher")

PythonInfo = provider(
    doc = "Python sources, with all that they import.",
    fields = {
        "files": "depset[File]: sources and data.",
        "roots": "depset[struct]: folders for `sys.path`, each with a `path` and a `short_path`.",
    },
)

BOOT_ATTRS = {"_boot": attr.label(default = "//tools/rules:boot.py", allow_single_file = True)}

# No site-packages of the user's or the interpreter's own, and no bytecode among the sources.
_PYTHON_FLAGS = ["-s", "-S", "-B"]

# One order for sets, and one thread: both change the last bits of results.
PYTHON_ENV = {
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}

def import_root(label, folder = ""):
    """A folder of the repository that holds `label`, as an entry of `PythonInfo.roots`."""
    repository = "../" + label.workspace_name if label.workspace_name else "."
    return struct(
        path = "/".join([label.workspace_root or ".", folder]),
        short_path = "/".join([repository, folder]),
    )

def merge(targets, files = [], roots = []):
    """The PythonInfo of `targets` together, with further files and roots."""
    return PythonInfo(
        files = depset(files, transitive = [target[PythonInfo].files for target in targets]),
        roots = depset(roots, transitive = [target[PythonInfo].roots for target in targets]),
    )

def python_command(ctx, environment, code, module, locate):
    """The words that run a module, and the files that they need.

    Args:
        ctx: The context of a rule that has BOOT_ATTRS.
        environment: An EnvironmentInfo.
        code: A PythonInfo.
        module: The module to run as `__main__`.
        locate: Gives the word for a file or a root.

    Returns:
        A list of strings and a depset of files.
    """
    words = [locate(environment.python)] + _PYTHON_FLAGS
    words += [locate(path) for path in [ctx.file._boot, environment.stamp] + code.roots.to_list()]
    files = depset([ctx.file._boot], transitive = [environment.files, code.files])
    return words + ["--", module], files

def python_executable(ctx, environment, code, module, args = [], files = [], data = [], prefix = []):
    """Makes the target run a module.

    Args:
        ctx: The context of an executable or test rule that has BOOT_ATTRS. If it also has
            CPU_ATTRS, the kind of CPU is part of the test's cache key.
        environment: An EnvironmentInfo.
        code: A PythonInfo.
        module: The module to run as `__main__`.
        args: Its first arguments, as shell words.
        files: Further runfiles.
        data: Targets whose files and runfiles it needs.
        prefix: Shell words to put before the interpreter.

    Returns:
        The target's DefaultInfo.
    """
    words, needed = python_command(ctx, environment, code, module, runfile)
    guard, guard_files = cpu_guard(ctx) if hasattr(ctx.attr, "_host_cpu") else ([], [])
    runfiles = ctx.runfiles(
        files + guard_files,
        transitive_files = depset(transitive = [needed] + [t[DefaultInfo].files for t in data]),
    ).merge_all([target[DefaultInfo].default_runfiles for target in data])
    return DefaultInfo(executable = write_launcher(ctx, guard + prefix + words + args, PYTHON_ENV), runfiles = runfiles)

def _python_library_impl(ctx):
    files = ctx.files.srcs + ctx.files.data
    return [
        DefaultInfo(files = depset(ctx.files.srcs)),
        merge(ctx.attr.deps, files, [import_root(ctx.label, ctx.attr.root)]),
    ]

_LIBRARY_ATTRS = {
    "data": attr.label_list(doc = "Files that it reads.", allow_files = True),
    "deps": attr.label_list(doc = "The libraries that it imports.", providers = [PythonInfo]),
    "root": attr.string(doc = "The folder that imports start from, within the repository."),
    "srcs": attr.label_list(doc = "Its modules.", allow_files = [".py"]),
}

python_library = rule(
    doc = "Python modules for model sources or runtimes to import.",
    implementation = _python_library_impl,
    attrs = _LIBRARY_ATTRS,
    provides = [PythonInfo],
)

def _python_program_impl(ctx):
    code = merge(ctx.attr.deps, ctx.files.srcs, [import_root(ctx.label, ctx.attr.root)])
    args = [runfile(file) for file in ctx.files.path_args]
    args = [shell_quote(arg) for arg in ctx.attr.fixed_args] + args
    data = ctx.attr.data + ctx.attr.path_args
    environment = ctx.attr.environment[EnvironmentInfo]
    prefix = []
    if getattr(ctx.attr, "emulator", None):
        prefix = ["/bin/sh", runfile(ctx.file._emulate), runfile(ctx.file.emulator), shell_quote(ctx.attr.cpu)]
        data += [ctx.attr._emulate, ctx.attr.emulator]
    return [
        python_executable(ctx, environment, code, ctx.attr.module, args, data = data, prefix = prefix),
        RunEnvironmentInfo(inherited_environment = getattr(ctx.attr, "env_inherit", [])),
    ]

_PROGRAM_ATTRS = _LIBRARY_ATTRS | BOOT_ATTRS | {
    "environment": attr.label(
        doc = "The `python_environment` to run in.",
        providers = [EnvironmentInfo],
        mandatory = True,
    ),
    "fixed_args": attr.string_list(doc = "Its first arguments, however it is started."),
    "module": attr.string(doc = "The module to run, such as `my_runtime.main`.", mandatory = True),
    "path_args": attr.label_list(doc = "Files whose paths follow `fixed_args`.", allow_files = True),
}

python_binary = rule(
    doc = "A Python program in a locked environment, such as a runtime.",
    implementation = _python_program_impl,
    attrs = _PROGRAM_ATTRS,
    executable = True,
)

python_runtime = rule(
    doc = "A `python_binary` that may run on an emulated CPU.",
    implementation = _python_program_impl,
    attrs = _PROGRAM_ATTRS | {
        "cpu": attr.string(),
        "emulator": attr.label(allow_single_file = True),
        "_emulate": attr.label(default = "//tools/touchstone/runtimes:emulate.sh", allow_single_file = True),
    },
    executable = True,
)

python_test = rule(
    doc = "A Python test in a locked environment.",
    implementation = _python_program_impl,
    attrs = _PROGRAM_ATTRS | CPU_ATTRS | {"env_inherit": attr.string_list(doc = "Variables to pass on to it.")},
    test = True,
)
