"""The `touchstone` command."""

import os

# numpy reads this as it loads. The oracle has threads of its own, and BLAS's spin beside them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
