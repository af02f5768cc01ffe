"""Runs a module on declared code alone: `boot.py STAMP ROOT... -- MODULE ARGUMENT...`."""

import os
import runpy
import site
import sys
from pathlib import Path

stamp, *roots = sys.argv[1 : sys.argv.index("--")]
sys.argv = sys.argv[len(roots) + 3 :]
sys.path[:1] = map(os.path.abspath, roots)  # In place of this script's folder.
# A local sandbox holds only a link to the stamp, so follow it to the libraries.
site.addsitedir(str(Path(stamp).resolve().parent / "site"))
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
