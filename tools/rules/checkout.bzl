"""This checkout as one file, for the tests that lint it or build with it elsewhere."""

_PARTS = [
    ".bazelignore",
    ".bazelrc",
    ".bazelversion",
    ".ci",
    ".github",
    "BUILD.bazel",
    "MODULE.bazel",
    "README.md",
    "WORKSPACE",
    "backends",
    "bazelw",
    "benchmarks",
    "docs",
    "examples",
    "goldens",
    "models",
    "pyproject.toml",
    "tests",
    "third_party",
    "tools",
]
_MAX_DEPTH = 16

def _is_generated(name):
    return name.startswith("bazel-") or name.endswith(("__pycache__", "_cache", ".bazel.lock"))

def _checkout_archive_impl(ctx):
    root = ctx.path(Label("//:BUILD.bazel")).dirname
    level, files = [root.get_child(part) for part in _PARTS], []
    for _ in range(_MAX_DEPTH):
        for path in level:
            ctx.watch(path)
        files += [path for path in level if path.exists and not path.is_dir]
        level = [c for path in level if path.is_dir for c in path.readdir() if not _is_generated(c.basename)]
    ctx.file("files", "\n".join(sorted([str(path).removeprefix(str(root) + "/") for path in files])))
    same_bytes_anywhere = ["--mtime=@946684800", "--owner=0", "--group=0", "--numeric-owner", "--mode=go=rX"]
    result = ctx.execute(["tar", "-cf", "touchstone.tar", "-C", root, "-T", ctx.path("files")] + same_bytes_anywhere)
    if result.return_code:
        fail(result.stderr)
    ctx.file("BUILD.bazel", 'exports_files(["touchstone.tar"])\n')

checkout_archive = repository_rule(
    doc = "The sources as `//:touchstone.tar`. A glob could not do it, since it stops at packages.",
    implementation = _checkout_archive_impl,
)
