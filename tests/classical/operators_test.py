"""The oracle's values for ai.onnx.ml, worked out by hand; its near ties; and what it refuses."""

import math

import numpy as np
import onnx
from absl.testing import absltest, parameterized
from onnx.reference import ReferenceEvaluator

from tests.classical.testing import parse, stump
from touchstone.numerics.refusals import Refused
from touchstone.oracle.answer import onnx_answer
from touchstone.oracle.graph.evaluator import Evaluator
from touchstone.oracle.graph.operators import table
from touchstone.runtimes.torch import registry
from touchstone.runtimes.torch.interpreter import Interpreter

ML = "ai.onnx.ml."
NAN = math.nan
TRACKS = "nodes_missing_value_tracks_true = [1, 0, 0],"
LINE = ML + "LinearRegressor<targets = 2, coefficients = [1.0, 0.0], post_transform = "
SVM = (
    ML + "SVMRegressor<n_supports = 1, support_vectors = [2.0], coefficients = [3.0], rho = [1.0],"
    "kernel_params = [0.5, 1.0, 3.0], kernel_type = "
)
TENTH = f"s = {ML}Scaler<offset = [0.0], scale = [0.1]>(x)"
THREE_TENTHS = np.float32(3) * np.float32(0.1)


def model(body, output="float[] y"):
    return parse(f"g (float[n, m] x) => ({output}) {{ {body} }}")


def column(*values):
    return {"x": np.array(values, np.float32).reshape(-1, 1)}


def right_values(body, *x, output="float[] y"):
    """For each row, all that the golden takes for right in the first column."""
    (answer,) = onnx_answer(model(body, output), [column(*x)])
    others = answer.allowances["y"].alternatives
    layers = np.array([answer.expected["y"], *(() if others is None else others)])
    return [set(row) for row in layers.reshape(len(layers), len(x), -1)[..., 0].T.tolist()]


class ValuesTest(parameterized.TestCase):
    @parameterized.parameters(
        (stump(1), [0, 1, 2, NAN], [1, 1, 2, 2]),
        (stump(1, "BRANCH_LT"), [0, 1, 2, NAN], [1, 2, 2, 2]),
        (stump(1, "BRANCH_GTE"), [0, 1, 2, NAN], [2, 1, 1, 2]),
        (stump(1, "BRANCH_GT", more=TRACKS), [0, 1, 2, NAN], [2, 2, 1, 1]),
        (stump(1, "BRANCH_EQ"), [0, 1, 2, NAN], [2, 1, 2, 2]),
        (stump(1, "BRANCH_NEQ"), [0, 1, 2, NAN], [1, 2, 1, 2]),
        (stump(1, more='aggregate_function = "MAX", base_values = [5.0],'), [0, 2], [6, 7]),
        (LINE + '"LOGISTIC">', [-2], [0.11920292, 0.5]),
        (LINE + '"SOFTMAX">', [3], [0.95257413, 0.04742587]),
        (LINE + '"SOFTMAX_ZERO">', [3], [1, 0]),
        (LINE + '"PROBIT">', [0.975], [1.959964, -math.inf]),
        (SVM + '"LINEAR">', [4], [25]),
        (SVM + '"POLY">', [4], [376]),
        (SVM + '"RBF">', [4], [3 * math.exp(-2) + 1]),
        (SVM + '"SIGMOID">', [-0.5], [3 * math.tanh(0.5) + 1]),
        (ML + 'Normalizer<norm = "L1">', [-4, 0], [-1, 0]),
        (ML + 'Normalizer<norm = "MAX">', [-4, 0], [1, 0]),
        (ML + "OneHotEncoder<cats_int64s = [-1, 2]>", [-1.9, 7], [1, 0, 0, 0]),
        (ML + "LabelEncoder<keys_floats = [0.0], values_floats = [3.0]>", [0, -0.0], [3, 0]),
    )
    def test_on_the_oracle_and_on_torch(self, operator, x, y):
        graph = model(f"y = {operator}(x)")
        for engine in (Evaluator, Interpreter):
            np.testing.assert_allclose(engine(graph).run(column(*x))["y"].ravel(), y, rtol=1e-6)

    def test_every_version_that_is_not_withdrawn_has_a_record(self):
        for schema in onnx.defs.get_all_schemas_with_history():
            if schema.domain == "ai.onnx.ml" and not schema.deprecated:
                self.assertIn(schema.since_version, table.records(schema.domain, schema.name))
                self.assertNotEmpty(registry.kernels(schema.domain, schema.name))

    def test_the_probabilities_of_two_classes_are_platts(self):
        body = f"""label, y = {ML}SVMClassifier<classlabels_ints = [7, 9], rho = [0.0],
            vectors_per_class = [1, 1], support_vectors = [1.0, -1.0], coefficients = [0.5, -0.5],
            prob_a = [-1.0], prob_b = [0.0]>(x)"""
        outputs = Evaluator(model(body, "int64[] label, float[] y")).run(column(3, -2))
        self.assertEqual(outputs["label"].tolist(), [7, 9])
        np.testing.assert_allclose(outputs["y"][:, 0], [0.95257, 0.1192], atol=0.005)

    @parameterized.parameters(
        (stump(1).replace("truenodeids = [1", "truenodeids = [0"), "a tree has a cycle"),
        (stump(1).replace("truenodeids = [1", "truenodeids = [5"), "a node that it does not have"),
        (stump(1, feature=3), "out of bounds"),
        (stump(1, "BRANCH_MEMBER"), "a mode is 'BRANCH_MEMBER'"),
        (stump(1, more="base_values = [1.0, 2.0],"), "base_values does not fit"),
        (stump(1, more="depth = 1,"), "no attribute 'depth'"),
        (LINE + '"SOFTMAX_ZERO">', "only zeros"),
        (LINE + '"RELU">', "post_transform is 'RELU'"),
        (ML + "OneHotEncoder<cats_int64s = [1], zeros = 0>", "0 is none of its categories"),
    )
    def test_refusals(self, operator, reason):
        with self.assertRaisesRegex(Refused, reason):
            Evaluator(model(f"y = {operator}(x)")).run(column(0))


