"""Drawn inputs reach what a classical model does."""

import numpy as np
from absl.testing import absltest

from tests.classical.testing import drawn, parse, stump
from touchstone.oracle.graph.evaluator import Evaluator

NAN_TRACKS = "nodes_missing_value_tracks_true = [1, 0, 0],"


class InputsTest(absltest.TestCase):
    def test_a_threshold_is_followed_back_through_a_pipeline(self):
        model = parse(f"""g (string[n, 1] city, float[n, 3] x) => (float[n, 1] y)
        <int64[1] last = {{2}}, int64[2] flat = {{-1, 2}}> {{
            hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["Oslo", "Lima"], zeros = 0>(city)
            cities = Reshape(hot, flat)
            income = ai.onnx.ml.ArrayFeatureExtractor(x, last)
            scaled = ai.onnx.ml.Scaler<offset = [40000.0], scale = [0.001]>(income)
            all = Concat<axis = 1>(cities, scaled)
            y = {stump(5, feature=2)}(all)
        }}""")
        inputs = drawn(model)
        self.assertEqual(set(inputs["city"].flat), {"Oslo", "Lima"})
        self.assertBetween(np.mean(Evaluator(model).run(inputs)["y"] == 1), 0.3, 0.7)
        distance = inputs["x"][:, 2] - 45000
        self.assertBetween(distance[distance > 0].min(), 0.1, 1)
        self.assertBetween(distance[distance <= 0].max(), -1, -0.1)

    def test_an_input_that_nothing_rounds_is_also_drawn_on_a_threshold(self):
        x = drawn(parse(f"g (float[n, 1] x) => (float[] y) {{ y = {stump(77.5)}(x) }}"))["x"]
        self.assertBetween(np.mean(x == 77.5), 0.03, 0.2)
        self.assertFalse(np.isnan(x).any())

    def test_nan_is_drawn_only_where_every_reader_expects_it(self):
        def has_nan(body):
            return np.isnan(
                drawn(parse(f"g (float[n, 1] x) => (float[] y) {{ {body} }}"))["x"]
            ).any()

        tree = f"y = {stump(1, more=NAN_TRACKS)}(x)"
        fill = "f = ai.onnx.ml.Imputer<imputed_value_floats = [1.0], replaced_value_float = nan>(x)"
        self.assertTrue(has_nan(tree))
        self.assertTrue(has_nan(f"{fill} y = Exp(f)"))
        self.assertFalse(has_nan(f"{tree} z = Exp(x)"))

    def test_an_encoder_with_a_default_also_gets_unknown_words(self):
        model = parse("""g (string[n] x) => (int64[n] y) {
            y = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_int64s = [1, 2]>(x) }""")
        self.assertEqual(set(Evaluator(model).run(drawn(model))["y"]), {-1, 1, 2})

    def test_a_linear_classifier_gets_rows_of_each_class(self):
        model = parse("""g (float[n, 2] x) => (int64[n] y) {
            y, z = ai.onnx.ml.LinearClassifier<classlabels_ints = [0, 1],
                coefficients = [0.001, 20.0], intercepts = [-300.0]>(x) }""")
        self.assertBetween(Evaluator(model).run(drawn(model))["y"].mean(), 0.3, 0.7)

    def test_a_network_that_only_ends_in_zipmap_keeps_its_one_row(self):
        model = parse("""g (float[n, 2] x) => (seq(map(int64, float)) y) {
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }""")
        self.assertLen(drawn(model)["x"], 1)


if __name__ == "__main__":
    absltest.main()
