"""The workaround for RNN, GRU and LSTM, which PopART runs only forward."""

from touchstone.popart.draft import Draft

_LENGTHS = 4  # The position of sequence_lens. Every other input but X has a row per direction.
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def layer(node: Draft) -> None:
    direction = node.attributes.get("direction", "forward")
    lengths = node.graph.constants.get(node.input(_LENGTHS))
    needs_no_lengths = lengths is not None and (lengths == node.input_type.shape[0]).all()
    if needs_no_lengths and (node.operator != "LSTM" or direction != "forward"):
        node.inputs[_LENGTHS] = ""
    if direction == "forward":
        _keep_activations(node, 0)
    elif not node.input(_LENGTHS) and direction in _BACKWARD and not _has_coefficients(node):
        _run_forward(node, _BACKWARD[direction])


def _has_coefficients(node: Draft) -> bool:
    """PopART refuses these in any direction, so there is no need to share them out."""
    return not node.attributes.keys().isdisjoint({"activation_alpha", "activation_beta"})


def _keep_activations(node: Draft, row: int) -> None:
    """Keeps one direction's. PopART's GRU refuses even the defaults, if they are written out."""
    usual = _ACTIVATIONS[node.operator]
    if own := node.attributes.get("activations", [])[row * len(usual) :][: len(usual)]:
        node.attributes["activations"] = own
    if own == usual and node.operator == "GRU":
        del node.attributes["activations"]


def _run_forward(node: Draft, backward: list[bool]) -> None:
    """A forward layer for each direction. To go backward, time is reversed before and after."""
    graph, rewind = node.graph, range(node.input_type.shape[0])[::-1]
    halves = []
    for row, is_backward in enumerate(backward):
        half = node.copy()
        del half.attributes["direction"]
        half.attributes["hidden_size"] = graph.types[node.inputs[2]].shape[-1]
        _keep_activations(half, row)
        if is_backward:
            half.inputs[0] = graph.take(node.inputs[0], rewind, axis=0)
        if len(backward) > 1:
            half.inputs[1:] = [name and graph.take(name, [row], axis=0) for name in node.inputs[1:]]
        half.outputs = [name and graph.fresh_name(name) for name in node.outputs]
        half.finish()
        if is_backward and half.outputs[0]:
            half.outputs[0] = graph.take(half.outputs[0], rewind, axis=0)
        halves.append(half.outputs)
    for position, (name, *parts) in enumerate(zip(node.outputs, *halves, strict=True)):
        joined = node.copy()
        joined.name, joined.outputs = "", [name]
        joined.become("Concat", *parts, axis=1 if position == 0 else 0)  # Y has time first.
        joined.finish()
    node.outputs = []
