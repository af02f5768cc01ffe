"""The example workspace, away from the checkout, on both Bazels and from both kinds of source.

By default each Bazel takes one source. `--test_arg=--every_source` tries the other two as well.
"""

import shutil
import subprocess
from pathlib import Path

from absl import flags
from absl.testing import absltest, parameterized

from tests import workspace
from tests.workspace import Workspace

EVERY_SOURCE = flags.DEFINE_bool("every_source", False, "Try each source on each Bazel.")

# What Bazel 9's own tools ask of the registry.
BUILT_IN_MODULES = [
    *("apple_support", "buildozer", "protobuf", "rules_cc", "rules_java"),
    *("rules_license", "rules_python", "rules_shell", "zlib"),
]
HOST_PLATFORM = """
platform(
    name = "host",
    constraint_values = ["//cpu:x86_64", "//os:linux"],
    visibility = ["//visibility:public"],
)
"""


def from_archive(touchstone):
    return "archive", f'urls = ["{workspace.ARCHIVE.as_uri()}"]'


def from_git(touchstone):
    git = ["git", "-C", touchstone, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Touchstone"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    return "git", f'remote = "{touchstone.as_uri()}", commit = "{commit}"'


def use_bazel_7(example, kind, source):
    rule, file = {"archive": ("http_archive", "http"), "git": ("git_repository", "git")}[kind]
    load = f'load("@bazel_tools//tools/build_defs/repo:{file}.bzl", "{rule}")'
    example.edit("WORKSPACE", "local_repository", f"{load}\n{rule}")
    example.edit("WORKSPACE", 'path = "../.."', source)


def use_bazel_9(example, kind, source):
    example.edit("MODULE.bazel", "local_path_override", f"{kind}_override")
    example.edit("MODULE.bazel", 'path = "../.."', source)
    third_party = example.touchstone / "third_party"
    install = [third_party / "installer/main.py", "program", third_party / "locks/bazel9.lock"]
    prefix = subprocess.check_output(["python3", *install], env=example.env, text=True).strip()
    example.launcher = [
        f"{prefix}/bin/bazel-real",
        f"--output_user_root={prefix}/share/bazel",
        f"--server_javabase={prefix}/lib/jvm",
    ]
    example.edit(".bazelrc", "common --noenable_bzlmod", offline_flags(example, prefix))


def offline_flags(example, prefix):
    """Stands empty modules in for the registry, which Touchstone's rules never use."""
    modules = {f"{name}/MODULE.bazel": f'module(name = "{name}")' for name in BUILT_IN_MODULES}
    modules |= {
        "rules_shell/shell/BUILD": "",
        "rules_shell/shell/sh_binary.bzl": "def sh_binary(name, srcs, **_):\n"
        "    native.filegroup(name = name, srcs = srcs)",
        "platforms/MODULE.bazel": 'module(name = "platforms")',
        "platforms/host/BUILD": HOST_PLATFORM,
        "platforms/host/constraints.bzl": 'HOST_CONSTRAINTS = ["@platforms//cpu:x86_64", "@platforms//os:linux"]',  # noqa: E501
    }
    folder = Workspace(workspace.scratch_folder())
    (shipped,) = Path(prefix).glob("share/bazel/install/*/platforms")
    for part in ("cpu", "os"):
        shutil.copytree(shipped / part, folder.root / "platforms" / part)
    folder.write(modules)
    names = [*BUILT_IN_MODULES, "platforms"]
    return "\n".join(f"common --override_module={name}={folder.root / name}" for name in names)


class ExampleTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("bazel_7_from_an_archive", use_bazel_7, from_archive, True),
        ("bazel_7_from_git", use_bazel_7, from_git, False),
        ("bazel_9_from_an_archive", use_bazel_9, from_archive, False),
        ("bazel_9_from_git", use_bazel_9, from_git, True),
    )
    def test_example(self, use_bazel, source, by_default):
        if not (by_default or EVERY_SOURCE.value):
            self.skipTest("needs --every_source")
        touchstone = workspace.checkout()
        root = shutil.copytree(touchstone / "examples/own_models", workspace.scratch_folder() / "x")
        example = Workspace(root, touchstone)
        use_bazel(example, *source(touchstone))
        self.addCleanup(example.close)

        self.assertIn("6 tests pass", example.bazel("test", "//..."))
        example.bazel("run", "@touchstone//:report", "--", f"--markdown={root}/summary.md")
        self.assertIn("1.27.0", (root / "summary.md").read_text())

        example.edit("backends/tiny/engine.py", "np.maximum(x, 0)", "np.maximum(x, 1e-3)")
        self.assertIn("MISMATCH    ranker on tiny", example.bazel("test", "//...", status=3))


if __name__ == "__main__":
    absltest.main()
