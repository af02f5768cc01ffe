"""What goes into the commands that a failing test prints."""

def bazel_command(ctx):
    """How to reach this target, with `{}` in place of `test` or `run`."""
    if Label("//:bazelw").workspace_name:
        return "bazel {}"  # In another repository, which has neither our wrapper nor our configs.
    return "./bazelw {}" + "".join([" --config=" + name for name in _configs(ctx.attr.tags)])

def _configs(tags):
    if "architectures" in tags:
        return ["architectures"]  # This one selects its targets on the further engines too.
    return [tag for tag in ("pretrained", "engines") if tag in tags]

def label_text(label):
    """A label as people type it."""
    return str(label) if label.workspace_name else "//{}:{}".format(label.package, label.name)

def source_path(label, name):
    """The path in the workspace of a file in `label`'s package, which need not exist yet."""
    return "/".join([label.package, name]).lstrip("/")
