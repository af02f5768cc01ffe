"""The operators of `ai.onnx.ml`, in each version, with trees and machines of random weights."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from touchstone.authoring import Suite

suite = Suite(adapt=True)

FLOAT, DOUBLE, INT64, STRING = (
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT64,
    TensorProto.STRING,
)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]
PETS = ["cat", "dog", "bird"]
ROWS, FEATURES, TREES, SPLITS = 48, 4, 6, 7


def tensor(element: int, *shape: int) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element, shape)


def mapping(key: int, value: int) -> onnx.TypeProto:
    return helper.make_map_type_proto(key, tensor(value))


def table(columns: int = FEATURES, element: int = FLOAT) -> onnx.TypeProto:
    return tensor(element, ROWS, columns)


def node(
    operator: str, inputs: str = "x", outputs: str = "y", /, **attributes: Any
) -> onnx.NodeProto:
    return helper.make_node(
        operator, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attributes
    )


def add(
    name: str,
    *nodes: onnx.NodeProto,
    version: int = 1,
    given: Any = None,
    known: Any = None,
    **types: Any,
) -> None:
    """`types` are those of the inputs and the outputs. The input is a `table()` by default."""
    made = {output for each in nodes for output in each.output}
    infos = [helper.make_value_info(*each) for each in ({"x": table()} | types).items()]
    inputs = [info for info in infos if info.name not in made]
    graph = helper.make_graph(nodes, name, inputs, [info for info in infos if info.name in made])
    suite.onnx(name, graph, opset={"": 17, "ai.onnx.ml": version}, inputs=given or {}, known=known)


def numbers(count: int, low: float = -1, high: float = 1) -> list[float]:
    drawn = np.random.default_rng(count).uniform(low, high, count)
    return [float(number) for number in drawn.astype(np.float32)]


def trees(role: str, targets: int, low: float = -1, high: float = 1) -> dict[str, Any]:
    """Full trees in the older form, whose every leaf votes for each target."""
    tree, place = np.divmod(np.arange(TREES * (2 * SPLITS + 1)), 2 * SPLITS + 1)
    splits, leaves = place < SPLITS, np.repeat(np.flatnonzero(place >= SPLITS), targets)
    return {
        "nodes_treeids": tree,
        "nodes_nodeids": place,
        "nodes_featureids": (tree + place) % FEATURES * splits,
        "nodes_modes": [MODES[t % 4] if s else "LEAF" for t, s in zip(tree, splits, strict=True)],
        "nodes_values": numbers(len(tree)),
        "nodes_truenodeids": (2 * place + 1) * splits,
        "nodes_falsenodeids": (2 * place + 2) * splits,
        f"{role}_treeids": tree[leaves],
        f"{role}_nodeids": place[leaves],
        f"{role}_ids": np.arange(len(leaves)) % targets,
        f"{role}_weights": numbers(len(leaves), low, high),
    }


def in_float64(attributes: dict[str, Any], *names: str) -> dict[str, Any]:
    wide = {f"{n}_as_tensor": numpy_helper.from_array(np.array(attributes[n]) / 3) for n in names}
    return {name: value for name, value in attributes.items() if name not in names} | wide


def ensemble(dtype: type, targets: int, *, members: bool = False, **more: Any) -> onnx.NodeProto:
    """Full trees in the newer form. With `members`, the first root tests membership."""
    tree, place = np.divmod(np.arange(TREES * SPLITS), SPLITS)
    sides = {}
    for side, child in (("true", 2 * place + 1), ("false", 2 * place + 2)):
        sides[f"nodes_{side}leafs"] = (child >= SPLITS).astype(int)
        leaf = tree * (SPLITS + 1) + child - SPLITS
        sides[f"nodes_{side}nodeids"] = np.where(child < SPLITS, tree * SPLITS + child, leaf)
    if members:
        more["membership_values"] = numpy_helper.from_array(np.array([1, -2, np.nan], dtype))
    leaves = TREES * (SPLITS + 1)
    return node(
        "TreeEnsemble",
        tree_roots=np.arange(TREES) * SPLITS,
        nodes_featureids=(tree + place) % FEATURES,
        nodes_modes=numpy_helper.from_array(np.array([6 * members, *tree[1:] % 4], np.uint8)),
        nodes_splits=numpy_helper.from_array(np.array(numbers(len(tree)), dtype)),
        nodes_missing_value_tracks_true=place % 2,
        leaf_targetids=np.arange(leaves) // (SPLITS + 1) % targets,
        leaf_weights=numpy_helper.from_array(np.array(numbers(leaves), dtype)),
        n_targets=targets,
        **sides,
        **more,
    )


def machine(kernel: str, classes: int, **more: Any) -> onnx.NodeProto:
    return node(
        "SVMClassifier",
        "x",
        "label y",
        classlabels_ints=range(1, classes + 1),
        kernel_type=kernel,
        kernel_params=[0.7, 0.4, 3.0],
        vectors_per_class=[3] * classes,
        support_vectors=numbers(3 * classes * FEATURES),
        coefficients=numbers(3 * classes * (classes - 1)),
        rho=numbers(classes * (classes - 1) // 2, -0.1, 0.1),
        **more,
    )


LABELS, NAMES = tensor(INT64, ROWS), tensor(STRING, ROWS)
SCALER = node("Scaler", "x", "scaled", offset=[10.0, -3.0, 0.0, 0.1], scale=[0.3, 2.0, -7.0, 1.0])

add("Scaler", SCALER, scaled=table())
add("Scaler_int64", node("Scaler", offset=[2.5], scale=[0.1]), x=table(2, INT64), y=table(2))
for norm in ("MAX", "L1", "L2"):
    add(f"Normalizer_{norm}", node("Normalizer", norm=norm), y=table())
add("Binarizer", node("Binarizer", threshold=0.3), y=table())
add(
    "Imputer_nan",
    node("Imputer", imputed_value_floats=numbers(FEATURES), replaced_value_float=np.nan),
    y=table(),
)
add(
    "Imputer_int64",
    node("Imputer", imputed_value_int64s=[7], replaced_value_int64=-1),
    x=table(2, INT64),
    y=table(2, INT64),
)
add(
    "FeatureVectorizer",
    node("FeatureVectorizer", "x z", inputdimensions=[4, 2]),
    z=table(2),
    y=table(6),
)
add(
    "ArrayFeatureExtractor_vector",
    node("ArrayFeatureExtractor", "x at"),
    given={"x": PETS, "at": [[2], [0]]},
    x=tensor(STRING, 3),
    at=tensor(INT64, 2, 1),
    y=tensor(STRING, 1, 2),
)

for way, (x, y) in {"strings": (NAMES, LABELS), "integers": (LABELS, NAMES)}.items():
    add(
        f"CategoryMapper_{way}",
        node("CategoryMapper", cats_strings=PETS, cats_int64s=[5, 70, -2]),
        x=x,
        y=y,
    )
    add(f"LabelEncoder_1_{way}", node("LabelEncoder", classes_strings=PETS), x=x, y=y)
add(
    "LabelEncoder_2",
    node("LabelEncoder", keys_floats=[0.1, np.nan, 2.0], values_strings=PETS, default_string="?"),
    version=2,
    y=table(element=STRING),
)
add(
    "LabelEncoder_4",
    node(
        "LabelEncoder",
        keys_strings=PETS,
        values_tensor=numpy_helper.from_array(np.array([0.1, 0.2, 0.3])),
        default_tensor=numpy_helper.from_array(np.array([9.0])),
    ),
    version=4,
    x=NAMES,
    y=tensor(DOUBLE, ROWS),
)
add("OneHotEncoder_strings", node("OneHotEncoder", cats_strings=PETS, zeros=0), x=NAMES, y=table(3))
add(
    "OneHotEncoder_floats",
    node("OneHotEncoder", cats_int64s=[0, 4, 9]),
    y=tensor(FLOAT, ROWS, 4, 3),
)

add(
    "DictVectorizer",
    node("DictVectorizer", string_vocabulary=[*PETS, "fish"]),
    x=mapping(STRING, FLOAT),
    y=tensor(FLOAT, 1, 4),
)
add(
    "CastMap_sparse",
    node("CastMap", map_form="SPARSE", max_map=8),
    x=mapping(INT64, FLOAT),
    y=tensor(FLOAT, 1, 8),
)
add(
    "CastMap_strings",
    node("CastMap", cast_to="TO_INT64"),
    given={"x": {9: "12", -1: "-3"}},
    x=mapping(INT64, STRING),
    y=tensor(INT64, 1, 2),
)

for transform in ("NONE", "SOFTMAX", "LOGISTIC"):
    linear = {
        "coefficients": numbers(3 * FEATURES),
        "intercepts": numbers(3),
        "post_transform": transform,
    }
    add(f"LinearRegressor_{transform}", node("LinearRegressor", targets=3, **linear), y=table(3))
add(
    "LinearClassifier_ZipMap",
    node("LinearClassifier", "x", "label scores", classlabels_strings=PETS, **linear),
    node("ZipMap", "scores", classlabels_strings=PETS),
    label=NAMES,
    y=helper.make_sequence_type_proto(mapping(STRING, FLOAT)),
)
for transform in ("NONE", "LOGISTIC"):
    linear = {"coefficients": numbers(FEATURES), "intercepts": [0.1], "post_transform": transform}
    add(
        f"LinearClassifier_one_score_{transform}",
        node("LinearClassifier", "x", "label y", classlabels_ints=[3, 8], **linear),
        label=LABELS,
        y=table(2),
    )

add("SVMClassifier_two_classes", machine("LINEAR", 2), label=LABELS, y=table(2))
add("SVMClassifier_pairs", machine("POLY", 4), label=LABELS, y=table(6))
add(
    "SVMClassifier_probabilities",
    machine("RBF", 3, prob_a=numbers(3, -5, -2), prob_b=numbers(3)),
    label=LABELS,
    y=table(3),
)
SUPPORTS = {
    "n_supports": 6,
    "support_vectors": numbers(6 * FEATURES),
    "coefficients": numbers(6),
    "kernel_type": "SIGMOID",
    "kernel_params": [0.7, 0.1, 0.0],
    "rho": [0.05],
}
add("SVMRegressor", node("SVMRegressor", **SUPPORTS), y=table(1))
add("SVMRegressor_one_class", node("SVMRegressor", one_class=1, **SUPPORTS), y=table(1))
add(
    "SVMRegressor_LOGISTIC", node("SVMRegressor", post_transform="LOGISTIC", **SUPPORTS), y=table(1)
)


def regressor(name: str, targets: int, low: float = -1, high: float = 1, **more: Any) -> None:
    forest = node(
        "TreeEnsembleRegressor", n_targets=targets, **trees("target", targets, low, high), **more
    )
    add(f"TreeEnsembleRegressor_{name}", forest, y=table(targets))


for aggregate in ("SUM", "AVERAGE", "MIN", "MAX"):
    regressor(aggregate, 2, aggregate_function=aggregate, base_values=[3.0, -0.5])
regressor("SOFTMAX_ZERO", 3, post_transform="SOFTMAX_ZERO")
regressor("PROBIT", 2, 0, 1 / TREES, post_transform="PROBIT")
regressor("one_target_LOGISTIC", 1, post_transform="LOGISTIC")
add(
    "TreeEnsembleRegressor_3_float64",
    node(
        "TreeEnsembleRegressor",
        n_targets=1,
        **in_float64(trees("target", 1), "nodes_values", "target_weights"),
    ),
    version=3,
    x=table(element=DOUBLE),
    y=table(1),
)


def classifier(name: str, labels: list[int], votes: dict[str, Any], **more: Any) -> None:
    forest = node(
        "TreeEnsembleClassifier", "scaled", "label y", classlabels_int64s=labels, **votes, **more
    )
    add(
        f"TreeEnsembleClassifier_{name}",
        SCALER,
        forest,
        version=3,
        label=LABELS,
        y=table(len(labels)),
    )


classifier(
    "SOFTMAX", [4, 2, 9], trees("class", 3), post_transform="SOFTMAX", base_values=numbers(3)
)
classifier("one_share", [4, 2], trees("class", 1, 0, 1 / TREES))
classifier("one_margin", [4, 2], trees("class", 1))
classifier(
    "one_margin_LOGISTIC", [4, 2], trees("class", 1), post_transform="LOGISTIC", base_values=[0.2]
)
classifier("two_scores", [4, 2], trees("class", 2))

add("TreeEnsemble_SUM", ensemble(np.float32, 3), version=5, y=table(3))
add("TreeEnsemble_SOFTMAX", ensemble(np.float32, 3, post_transform=1), version=5, y=table(3))
add("TreeEnsemble_members", ensemble(np.float32, 1, members=True), version=5, y=table(1))
add(
    "TreeEnsemble_float16",
    ensemble(np.float16, 2),
    version=5,
    x=table(element=TensorProto.FLOAT16),
    y=table(2, TensorProto.FLOAT16),
)
add(
    "TreeEnsemble_AVERAGE_float64",
    ensemble(np.float64, 2, aggregate_function=0),
    version=5,
    x=table(element=DOUBLE),
    y=table(2, DOUBLE),
)
add("TreeEnsemble_MAX", ensemble(np.float32, 1, aggregate_function=3), version=5, y=table(1))

# microsoft/onnxruntime#26596. One split, with a leaf of -2 and a leaf of 3.
add(
    "tree_logistic",
    node(
        "TreeEnsemble",
        tree_roots=[0],
        nodes_featureids=[0],
        nodes_modes=numpy_helper.from_array(np.zeros(1, np.uint8)),
        nodes_splits=numpy_helper.from_array(np.ones(1, np.float32)),
        nodes_trueleafs=[1],
        nodes_truenodeids=[0],
        nodes_falseleafs=[1],
        nodes_falsenodeids=[1],
        leaf_targetids=[0, 0],
        leaf_weights=numpy_helper.from_array(np.array([-2, 3], np.float32)),
        n_targets=1,
        post_transform=2,
    ),
    version=5,
    given={"x": [[1], [1.1]]},
    known={"y": [[0.11920292], [0.95257413]]},
    x=tensor(FLOAT, 2, 1),
    y=tensor(FLOAT, 2, 1),
)
