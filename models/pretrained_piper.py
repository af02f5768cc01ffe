"""Piper's en_US-ljspeech-medium saying "hi", with both of its noises on."""

from touchstone.authoring import Suite, data_path

suite = Suite()

# The start, h, a, a short i and the end, with a blank between each two.
PHONEMES = [1, 0, 20, 0, 14, 0, 74, 0, 2]
NOISE, LENGTH, NOISE_OF_DURATIONS = 0.667, 0.5, 0.8

suite.onnx(
    "piper",
    data_path("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    inputs={
        "input": [PHONEMES],
        "input_lengths": [len(PHONEMES)],
        "scales": [NOISE, LENGTH, NOISE_OF_DURATIONS],
    },
)
