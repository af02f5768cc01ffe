"""torch.nn's distances."""

from torch.nn import functional

from models.nn_common import BATCH, adder, not_at_opset_11, not_in_dynamo
from touchstone.authoring import Normal, Suite

suite = Suite()
add = adder(suite, batches=[8, 3])

ROWS = Normal(shape=[BATCH, 4])

add("F.pairwise_distance", lambda: functional.pairwise_distance, {"a": ROWS, "b": ROWS})
add("F.cosine_similarity", lambda: functional.cosine_similarity, {"a": ROWS, "b": ROWS})
add(
    "F.pdist",
    lambda: functional.pdist,
    {"x": ROWS},
    gaps=not_at_opset_11("pdist") | not_in_dynamo("_pdist_forward"),
)
