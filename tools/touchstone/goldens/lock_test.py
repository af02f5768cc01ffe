import codecs
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from touchstone.cases.case import Case
from touchstone.cases.errors import InputError
from touchstone.cases.golden import Answer
from touchstone.goldens import lock
from touchstone.goldens.lock import Fingerprint
from touchstone.numerics.judge import Allowance

VALUES = np.random.default_rng(0).normal(size=1000).astype(np.float32)
VALUES[:3] = np.nan, np.inf, 3e38


def lock_of(values=VALUES, allowed=1e-6, count=7, large=False):
    allowances = {"y": Allowance(np.float32([allowed]))}
    answer = Answer({"y": values, "n": np.int64([count])}, allowances, is_large=large)
    return {"a b": Fingerprint.of(Case("a b", {}, ({},), ("y", "n"), (answer,)))}


def with_elements(**changes):
    values = VALUES.copy()
    for key, value in changes.items():
        values[int(key[2:])] = value
    return values


class LockTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.path = Path(self.create_tempdir(), "suite.lock")
        lock.write(self.path, lock_of())

    def drift(self, current):
        return dict(lock.drift(lock.read(self.path), current))

    def test_last_bits_are_no_drift_and_change_no_line(self):
        moved = lock_of(np.where(np.isfinite(VALUES), np.nextafter(VALUES, 0), VALUES))
        self.assertEmpty(self.drift(moved))
        self.assertEqual(lock.accept(lock.read(self.path), moved), lock.read(self.path))

    @parameterized.named_parameters(
        ("scaled", {"values": VALUES * np.float32(1.0001)}, r"float32 values moved by 1\.0e-04"),
        ("one_element", {"values": with_elements(at9=VALUES[9] + 0.01)}, "values moved"),
        ("swap", {"values": with_elements(at8=VALUES[9], at9=VALUES[8])}, "values moved"),
        ("new_nan", {"values": with_elements(at9=np.nan)}, "NaN or infinity changed"),
        ("shape", {"values": VALUES[None]}, "shape"),
        ("integer", {"count": 8}, "integer"),
        ("looser", {"allowed": 2e-6}, "allowed error went from 1e-06 to 2e-06"),
    )
    def test_says_how_a_golden_moved(self, change, message):
        self.assertRegex(self.drift(lock_of(**change))["a b"], message)
        lock.write(self.path, lock.accept(lock.read(self.path), lock_of(**change)))
        self.assertEmpty(self.drift(lock_of(**change)))

    def test_a_sharper_golden_still_holds(self):
        self.assertEmpty(self.drift(lock_of(allowed=1e-8)))

    def test_a_line_from_before_large_tensors_had_their_own_draws_allows_for_chance(self):
        self.assertEmpty(self.drift(lock_of(allowed=2e-6, large=True)))
        self.assertNotEmpty(self.drift(lock_of(allowed=4e-6, large=True)))
        lock.write(self.path, lock_of(large=True))
        self.assertStartsWith(self.path.read_text(), "touchstone golden lock, version 2")
        self.assertEmpty(self.drift(lock_of(large=True)))
        self.assertNotEmpty(self.drift(lock_of(allowed=2e-6, large=True)))

    def test_only_a_lock_is_overwritten(self):
        self.path.write_text("my notes\n")
        with self.assertRaisesRegex(InputError, "not a golden lock"):
            lock.write(self.path, lock_of())
        self.assertEqual(self.path.read_text(), "my notes\n")

    def test_added_and_removed_cases_show(self):
        self.assertEqual(list(self.drift({"c": lock_of()["a b"]})), ["a b", "c"])

    def test_a_checkout_on_windows_reads_the_same(self):
        self.path.write_bytes(codecs.BOM_UTF8 + self.path.read_bytes().replace(b"\n", b"\r\n"))
        self.assertEmpty(self.drift(lock_of()))

    def test_a_merge_conflict_is_named(self):
        self.path.write_text(self.path.read_text() + "<<<<<<< HEAD\n")
        with self.assertRaisesRegex(InputError, r"suite\.lock:4"):
            lock.read(self.path)


if __name__ == "__main__":
    absltest.main()
