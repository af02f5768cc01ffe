"""Kokoro-82M saying two phonemes, fast, in a drawn voice."""

from touchstone.authoring import Normal, Suite, data_path

suite = Suite()

suite.onnx(
    "kokoro",
    data_path("onnx/model.onnx"),
    inputs={"input_ids": [[0, 50, 83, 0]], "style": Normal(0, 0.15), "speed": [4.0]},
    weak="It takes the phase of bins that are all rounding, so the sharp check is the replay.",
)
