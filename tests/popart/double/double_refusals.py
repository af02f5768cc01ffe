"""The nodes that the test double refuses, each with the words that PopART's message has.

This is a second reading of PopART's source, and shares no code with the fitting. Each rule names
its file under `willow/src/`.
"""

_RULES = {}
_ACTIVATIONS = {"Sigmoid", "Relu", "Tanh", "Gelu", "Swish", "Softmax"}


def of(model):
    """Messages for every refusal of a node in the model's main graph."""
    return [m for node in model.nodes for m in (*when_built(node, model), *when_lowered(node))]


def when_built(node, model):
    """Messages for what stops the session from being made."""
    rule = _RULES.get(node.operator)
    return rule(_Op(node, model)) if rule else ()


def when_lowered(node):
    """Messages for what stops prepareDevice: popx/op/grux.cpp, popx/op/resizex.cpp."""
    direction = node.attributes.get("direction", "forward")
    if node.operator == "GRU" and direction == "bidirectional":
        yield "Bidirectional GRU has not yet been implemented"
    if node.operator == "GRU" and direction == "reverse":
        # It looks for "backward", and so goes on with no result. Poplar's words are not public.
        yield "a GRU in reverse is not supported"
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        yield "Unsupported coordinate transformation mode"


class _Op:
    def __init__(self, node, model):
        self.attributes, self.get, self.outputs = node.attributes, node.attributes.get, node.outputs
        self.inputs = {index: name for index, name in enumerate(node.inputs) if name}
        self.data = {
            index: model.initializers[name]
            for index, name in self.inputs.items()
            if name in model.initializers
        }
        self.shape = model.shapes.get(node.inputs[0])


def _rule(*operators):
    def register(rule):
        _RULES.update(dict.fromkeys(operators, rule))

    return register


@_rule("ArgMax", "ArgMin")  # op/argextrema.cpp
def _(op):
    if op.shape is not None and len(op.shape) == 0:
        yield "ArgExtremaOp input rank must be greater than 0"


@_rule("AveragePool")  # op/averagepool.cpp
def _(op):
    if op.get("count_include_pad"):
        yield "`count_include_pad` is not supported"


@_rule("MaxPool")  # op/maxpool.cpp
def _(op):
    if set(op.get("dilations", [1])) != {1}:
        yield "Dilations of value other than 1 are currently not supported."
    if op.get("storage_order"):
        yield "storage_order != 0, not supported"
    if len(op.outputs) > 1:  # Nothing gives it a type. The words are the double's own.
        yield "a second output is not supported"


@_rule("ConvTranspose")  # op/convtranspose.cpp
def _(op):
    if set(op.get("dilations", [1])) != {1}:
        yield "Non default value for dilations is not supported."
    if op.get("output_shape") and op.get("auto_pad") == "VALID":
        yield "`VALID` type for auto_pad cannot be used"


@_rule("BatchNormalization")  # op/batchnorm.cpp
def _(op):
    if op.shape is not None and len(op.shape) < 3:
        yield "batch norm requires X to have a rank >= 3"


@_rule("Clip")  # op/clip.cpp
def _(op):
    yield from _float_scalars(op, 1, 2)


@_rule("Pad")  # op/pad.cpp
def _(op):
    yield from _float_scalars(op, 2)


def _float_scalars(op, *indices):
    for index in set(indices) & op.inputs.keys():
        if index not in op.data:
            yield "currently only supports constant parameters"
        elif op.data[index].dtype != "float32":
            yield "Trying to get data as incorrect type"


@_rule("Dropout")  # op/dropoutbase.cpp
def _(op):
    if op.get("ratio", 0) < 0 or op.get("ratio", 0) >= 1:
        yield "ratio value is not valid"


@_rule("Resize")  # op/resize.cpp
def _(op):
    if op.get("exclude_outside"):
        yield "Unsupported value '1' for attribute 'exclude_outside'"
    if op.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        yield "Unrecognised resize coordinate transformation mode"


@_rule("Slice")  # op/slice.cpp
def _(op):
    if any(abs(step) != 1 for step in op.data.get(4, [])):
        yield 'Please enable pattern "Slice2SliceSubsample" first'


@_rule("Tile")  # op/tile.cpp
def _(op):
    if any(count < 1 for count in op.data.get(1, [])):
        yield f"'Repeats' tensor `{op.inputs[1]}' has invalid value"


@_rule("TopK")  # op/basesort.cpp, which compares the axis with an unsigned rank
def _(op):
    if op.get("axis", -1) < 0:
        yield "Cannot compute BaseSortOp on axis"


@_rule("Upsample")  # op/upsample.cpp
def _(op):
    if op.get("mode") == "linear":
        yield "Upsample op only supports the mode 'nearest'"


@_rule("LSTM")  # op/lstm.cpp
def _(op):
    if op.get("direction", "forward") != "forward":
        yield "LSTMOp attribute `direction' must be unset or `forward'"
    names = op.get("activations", [])
    yield from _unknown_activations(names[:2])
    if len(names) >= 3 and names[1] != names[2]:
        yield "LSTM activations must be the same for output and forget gates."
    if len(names) > 3:
        yield "Too many activations"
    yield from _recurrent_attributes(op)
    if 7 in op.inputs:
        yield "Popart does not support peephole connections"


@_rule("GRU")  # op/gru.cpp
def _(op):
    yield from _recurrent_attributes(op, "activations")


@_rule("RNN")  # op/rnn.cpp
def _(op):
    names = op.get("activations", ["Tanh"])
    if len(names) != 1:
        yield "only supports 1 activation"
    yield from _unknown_activations(names)
    yield from _recurrent_attributes(op)
    if op.get("direction", "forward") != "forward":
        yield "only supports `forward' direction"


def _unknown_activations(names):
    return (f"Activation type '{n}' is not supported" for n in names if n not in _ACTIVATIONS)


def _recurrent_attributes(op, *more):
    for name in (*more, "activation_alpha", "activation_beta", "clip"):
        if name in op.attributes:
            yield f"attribute `{name}' is not supported"
    if op.get("input_forget"):
        yield "attribute `input_forget' must be set to 0"
