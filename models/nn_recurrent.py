"""torch.nn's recurrent layers, with their final states as outputs."""

from typing import Any

from torch import Tensor, nn

from models.nn_common import BATCH, adder
from touchstone.authoring import Normal, Suite

suite = Suite(adapt=True)
add = adder(suite, batches=[3, 1, 5])

STEPS, STATES = Normal(shape=[5, BATCH, 4]), Normal(shape=[2, BATCH, 8])
STEP, STATE = Normal(shape=[BATCH, 4]), Normal(shape=[BATCH, 8])


def with_state_pair(layer: nn.Module, x: Tensor, h: Tensor, c: Tensor) -> Any:
    return layer(x, (h, c))


add("RNN", lambda: nn.RNN(4, 8, 2), {"x": STEPS, "h": STATES})
add("GRU", lambda: nn.GRU(4, 8, 2), {"x": STEPS, "h": STATES})
add("LSTM", lambda: nn.LSTM(4, 8, 2), {"x": STEPS, "h": STATES, "c": STATES}, call=with_state_pair)
add("RNNCell", lambda: nn.RNNCell(4, 8), {"x": STEP, "h": STATE})
add("GRUCell", lambda: nn.GRUCell(4, 8), {"x": STEP, "h": STATE})
add(
    "LSTMCell", lambda: nn.LSTMCell(4, 8), {"x": STEP, "h": STATE, "c": STATE}, call=with_state_pair
)
