"""torch.nn's distances."""

from torch.nn import functional

from models.nn_common import BATCH, adder, not_at_opset_11, not_in_dynamo
from touchstone.authoring import Normal, Suite, exports_wrong_values

suite = Suite(adapt=True)
add = adder(suite, batches=[8, 3])

ROWS = Normal(shape=[BATCH, 4])
SMALL_ROWS = Normal(std=1e-3, shape=[BATCH, 4])  # On these the epsilon of 1e-6 shows.

MISPLACED_EPSILON = exports_wrong_values(
    "input set 1: 3 of 3 elements differ|input set 0: every element is .* too small",
    "The TorchScript exporter adds the epsilon to the norm's degree, and not to the differences.",
)

add(
    "F.pairwise_distance",
    lambda: functional.pairwise_distance,
    [{"a": ROWS, "b": ROWS}, {"a": SMALL_ROWS, "b": SMALL_ROWS}],
    gaps={"torchscript": MISPLACED_EPSILON},
)
add("F.cosine_similarity", lambda: functional.cosine_similarity, {"a": ROWS, "b": ROWS})
add(
    "F.pdist",
    lambda: functional.pdist,
    {"x": ROWS},
    gaps=not_at_opset_11("pdist") | not_in_dynamo("_pdist_forward"),
)
