"""torch.nn's embeddings."""

from typing import Any

import numpy as np
from torch.nn import functional

from models.nn_common import BATCH, adder
from touchstone.authoring import Draw, Suite, Uniform
from touchstone.numerics.values import Tensor

suite = Suite(adapt=True)
add = adder(suite, batches=[2, 5])


class Offsets(Draw):
    """Where each bag starts: 0, and then in order among the 8 ids."""

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> Tensor:
        later = rng.choice(np.arange(1, 8), shape[0] - 1, replace=False)
        return np.array([0, *sorted(later)], dtype)


IDS = Uniform(0, 10, shape=[8], dtype=np.int64)
TABLE = Uniform(0, 1, shape=[10, 3])

add(
    "F.embedding",
    lambda: functional.embedding,
    {"ids": Uniform(0, 10, shape=[BATCH, 4], dtype=np.int64), "table": TABLE},
)
add(
    "F.embedding_bag",
    lambda: functional.embedding_bag,
    {"ids": IDS, "table": TABLE, "offsets": Offsets(shape=[BATCH], dtype=np.int64)},
)
add(
    "F.one_hot",
    lambda: lambda ids: functional.one_hot(ids, num_classes=5),
    {"ids": Uniform(0, 5, shape=[BATCH], dtype=np.int64)},
    dims={BATCH: [5, 9]},
)
