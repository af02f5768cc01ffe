"""This checkout as one file, for the tests that lint it or build with it elsewhere."""

_PARTS = [
    ".bazelignore",
    ".bazelrc",
    ".bazelversion",
    ".ci",
    ".github",
    "BUILD.bazel",
    "CHANGELOG.md",
    "MODULE.bazel",
    "README.md",
    "WORKSPACE",
    "backends",
    "bazelw",
    "benchmarks",
    "docs",
    "goldens",
    "models",
    "pyproject.toml",
    "tests",
    "third_party",
    "tools",
]
_EXAMPLE = "examples/own_models"  # Taken a part at a time, since Bazel leaves links in it.
_SAME_BYTES_ANYWHERE = ["--sort=name", "--mtime=@946684800", "--owner=0", "--group=0", "--numeric-owner", "--mode=go=rX"]

def _checkout_archive_impl(ctx):
    root = ctx.path(Label("//:BUILD.bazel")).dirname
    example = sorted([path.basename for path in root.get_child(_EXAMPLE).readdir()])
    parts = _PARTS + [_EXAMPLE + "/" + name for name in example if not name.startswith("bazel-")]
    for path in [root.get_child(part) for part in parts]:
        (ctx.watch_tree if path.is_dir else ctx.watch)(path)
    generated = ["--exclude=__pycache__", "--exclude=*.bazel.lock"]
    result = ctx.execute(["tar", "-cf", "touchstone.tar", "-C", root] + _SAME_BYTES_ANYWHERE + generated + parts)
    if result.return_code:
        fail(result.stderr)
    ctx.file("BUILD.bazel", 'exports_files(["touchstone.tar"])\n')

checkout_archive = repository_rule(
    doc = "The sources as `//:touchstone.tar`. A glob could not do it, since it stops at packages.",
    implementation = _checkout_archive_impl,
)
