"""Makes the kind of CPU that runs a test part of that test's cache key."""

load(":flag.bzl", "FlagInfo")
load(":launcher.bzl", "runfile")

CPU_ATTRS = {
    "_cpu_nonce": attr.label(default = "@touchstone_cpu//:nonce", allow_single_file = True),
    "_cpu_script": attr.label(default = "//tools/rules:cpu_kind.sh", allow_single_file = True),
    "_host_cpu": attr.label(default = "@touchstone_cpu//:kind", allow_single_file = True),
    "_is_remote": attr.label(default = "//tools:ship_environments"),
}

def cpu_guard(ctx):
    """The start of a command that runs only on the kind of CPU that is in the test's key.

    Args:
        ctx: The context of a test rule that has CPU_ATTRS.

    Returns:
        A list of shell words, and a list of the runfiles that they need.
    """
    kind = _worker_kind(ctx) if ctx.attr._is_remote[FlagInfo].value else ctx.file._host_cpu
    files = [ctx.file._cpu_script, kind]
    return ["/bin/sh"] + [runfile(file) for file in files], files

def _worker_kind(ctx):
    """Asks a worker. The action has the test's tags and `exec_properties`, so it goes where the test will."""
    kind = ctx.actions.declare_file(ctx.label.name + ".cpu_kind")
    ctx.actions.run_shell(
        command = '/bin/sh "$1" >"$2"',
        arguments = [ctx.file._cpu_script.path, kind.path],
        inputs = [ctx.file._cpu_script, ctx.file._cpu_nonce],  # No earlier server's answer is used.
        outputs = [kind],
        execution_requirements = {"no-cache": "1"},
        use_default_shell_env = True,
        mnemonic = "TouchstoneCpuKind",
        progress_message = "Asking which kind of CPU runs %{label}",
    )
    return kind
