"""Small classical models, in ONNX's text."""

import onnx

from touchstone.cases import input_hints, signature
from touchstone.cases.inputs import InputPlan


def parse(graph, version=3):
    imports = f'["": 17, "ai.onnx.ml": {version}]'
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: {imports}> {graph}")


def stump(threshold, mode="BRANCH_LEQ", feature=0, more=""):
    """The operator of a tree that gives 1 if its test holds, and else 2."""
    return f"""ai.onnx.ml.TreeEnsembleRegressor<
        n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], {more}
        nodes_featureids = [{feature}, 0, 0], nodes_modes = ["{mode}", "LEAF", "LEAF"],
        nodes_values = [{float(threshold)!r}, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
        target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0],
        target_weights = [1.0, 2.0]>"""


def drawn(model):
    (inputs,), _ = input_hints.make(InputPlan(), signature.inputs(model), model)
    return inputs


PETS = parse("""g (float[n, 2] x) => (string[n] label, seq(map(string, float)) odds) {
    [scale] scaled = ai.onnx.ml.Scaler<offset = [30.0, 4.0], scale = [0.1, 0.7]>(x)
    [classify] label, scores = ai.onnx.ml.LinearClassifier<
        classlabels_strings = ["dog", "cat", "bird"], post_transform = "SOFTMAX",
        coefficients = [1.0, 0.3, -0.4, 0.9, -0.6, -1.2], intercepts = [0.1, 0.2, -0.3]>(scaled)
    [copy] shares = Identity(scores)
    [zip] odds = ai.onnx.ml.ZipMap<classlabels_strings = ["dog", "cat", "bird"]>(shares)
}""")