class OneScoreTest(parameterized.TestCase):
    """onnxruntime skips the transform here, or gives a label that its own scores contradict."""

    LINE = (
        ML + "LinearClassifier<classlabels_ints = [0, 1], coefficients = [1.0], intercepts = [0.0]"
    )
    TREE = f"""{ML}TreeEnsembleClassifier<classlabels_int64s = [0, 1], nodes_treeids = [0, 0, 0],
        nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0], nodes_values = [0.0, 0.0, 0.0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], nodes_missing_value_tracks_true = [0, 0, 0],
        class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 0],
        class_weights = [0.3, 0.8]"""

    @parameterized.product(start=(LINE, TREE), transform=("SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC"))
    def test_a_transform_means_what_it_does_in_onnxs_reference(self, start, transform):
        body = f'y, z = {start}, post_transform = "{transform}">(x)'
        classifier, x = model(body, "int64[n] y, float[n, 2] z"), column(-2, -0.2, 0.3, 2)
        labels, scores = ReferenceEvaluator(classifier).run(None, x)
        for outputs in (Evaluator(classifier).run(x), Interpreter(classifier).run(x)):
            np.testing.assert_array_equal(outputs["y"], labels)
            np.testing.assert_allclose(outputs["z"], scores, rtol=1e-5)


class NearTiesTest(absltest.TestCase):
    def test_an_input_on_a_threshold_has_one_answer(self):
        above = np.nextafter(THREE_TENTHS, np.float32(1))
        self.assertEqual(
            right_values(f"y = {stump(THREE_TENTHS)}(x)", THREE_TENTHS, above), [{1}, {2}]
        )

    def test_a_rounded_feature_on_a_threshold_has_two(self):
        body = f"{TENTH} y = {stump(THREE_TENTHS)}(s)"
        self.assertEqual(right_values(body, 3, 2.9999, 3.0001), [{1, 2}, {1}, {2}])

    def test_a_feature_that_is_scaled_exactly_has_one(self):
        body = f"s = {ML}Scaler<offset = [1.0], scale = [0.5]>(x) y = {stump(1)}(s)"
        self.assertEqual(right_values(body, 3), [{1}])

    def test_binarizer(self):
        body = f"{TENTH} y = {ML}Binarizer<threshold = {float(THREE_TENTHS)}>(s)"
        self.assertEqual(right_values(body, 3, 3.0001), [{0, 1}, {1}])

    def test_a_label_from_scores_that_are_nearly_level(self):
        body = f"""y, z = {ML}LinearClassifier<classlabels_ints = [7, 9],
            coefficients = [0.1, 0.0], intercepts = [0.0, 0.3]>(x)"""
        self.assertEqual(right_values(body, 3, 3.0001, output="int64[] y"), [{7, 9}, {7}])

    def test_a_vote_on_the_margin(self):
        body = f"""y, z = {ML}SVMClassifier<classlabels_ints = [7, 9], rho = [-0.3],
            vectors_per_class = [1, 1], support_vectors = [0.1, 0.0],
            coefficients = [1.0, -1.0]>(x)"""
        self.assertEqual(right_values(body, 3, 2.9999, output="int64[] y"), [{7, 9}, {9}])


if __name__ == "__main__":
    absltest.main()
