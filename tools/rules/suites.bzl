"""One list of suites gives the models, the goldens and every backend's tests."""

load(":backend_test.bzl", "backend_test")
load(":golden_lock.bzl", "golden_lock_test")
load(":goldens.bzl", "goldens")
load(":models.bzl", "onnx_file", "onnx_models", "torch_models")

def _suite(name, rule, formats, chunks = 1, from_backend = None, case_timeout = None, tags = [], **attrs):
    if type(chunks) != "int" or chunks < 1:
        fail("suite {}: chunks must be 1 or more".format(name))
    return struct(
        name = name,
        rule = rule,
        formats = formats,
        parts = [name] if chunks == 1 else ["{}_{}".format(name, i) for i in range(chunks)],
        from_backend = from_backend,
        case_timeout = case_timeout,
        tags = tags,
        attrs = attrs,
    )

def onnx_suite(name, **kwargs):
    """An entry in a list of suites: the cases of `<name>.py`, which does not use torch.

    Args:
        name: The suite's name.
        **kwargs: `chunks` splits it into parts that build and test in parallel. `from_backend` is
            for `goldens`, `case_timeout` for `backend_test`, `tags` for all its targets, and the
            rest for `onnx_models`.

    Returns:
        The entry.
    """
    return _suite(name, onnx_models, ["onnx"], **({"src": name + ".py"} | kwargs))

def torch_suite(name, **kwargs):
    """An entry in a list of suites: the torch modules of `<name>.py`.

    Args:
        name: The suite's name.
        **kwargs: As for `onnx_suite`, with the rest for `torch_models`.

    Returns:
        The entry.
    """
    return _suite(name, torch_models, ["onnx", "pt2"], **({"src": name + ".py"} | kwargs))

def onnx_file_suite(name, model, **kwargs):
    """An entry in a list of suites: one existing `.onnx` file.

    Args:
        name: The name of the suite and its one case.
        model: The file.
        **kwargs: As for `onnx_suite`, with the rest for `onnx_file`.

    Returns:
        The entry.
    """
    return _suite(name, onnx_file, ["onnx"], model = model, **kwargs)

def suite_models(name, suites, libraries = []):
    """Declares each suite's models, and fails if a Python file in the package is in no suite.

    Args:
        name: Of a filegroup with all that is not tagged.
        suites: The list of suites.
        libraries: The package's Python files that are not suites.
    """
    sources = [suite.attrs.get("src") for suite in suites]
    for file in native.glob(["*.py"], exclude = ["*_test.py"], allow_empty = True):
        if file not in sources + libraries:
            fail('{} is in no suite; add `onnx_suite("{name}")` or `torch_suite("{name}")` to the list, or name it in `libraries`'.format(file, name = file.removesuffix(".py")))
    for suite in suites:
        for index, part in enumerate(suite.parts):
            chunk = {"chunk": index, "chunks": len(suite.parts)} if len(suite.parts) > 1 else {}
            suite.rule(name = part, tags = suite.tags, visibility = _PUBLIC, **(suite.attrs | chunk))
    _group(name, suites)

def suite_goldens(name, suites, models, locked = True):
    """Declares each suite's goldens, and a test `<suite>_lock` against `<suite>.lock`.

    Args:
        name: Of a filegroup with all that is not tagged.
        suites: The list of suites.
        models: The package that calls `suite_models`, such as `//models`.
        locked: Whether to declare the lock tests.
    """
    locks = _files_by_suite("{}.lock", suites, exclude = ["*requirements*"]) if locked else {}
    for suite in suites:
        for part in suite.parts:
            goldens(
                name = part,
                models = "{}:{}".format(models, part),
                from_backend = suite.from_backend,
                tags = suite.tags,
                visibility = _PUBLIC,
            )
        if locked:
            golden_lock_test(
                name = suite.name + "_lock",
                goldens = suite.parts,
                lock = locks.get(suite.name),
                tags = suite.tags,
            )
    _group(name, suites)

def suite_tests(name, backend, suites, goldens, format = "onnx", gaps = "gaps", tags = [], sample = None, **kwargs):
    """Declares a test `<suite>_<backend>` for each suite that has models in the backend's format.

    Args:
        name: Of a test suite with all whose suites are not tagged. `<name>_gaps` has the gap files.
        backend: The backend to test.
        suites: The list of suites.
        goldens: The package that calls `suite_goldens`, such as `//goldens`.
        format: The backend's format.
        gaps: The folder that holds its known gaps, as `<suite>.toml`.
        tags: For every test.
        sample: For a slow backend, the names of the suites that `name` and wildcards run. The
            rest wait for the test suite `<name>_whole`.
        **kwargs: For `backend_test`.
    """
    suites = [suite for suite in suites if format in suite.formats]
    suffix = native.package_relative_label(backend).name
    gap_files = _files_by_suite(gaps + "/{}.toml", suites)
    native.filegroup(name = name + "_gaps", srcs = gap_files.values(), visibility = _PUBLIC)
    for stray in [each for each in sample or [] if each not in [suite.name for suite in suites]]:
        fail("the sample has {}, which is no suite with .{} models".format(stray, format))
    left_out = [suite.name for suite in suites if sample != None and suite.name not in sample]
    for suite in suites:
        own_tags = suite.tags + tags + (["manual"] if suite.name in left_out else [])
        tests = ["{}_{}".format(part, suffix) for part in suite.parts]
        for part, test in zip(suite.parts, tests):
            backend_test(
                name = test,
                backend = backend,
                goldens = "{}:{}".format(goldens, part),
                suite = suite.name,
                gaps = gap_files.get(suite.name),
                gaps_folder = gaps,
                tags = own_tags,
                **({"case_timeout": suite.case_timeout, "size": "small", "timeout": "long"} | kwargs)
            )
        if len(tests) > 1:
            native.test_suite(name = "{}_{}".format(suite.name, suffix), tests = tests, tags = own_tags)
    untagged = [suite.name for suite in suites if not suite.tags]
    _suite_of(name, [each for each in untagged if each not in left_out], suffix, tags)
    if sample != None:
        _suite_of(name + "_whole", untagged, suffix, tags + ["manual"])

def _suite_of(name, suites, suffix, tags):
    if suites:  # An empty test_suite would mean every test in the package.
        native.test_suite(name = name, tests = ["{}_{}".format(each, suffix) for each in suites], tags = tags)

_PUBLIC = ["//visibility:public"]

def _group(name, suites):
    for suite in suites:
        if len(suite.parts) > 1:
            native.filegroup(name = suite.name, srcs = suite.parts, tags = suite.tags, visibility = _PUBLIC)
    native.filegroup(name = name, srcs = [s.name for s in suites if not s.tags], visibility = _PUBLIC)

def _files_by_suite(pattern, suites, exclude = []):
    """The files that exist, by suite. One that belongs to no suite would never be read."""
    by_file = {pattern.format(suite.name): suite.name for suite in suites}
    found = native.glob([pattern.format("*")], exclude = exclude, allow_empty = True)
    for file in found:
        if file not in by_file:
            fail("{} is named after no suite; delete it, or rename it for one of: {}".format(file, ", ".join(by_file.values())))
    return {by_file[file]: file for file in found}
