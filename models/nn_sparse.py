"""torch.nn's embeddings."""

import numpy as np
from torch.nn import functional

from models.nn_common import BATCH, adder
from touchstone.authoring import Suite, Uniform

suite = Suite()
add = adder(suite, batches=[2, 5])

TABLE = Uniform(0, 1, shape=[10, 3])

add(
    "F.embedding",
    lambda: functional.embedding,
    {"ids": Uniform(0, 10, shape=[BATCH, 4], dtype=np.int64), "table": TABLE},
)
add(
    "F.embedding_bag",
    lambda: functional.embedding_bag,
    {"ids": [1, 2, 4, 5, 4, 3, 2, 9], "table": TABLE, "offsets": [0, 4]},
    dims={},
)
add(
    "F.one_hot",
    lambda: lambda ids: functional.one_hot(ids, num_classes=5),
    {"ids": Uniform(0, 5, shape=[BATCH], dtype=np.int64)},
    dims={BATCH: [5, 9]},
)
