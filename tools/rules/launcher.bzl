"""The script that starts a program from its runfiles."""

# The script runs from bazel-bin, beside its own runfiles, or from within another program's.
_SCRIPT = """#!/bin/sh
case $0 in /*) self=$0 ;; *) self=$PWD/$0 ;; esac
if [ -d "$self.runfiles" ]; then runfiles=$self.runfiles; else runfiles=${{self%.runfiles/*}}.runfiles; fi
root=$runfiles/{workspace}
unset PYTHONHOME PYTHONPATH PYTHONOPTIMIZE PYTHONWARNINGS PYTHONPYCACHEPREFIX
{exports}
exec {command} "$@"
"""

def shell_quote(text):
    return "'" + text.replace("'", "'\\''") + "'"

def runfile(file):
    """The shell word for a file in the launcher's runfiles."""
    return '"$root"/' + shell_quote(file.short_path)

def write_launcher(ctx, words, env = {}):
    """Declares the target's executable.

    Args:
        ctx: The context of an executable or test rule.
        words: The command, as shell words. The launcher's own arguments follow them.
        env: Its environment variables.

    Returns:
        The File.
    """
    launcher = ctx.actions.declare_file(ctx.label.name)
    script = _SCRIPT.format(
        workspace = ctx.workspace_name,
        exports = "\n".join(["export {}={}".format(k, shell_quote(v)) for k, v in env.items()]),
        command = " ".join(words),
    )
    ctx.actions.write(launcher, script, is_executable = True)
    return launcher
