"""The rules and macros of version 0.1, against docs/rules.md.

`//docs:rules_test` holds that page to Bazel's own reading of the rules.
"""

import re

from absl.testing import absltest

from tests import workspace

# By file, each with its attributes. A `!` marks those that are required.
RULES = {
    "//tools:defs.bzl": """
        backend(name! data format options runtime! runtime_args runtime_env)
        backend_test(name! backend! goldens! gaps gaps_folder suite case_timeout kwargs)
        conversion_goldens(name! goldens! engine_gaps suite!)
        golden_lock_test(name! goldens lock)
        goldens(name! from_backend models!)
        onnx_backend(name! module! environment! deps kwargs)
        onnx_file(name! environment data expected inputs model! ranges seed sets shapes weak)
        onnx_file_suite(name! model! kwargs)
        onnx_models(name! chunk chunks data deps src! environment)
        onnx_suite(name! kwargs)
        onnxruntime_backend(name! environment kwargs)
        popart_backend(name! options environment kwargs)
        popart_debug_info_test(name! tags timeout kwargs)
        popart_goldens(name! goldens!)
        popart_suite_tests(name! backends! suites! goldens! tags kwargs)
        python_backend(name! module! environment! deps! options kwargs)
        python_binary(name! data deps root srcs environment! fixed_args module! path_args)
        python_library(name! data deps root srcs)
        report(name! backends suites)
        suite_conversion_goldens(name! suites! goldens! engine_gaps)
        suite_goldens(name! suites! models! locked)
        suite_models(name! suites! libraries)
        suite_popart_goldens(name! suites! goldens!)
        suite_tests(name! backend! suites! goldens! format gaps tags kwargs)
        test_vectors(name! goldens)
        torch_models(name! chunk chunks data deps src! environment)
        torch_suite(name! kwargs)
    """,
    "//third_party:repositories.bzl": """
        hugging_face_files(name! repo_mapping files repo! revision!)
        python_environment(name! repo_mapping lock! python wheels)
        touchstone_repositories(locks)
    """,
    "//third_party:extensions.bzl": """
        touchstone()
        touchstone.environment(lock! need!)
    """,
}
OTHER_NAMES = {"models/suites.bzl": ["CORPUS", "SUITES"]}

CHECKOUT = workspace.checkout()


def documented():
    """By file and rule: whether each attribute is required."""
    found = {}
    for section in (CHECKOUT / "docs/rules.md").read_text().split("\n## `@touchstone")[1:]:
        for entry in section.split("\n### ")[1:]:
            rows = re.findall(r"^\| `(\w+)` \| (required)?", entry, re.MULTILINE)
            found[section.partition("`")[0], entry.split()[0]] = {n: bool(r) for n, r in rows}
    return found


class RulesTest(absltest.TestCase):
    def test_each_takes_what_it_took_and_requires_no_more(self):
        today = documented()
        for file, rules in RULES.items():
            for rule, listed in re.findall(r"([\w.]+)\(([^)]*)\)", rules):
                with self.subTest(f"{file} {rule}"):
                    attributes = today[file, rule]
                    self.assertContainsSubset(listed.replace("!", "").split(), attributes)
                    required = [
                        f"{name}!" for name, is_required in attributes.items() if is_required
                    ]
                    self.assertContainsSubset(required, listed.split())

    def test_other_files_define_their_names(self):
        for file, names in OTHER_NAMES.items():
            defined = re.findall(r"^(\w+) = ", (CHECKOUT / file).read_text(), re.MULTILINE)
            self.assertContainsSubset(names, defined)


if __name__ == "__main__":
    absltest.main()
