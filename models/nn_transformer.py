"""torch.nn's transformers.

At width 2 the last layer norm turns nearly everything into 1 or -1, which hides faults before it.
So each also runs at width 16.
"""

from torch import nn

from models.nn_common import BATCH, adder, not_at_opset_11
from touchstone.authoring import Suite, Uniform, fails_to_export

suite = Suite(adapt=True)
add = adder(suite, batches=[16, 3])

TRACED_FLAG = {
    "torchscript": fails_to_export(
        r"argument 'is_causal' \(position 6\) must be bool",
        "The TorchScript exporter traces the decoder's boolean arguments as tensors.",
    )
}


def add_transformers(suffix: str, steps: int, width: int, feedforward: int) -> None:
    tokens = Uniform(0, 1, shape=[steps, BATCH, width])
    add(
        f"Transformer{suffix}",
        lambda: nn.Transformer(width, 2, 1, 1, feedforward),
        {"source": tokens, "target": tokens},
        gaps=TRACED_FLAG,
    )
    add(
        f"TransformerEncoder{suffix}",
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 2, feedforward), 1),
        {"source": tokens},
        gaps=not_at_opset_11("unflatten"),
    )
    add(
        f"TransformerDecoder{suffix}",
        lambda: nn.TransformerDecoder(nn.TransformerDecoderLayer(width, 2, feedforward), 1),
        {"target": tokens, "memory": tokens},
        gaps=TRACED_FLAG,
    )


add_transformers("", steps=1, width=2, feedforward=2048)
add_transformers("_wide", steps=5, width=16, feedforward=32)
