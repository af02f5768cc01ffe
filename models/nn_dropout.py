"""torch.nn's dropouts.

Three of them train by default. torch takes no fixed mask, so those check what must hold: each
element is zero or doubled, channels drop whole, and about half drop. The large batch pins the rate.
"""

from torch.nn import functional

from models.nn_common import BATCH, adder, normal, not_at_opset_11
from touchstone.authoring import Dropout, Suite, exports_wrong_values

suite = Suite(adapt=True)
add = adder(suite, batches=[8, 3])
add_random = adder(suite, batches=[8, 256], expected=lambda x: {"output": 2 * x})

NEVER_TRAINS = exports_wrong_values(
    r"\b(\d+) of \1 elements differ",
    "Dropout has no training_mode before opset 12, so the TorchScript export drops nothing.",
)

add_random(
    "F.dropout",
    lambda: functional.dropout,
    normal(BATCH, 4),
    dropout=Dropout(0.5),
    gaps={"torchscript": NEVER_TRAINS},
)
add_random(
    "F.dropout2d",
    lambda: functional.dropout2d,
    normal(BATCH, 4, 4, 4),
    dropout=Dropout(0.5, shared_axes=(2, 3)),
    gaps=not_at_opset_11("feature_dropout"),
)
add_random(
    "F.dropout3d",
    lambda: functional.dropout3d,
    normal(BATCH, 4, 4, 4, 4),
    dropout=Dropout(0.5, shared_axes=(2, 3, 4)),
    gaps=not_at_opset_11("feature_dropout"),
)
add("F.alpha_dropout", lambda: functional.alpha_dropout, normal(BATCH, 4))
add("F.feature_alpha_dropout", lambda: functional.feature_alpha_dropout, normal(BATCH, 4, 4, 4, 4))
