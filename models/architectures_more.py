"""The architectures that wait for --config=architectures."""

from models.architecture_builder import suite_of
from models.architecture_table import IN_THE_MAIN_JOB, TABLE

suite = suite_of((name, row) for name, row in TABLE.items() if name not in IN_THE_MAIN_JOB)
