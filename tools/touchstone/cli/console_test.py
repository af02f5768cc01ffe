import os
import pty
import threading
from unittest import mock

from absl.testing import absltest

from touchstone.cases import progress
from touchstone.cli import console


class ProgressTest(absltest.TestCase):
    def test_the_time_left_follows_from_the_share_that_is_done(self):
        self.assertEqual(console.status("Work", 10, 0.25), "Work (10 s, 25%, about 30 s left)")
        self.assertEqual(console.status("Work", 10, 0), "Work (10 s)")
        self.assertEqual(console.status("Work", 10, 0.996), "Work (10 s)")

    def test_a_terminal_gets_one_line_which_is_wiped(self):
        screen, terminal = pty.openpty()
        saved, ready = os.dup(2), threading.Event()
        self.addCleanup(os.dup2, saved, 2)
        os.dup2(terminal, 2)
        status = console.status
        with (
            mock.patch.object(console, "_QUIET_SECONDS", 0),
            mock.patch.object(console, "status", lambda *a: ready.wait() and status(*a)),
            console.progress("Work"),
        ):
            progress.expect(4)
            progress.advance(1)
            ready.set()
            shown = b""
            while b"left" not in shown:
                shown += os.read(screen, 1000)
        self.assertRegex(shown, rb"\r\x1b\[KWork \(\d+ s, 25%, about \d+ s left\)$")
        self.assertEndsWith(os.read(screen, 1000).decode(), "\r\x1b[K")


if __name__ == "__main__":
    absltest.main()
