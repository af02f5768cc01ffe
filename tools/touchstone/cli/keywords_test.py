import argparse
from typing import Annotated, TypedDict, Unpack

from absl.testing import absltest

from touchstone.cli import console, keywords
from touchstone.keywords import Flag, whole_number


class Shared(TypedDict, total=False):
    sizes: Annotated[list[int], Flag("", "N", whole_number, name="size", repeats_into=list)]


def verb(*, dry_run: Annotated[bool, Flag("")] = False, no_flag: int = 0, **rest: Unpack[Shared]):
    pass


class KeywordsTest(absltest.TestCase):
    def passed(self, *words):
        parser = argparse.ArgumentParser()
        keywords.add_flags(parser, verb)
        given = keywords.from_flags(parser.parse_args(words))
        self.assertIs(given.pop("progress"), console.progress)
        return given

    def test_a_declared_flag_is_parsed_and_passed_on(self):
        self.assertEqual(
            self.passed("--dry-run", "--size=1", "--size=2"), {"dry_run": True, "sizes": [1, 2]}
        )

    def test_an_absent_flag_leaves_the_keywords_default(self):
        self.assertEqual(self.passed(), {})

    def test_a_keyword_that_declares_no_flag_has_none(self):
        with self.assertRaises(SystemExit):
            self.passed("--no-flag=1")


if __name__ == "__main__":
    absltest.main()
