"""What the adapters of engines share."""

import re

import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized

from touchstone.runtimes import errors, options, packing
from touchstone.runtimes.errors import Failed, Unsupported

LIMITS = re.compile("unsupported")


class OptionsTest(parameterized.TestCase):
    def read(self, given):
        return options.read(given, threads=1, fast=False, level=("high", "low"))

    def test_defaults_fill_in(self):
        self.assertEqual(self.read({"threads": 4}), {"threads": 4, "fast": False, "level": "high"})

    @parameterized.parameters(
        ({"thread": 4}, "unknown option 'thread'; the options are"),
        ({"fast": "False"}, 'fast is like false, not "False"'),
        ({"threads": True}, "threads is like 1"),
        ({"level": "none"}, "level is one of"),
    )
    def test_a_mistake_is_named(self, given, message):
        self.assertRaisesRegex(Failed, message, lambda: self.read(given))


class MessagesTest(absltest.TestCase):
    def test_a_name_in_the_model_is_no_signal_of_the_engine(self):
        self.assertIsInstance(
            errors.from_message("node 'a': unsupported type", LIMITS), Unsupported
        )
        self.assertIsInstance(errors.from_message("node 'unsupported': no room", LIMITS), Failed)

    def test_a_long_message_keeps_its_cause_and_its_verdict(self):
        found = errors.from_message("unsupported " + "x" * 500 + "\n  because\n  of this\n", LIMITS)
        self.assertEqual((type(found), str(found)), (Unsupported, "because of this"))


class PackingTest(absltest.TestCase):
    def test_the_first_element_has_the_lowest_bits(self):
        tensor = np.array([[1, -2, 3]], ml_dtypes.int4)
        self.assertEqual(packing.pack(tensor), bytes([0xE1, 0x03]))
        self.assertEqual(packing.unpack(bytes([0xE1, 0x03]), "int4", (1, 3)).tolist(), [[1, -2, 3]])


if __name__ == "__main__":
    absltest.main()
