"""Targets for the parts of Touchstone's own Python package."""

load(":python.bzl", "python_library", "python_test")

def library(name, srcs = None, exclude = [], deps = [], testonly = False, **kwargs):
    """A part of the package: `srcs`, or else every module in the folder but tests and `exclude`."""
    for_tests = ["**/*_test.py"] + ([] if testonly else ["**/testing.py"])
    python_library(
        name = name,
        srcs = native.glob(srcs or ["*.py"], exclude = for_tests + exclude),
        testonly = testonly,
        root = "tools",
        deps = deps + [Label("//tools/touchstone")],
        visibility = ["//visibility:public"],
        **kwargs
    )

def unit_tests(name, deps, srcs = ["**/*_test.py"], exclude = [], root = "tools", **kwargs):
    """A test for each test module, and the test suite `name`. They can import a `testing.py`.

    Args:
        name: The test suite's name.
        deps: What the tests import.
        srcs: Patterns for the test modules.
        exclude: Patterns for those to leave out.
        root: The folder that imports start from.
        **kwargs: For `python_test`.
    """
    files = native.glob(srcs, exclude = exclude)
    helpers = native.glob(["**/testing.py"], allow_empty = True)
    for file in files:
        path = "{}/{}".format(native.package_name(), file).removeprefix(root + "/")
        python_test(
            name = file.removesuffix(".py"),
            srcs = [file] + helpers,
            module = path.removesuffix(".py").replace("/", "."),
            root = root,
            environment = Label("@touchstone_dev//:environment"),
            deps = deps,
            **kwargs
        )
    native.test_suite(name = name, tests = [file.removesuffix(".py") for file in files])

# What an installer needs to find the user's cache, registries and certificates.
_USER_SETTINGS = [
    "CI",
    "HOME",
    "HTTPS_PROXY",
    "NO_PROXY",
    "PATH",
    "PIP_CERT",
    "PIP_CONFIG_FILE",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_INDEX_URL",
    "SSL_CERT_FILE",
    "TOUCHSTONE_CACHE",
    "TOUCHSTONE_CONDA_MIRROR",
    "XDG_CACHE_HOME",
    "https_proxy",
    "no_proxy",
]

def end_to_end_test(name, deps = [], **kwargs):
    """The test `<name>.py`, which runs Bazel or pip outside the sandbox and shares what is installed."""
    python_test(
        name = name,
        srcs = [name + ".py"],
        module = "{}.{}".format(native.package_name().replace("/", "."), name),
        environment = Label("@touchstone_dev//:environment"),
        deps = deps + [Label("//tests:workspace")],
        env_inherit = _USER_SETTINGS,
        tags = ["end_to_end", "no-remote", "no-sandbox"],
        timeout = "eternal",
        **kwargs
    )
