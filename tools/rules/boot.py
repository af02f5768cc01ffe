"""Runs a module on declared code alone: `boot.py STAMP ROOT... -- MODULE ARGUMENT...`."""

import os
import runpy
import site
import sys

stamp, *roots = sys.argv[1 : sys.argv.index("--")]
sys.argv = sys.argv[len(roots) + 3 :]
sys.path[:1] = map(os.path.abspath, roots)  # In place of this script's folder.
# A local sandbox holds only a link to the stamp, so follow it to the libraries.
site.addsitedir(os.path.join(os.path.dirname(os.path.realpath(stamp)), "site"))
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
