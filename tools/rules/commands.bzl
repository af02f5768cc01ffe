"""What goes into the commands that a failing test prints."""

def bazel_command(ctx):
    """How to reach this target, with `{}` in place of `test` or `run`."""
    if Label("//:bazelw").workspace_name:
        return "bazel {}"  # In another repository, which has neither our wrapper nor our configs.
    tags = ["architectures"] if "architectures" in ctx.attr.tags else ["pretrained", "engines"]
    return "./bazelw {}" + "".join([" --config=" + tag for tag in tags if tag in ctx.attr.tags])

def label_text(label):
    """A label as people type it."""
    return str(label) if label.workspace_name else "//{}:{}".format(label.package, label.name)

def source_path(label, name):
    """The path in the workspace of a file in `label`'s package, which need not exist yet."""
    return "/".join([label.package, name]).lstrip("/")
