"""A Python interpreter with the libraries of one lock."""

EnvironmentInfo = provider(
    doc = "What it takes to run Python in a locked environment.",
    fields = {
        "files": "depset[File]: what an action or a test must declare.",
        "python": "File: the interpreter.",
        "stamp": "File: a record of all that is installed. The libraries are in `site/` beside it.",
    },
)

def _environment_impl(ctx):
    files = depset([ctx.file.python, ctx.file.stamp] + ctx.files.contents)
    return [EnvironmentInfo(files = files, python = ctx.file.python, stamp = ctx.file.stamp)]

_environment = rule(
    implementation = _environment_impl,
    attrs = {
        "contents": attr.label_list(allow_files = True),
        "python": attr.label(allow_single_file = True, mandatory = True),
        "stamp": attr.label(allow_single_file = True, mandatory = True),
    },
)

def environment(name, python, stamp, contents):
    """Declares what `python_environment` has installed.

    Locally the stamp stands for the environment in cache keys, which spares each sandbox tens of
    thousands of files. A remote worker has nothing installed, so it is sent them all.

    Args:
        name: The target's name.
        python: The interpreter.
        stamp: A file that changes whenever anything installed does.
        contents: Every file of the interpreter and the libraries.
    """
    _environment(
        name = name,
        python = python,
        stamp = stamp,
        contents = select({
            Label("//tools:ships_environments"): contents,
            "//conditions:default": [],
        }),
        visibility = ["//visibility:public"],
    )
