"""Lets plain pytest run tests that are written for absl's runner, which parses its flags."""

from absl import flags
from absl.testing import absltest  # noqa: F401 - It defines the flags that tests read.

flags.FLAGS.mark_as_parsed()
