"""Each workaround is exact: the oracle gives the same for the original and the fitted model."""

import itertools
import random
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest, parameterized
from onnx import helper, numpy_helper

from touchstone.cases.case import Case, Format
from touchstone.cases.rewriting import Unfit
from touchstone.numerics.refusals import Refused
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.popart import fit, prediction
from touchstone.popart.graph import TensorType, attributes

TRIALS = 150
AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
RNG = np.random.default_rng(0)


def numbers(*shape):
    """Eighths, whose sums and products are exact in any order."""
    return RNG.integers(-16, 17, shape).astype(np.float32) / 8


def model_of(operator, inputs, opset, fed="x", outputs=("y",), **given):
    """One node, and its feeds. Inputs not in `fed` are constants, and None is one left out."""
    inputs = {name: v if v is None else np.asarray(v) for name, v in inputs.items()}
    names = ["" if value is None else name for name, value in inputs.items()]
    feeds = {name: inputs[name] for name in names if name and name in fed.split()}
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, "the node", **given)],
        "g",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for name, v in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [numpy_helper.from_array(inputs[name], name) for name in names if name not in ("", *feeds)],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), feeds


class WorkaroundTestCase(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.path = Path(self.create_tempdir()) / "model.onnx"
        self.random = random.Random(0)

    def convert(self, model, feeds):
        onnx.save(model, self.path)
        names = tuple(output.name for output in model.graph.output)
        return fit.convert(Case("c", {Format.ONNX: self.path}, (feeds,), names))

    def assert_exact(self, model, feeds, refusal=None):
        """Gives the fitted nodes, each as its operator and attributes."""
        shown = onnx.printer.to_text(model)
        try:
            expected, made = Evaluator(model).run(feeds), self.convert(model, feeds)
        except Unfit as error:
            self.fail(f"{error}: {shown}")
        onnx.checker.check_model(made.model, full_check=True)
        actual = Evaluator(made.model).run(made.case.input_sets[0])
        for name, value in expected.items():
            self.assertEqual(made.output_types[name], TensorType.of(value), shown)
            narrowed = value.astype(made.output_types[name].on_device().dtype)
            np.testing.assert_array_equal(actual[name], narrowed, shown, strict=True)
        self.assertEqual(prediction.refusal(made.model), refusal)
        return [(node.op_type, attributes(node)) for node in made.model.graph.node]

    def trials(self, draw):
        """The fitted nodes of each drawn model that the oracle can run, which must be most."""
        fitted = []
        for model, feeds in (draw() for _ in range(TRIALS)):
            try:
                Evaluator(model).run(feeds)
            except Refused:
                continue
            fitted += self.assert_exact(model, feeds)
        self.assertGreater(len(fitted), TRIALS // 2)
        return fitted

    def some(self, low, high, count):
        return [self.random.randint(low, high) for _ in range(count)]


class WindowsTest(WorkaroundTestCase):
    def geometry(self):
        """An input with an infinity, a kernel's shape, and strides and pads for it."""
        rank = self.random.randint(1, 3)
        x, kernel = numbers(2, 4, *self.some(1, 7, rank)), self.some(1, 3, rank)
        x.flat[0] = np.inf
        given = {"strides": self.some(1, 4, rank), "auto_pad": self.random.choice(AUTO_PADS)}
        if self.random.random() < 0.5:
            del given["auto_pad"]
            given["pads"] = [self.random.randrange(size) for size in kernel * 2]
        return x, kernel, given

    @parameterized.parameters(
        ("AveragePool", {"count_include_pad": 1}),
        ("AveragePool", {"count_include_pad": 0}),
        ("MaxPool", {}),
    )
    def test_pools(self, operator, more):
        def draw():
            (x, kernel, given), opset = self.geometry(), self.random.choice([7, 10, 11, 19, 22])
            if opset >= 10:
                given["ceil_mode"] = self.random.randint(0, 1)
            return model_of(operator, {"x": x}, opset, kernel_shape=kernel, **given, **more)

        for _, given in self.trials(draw):
            self.assertFalse(given.get("count_include_pad"))

    def test_conv(self):
        def draw():
            x, kernel, given = self.geometry()
            given["dilations"] = self.some(1, 2, len(kernel))
            return model_of("Conv", {"x": x, "w": numbers(3, 4, *kernel)}, 11, **given)

        self.trials(draw)

    @parameterized.parameters("SAME_UPPER", "SAME_LOWER")
    def test_only_a_negative_same_pad_is_written_out(self, auto_pad):
        for (size, kernel, pads), operator in itertools.product(
            ((8, 1, [0, 0]), (8, 2, None), (7, 3, None)), ("Conv", "MaxPool", "AveragePool")
        ):
            inputs = {"x": numbers(1, 1, size), "w": numbers(1, 1, kernel)}
            inputs = inputs if operator == "Conv" else {"x": inputs["x"]}
            given = {"auto_pad": auto_pad, "strides": [2], "kernel_shape": [kernel]}
            ((_, fitted),) = self.assert_exact(*model_of(operator, inputs, 11, **given))
            self.assertEqual((fitted.get("pads"), "auto_pad" in fitted), (pads, not pads))

    def test_conv_transpose(self):
        def draw():
            (x, kernel, given), groups = self.geometry(), self.random.choice([1, 2, 4])
            given["dilations"] = self.some(1, self.random.choice([1, 3]), len(kernel))
            given["output_padding"] = [self.random.randrange(step) for step in given["strides"]]
            if self.random.random() < 0.3:
                given.pop("pads", None)
                spatial = zip(x.shape[2:], given["strides"], strict=True)
                given["output_shape"] = [(size - 1) * step + 1 for size, step in spatial]
            inputs = {"x": x, "w": numbers(4, 3, *kernel), "b": numbers(3 * groups)}
            opset = self.random.choice([9, 11, 22])
            return model_of("ConvTranspose", inputs, opset, group=groups, **given)

        for operator, given in self.trials(draw):
            if operator == "ConvTranspose":
                self.assertNotIn("output_shape", given)
                self.assertNotIn("SAME", given.get("auto_pad", ""))

    @parameterized.parameters(("x w", 1), ("x", np.inf))
    def test_dilated_weights_that_may_not_be_finite_are_refused(self, fed, weight):
        inputs = {"x": np.ones((1, 1, 3), "f"), "w": np.full((1, 1, 2), weight, "f")}
        made = model_of("ConvTranspose", inputs, 11, fed, dilations=[2], strides=[3])
        self.assert_exact(*made, refusal="PopART's ConvTranspose has no dilations")

    @parameterized.parameters(
        ("MaxPool", 11, 1, 4, "negative SAME pad"),
        ("ConvTranspose", 11, 1, 2, "negative pad"),
        ("ConvTranspose", 10, 3, 2, "odd pad"),
    )
    def test_a_pad_that_the_oracle_does_not_place_is_not_guessed(
        self, operator, opset, kernel, stride, reason
    ):
        inputs = {"x": numbers(1, 1, 8)}
        inputs |= {} if operator == "MaxPool" else {"w": numbers(1, 1, kernel)}
        given = {"auto_pad": "SAME_UPPER", "strides": [stride], "kernel_shape": [kernel]}
        model, feeds = model_of(operator, inputs, opset, **given)
        self.assertRaises(Refused, Evaluator(model).run, feeds)
        self.assertRaisesRegex(Unfit, reason, self.convert, model, feeds)


class RecurrentTest(WorkaroundTestCase):
    def layer(self, operator, direction, opset=14, lengths=None, p=None, **given):
        rows, width = 2 if direction == "bidirectional" else 1, 3 * GATES[operator]
        inputs = {"x": numbers(4, 2, 5), "w": numbers(rows, width, 5), "r": numbers(rows, width, 3)}
        inputs |= {"b": numbers(rows, 2 * width), "lengths": lengths, "h": numbers(rows, 2, 3)}
        inputs |= {"c": numbers(rows, 2, 3), "p": p} if operator == "LSTM" else {}
        return model_of(operator, inputs, opset, direction=direction, hidden_size=3, **given)

    @parameterized.product(operator=list(GATES), direction=["reverse", "bidirectional"])
    def test_every_direction_runs_forward(self, operator, direction):
        every = ("y", "last", "cell")[: 3 if operator == "LSTM" else 2]
        for outputs, fed, opset, lengths in itertools.product(
            (every, every[:1], ("", "last")), ("x", "x w r b h c", "w"), (7, 22), (None, [4, 4])
        ):
            lengths = lengths and np.int32(lengths)
            made = self.layer(operator, direction, opset, lengths, outputs=outputs, fed=fed)
            for _, given in self.assert_exact(*made):
                self.assertNotIn("direction", given)

    @parameterized.parameters(
        ("RNN", "bidirectional", ["Relu", "Tanh"]),
        ("RNN", "forward", ["Relu", "Tanh"]),
        ("GRU", "forward", ["Sigmoid", "Tanh"]),
        ("GRU", "bidirectional", ["Sigmoid", "Tanh"] * 2),
        ("LSTM", "bidirectional", ["Sigmoid", "Relu", "Relu", "Tanh", "Sigmoid", "Sigmoid"]),
    )
    def test_each_direction_keeps_its_activations(self, operator, direction, names):
        self.assert_exact(*self.layer(operator, direction, activations=names))

    @parameterized.parameters(
        ("LSTM", "reverse", {"lengths": np.int32([4, 2])}, "direction=reverse"),
        ("LSTM", "bidirectional", {"p": np.ones((2, 9), "f")}, "peepholes"),
        ("GRU", "reverse", {"clip": 0.5}, "clip"),
        ("GRU", "forward", {"activations": ["Tanh", "Tanh"]}, "choice of activations"),
        ("RNN", "forward", {"activations": ["Softsign"]}, "activation Softsign"),
        (
            "LSTM",
            "forward",
            {"activations": ["Sigmoid", "Tanh", "Relu"]},
            "separate activations for the cell and the output",
        ),
    )
    def test_predicts_what_it_cannot_mend(self, operator, direction, given, what):
        made = self.layer(operator, direction, **given)
        self.assert_exact(*made, refusal=f"PopART's {operator} has no {what}")

    @parameterized.parameters("GRU", "RNN")
    def test_lengths_that_would_be_ignored_are_not_run(self, operator):
        with self.assertRaisesRegex(Unfit, f"{operator} ignores sequence_lens"):
            self.convert(*self.layer(operator, "forward", lengths=np.int32([4, 2])))


class TensorsTest(WorkaroundTestCase):
    def test_slice(self):
        def draw():
            axes = self.random.choice([[0], [-1], [2, 0], [1, -1, 0]])
            bounds = [*range(-7, 8), -(2**63), 2**63 - 1]
            starts, ends = (self.random.choices(bounds, k=len(axes)) for _ in range(2))
            steps = self.random.choices([1, 1, -1, -1, 2, -2, 3, 9], k=len(axes))
            inputs = {"x": numbers(5, 1, 6), "starts": starts, "ends": ends, "axes": axes}
            return model_of("Slice", inputs | {"steps": steps}, self.random.choice([10, 13]))

        self.assertContainsSubset({"Slice", "Gather"}, dict(self.trials(draw)))

    @parameterized.product(dtype=["f2", "i1", "u2"], bounds=[(1, 9), (None, 9), (1, None)])
    def test_clip(self, dtype, bounds):
        ends = [-np.inf, np.inf, np.nan] if dtype == "f2" else [np.iinfo(dtype).max]
        low, high = (bound and np.array(bound, dtype) for bound in bounds)
        inputs = {"x": np.array([0, 5, 100, *ends], dtype), "low": low, "high": high}
        nodes = self.assert_exact(*model_of("Clip", inputs, 12))
        self.assertEqual([operator for operator, _ in nodes], ["Cast", "Clip", "Cast"])

    @parameterized.product(
        dtype=["i4", "i8"],
        bounds=[(2**24 + 1, 2**30 + 1), (None, 9), (7, None), (9, 1), (0, 2**31 - 1)],
    )
    def test_clip_of_integers_that_float32_would_round(self, dtype, bounds):
        low, high = (bound if bound is None else np.array(bound, dtype) for bound in bounds)
        x = np.array([-(2**31), 8, 2**24 + 3, 2**31 - 1], dtype)
        nodes = self.assert_exact(*model_of("Clip", {"x": x, "low": low, "high": high}, 13))
        self.assertNotIn("Clip", dict(nodes))

    @parameterized.product(
        (
            {"dtype": "f2", "value": 0.1},
            {"dtype": "f2", "value": -0.0},
            {"dtype": "i1", "value": -128},
            {"dtype": "u4", "value": 2**32 - 1},
            {"dtype": "i8", "value": 0},
            {"dtype": "i8", "value": 2**24 + 1},
        ),
        mode=["constant", "edge"],
        pads=[[1, 0, 2, 1], [0, -1, -1, 2]],
    )
    def test_pad(self, dtype, value, mode, pads):
        x, value = np.array([[1, 0, 3], [4, 5, 6]], dtype), np.array(value, dtype)
        self.assert_exact(*model_of("Pad", {"x": x, "pads": pads, "value": value}, 13, mode=mode))

    def test_a_pad_value_past_32_bits_is_not_wrapped(self):
        made = model_of("Pad", {"x": [1], "pads": [1, 0], "value": 2**32}, 13)
        self.assertRaisesRegex(Unfit, "holds 4294967296", self.convert, *made)

    @parameterized.parameters(((5, 3), 15, {}), ((5, 3), 7, {"spatial": 0}), ((5,), 9, {}))
    def test_batch_normalization(self, shape, opset, given):
        channels = shape[1:] or (1,)
        inputs = {"x": numbers(*shape)} | {name: abs(numbers(*channels)) for name in "sbmv"}
        self.assert_exact(*model_of("BatchNormalization", inputs, opset, **given))

    @parameterized.parameters(({}, 1), ({"axis": -2}, 0))
    def test_top_k(self, given, axis):
        made = model_of("TopK", {"x": numbers(3, 4), "k": [2]}, 11, outputs="yi", **given)
        self.assertEqual(self.assert_exact(*made)[0], ("TopK", {"axis": axis}))

    def test_one_hot(self):
        inputs = {"x": [[0, 2], [1, 1]], "depth": 3, "values": np.float32([2, 5])}
        made = model_of("OneHot", inputs, 11, axis=-2)
        self.assertEqual(self.assert_exact(*made), [("OneHot", {"axis": 1})])

    def test_expand(self):
        made = model_of("Expand", {"x": numbers(2, 3, 1), "shape": [4]}, 13)
        self.assert_exact(*made)
        (shape,) = self.convert(*made).model.graph.initializer
        self.assertEqual(numpy_helper.to_array(shape).tolist(), [2, 3, 4])

    def test_attributes_that_would_be_ignored(self):
        with self.assertRaisesRegex(Unfit, "IsInf ignores detect_negative=0"):
            self.convert(*model_of("IsInf", {"x": numbers(2)}, 10, detect_negative=0))
        inputs = {"x": numbers(2, 2), "b": numbers(2)}
        self.convert(*model_of("Add", inputs, 6, broadcast=1, axis=1))
        with self.assertRaisesRegex(Unfit, "Add ignores axis=0"):
            self.convert(*model_of("Add", inputs, 6, broadcast=1, axis=0))

    def test_the_note_names_only_what_was_rewritten(self):
        for step, named in ((1, False), (2, True)):
            inputs = {"x": numbers(5), "starts": [1], "ends": [5], "axes": [0], "steps": [step]}
            note = self.convert(*model_of("Slice", inputs, 13)).note
            self.assertEqual("Slice in a form that PopART takes" in note.detail, named)


if __name__ == "__main__":
    absltest.main()
