"""Pipelines of scikit-learn, as skl2onnx converts them, trained on a made-up table of customers."""

import functools
from typing import Any

import numpy as np
import onnx
import skl2onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing, svm

from touchstone.authoring import Suite

suite = Suite()

ROWS = 300
_rng = np.random.default_rng(0)
_signs = _rng.normal(size=(ROWS, 4))
_region = _rng.integers(3, size=ROWS)
SPEND = _signs @ [3, -2, 1, 0.5] + _signs[:, 0] * _signs[:, 1] + _region + _rng.normal(size=ROWS)
TIER = np.array(["low", "middle", "high"])[np.digitize(SPEND, [-1, 3])]
STAYS = (SPEND > 1).astype(np.int64)

# Age, income, visits and a share; some of which are missing; and a region.
_numbers = (_signs * [12, 9000, 3, 0.01] + [45, 40000, 10, 0.2]).astype(np.float32)
_numbers[_rng.random(_numbers.shape) < 0.03] = np.nan
TABLE = np.column_stack([_numbers.astype(object), np.array(["north", "south", "west"])[_region]])
INPUTS = [
    *((name, FloatTensorType([None, 1])) for name in ("age", "income", "visits", "share")),
    ("region", StringTensorType([None, 1])),
]


def converted(estimator: Any, target: Any) -> onnx.ModelProto:
    numeric = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numeric, [0, 1, 2, 3]), (preprocessing.OneHotEncoder(), [4])
    )
    fitted = pipeline.make_pipeline(columns, estimator).fit(TABLE, target)
    model: onnx.ModelProto = skl2onnx.convert_sklearn(fitted, "customers", INPUTS, target_opset=18)
    return model


for name, (estimator, target) in {
    "forest_classifier": (ensemble.RandomForestClassifier(100, random_state=0), TIER),
    "forest_regressor": (ensemble.RandomForestRegressor(50, random_state=0), SPEND),
    "boosted_classifier": (ensemble.GradientBoostingClassifier(random_state=0), STAYS),
    "boosted_regressor": (ensemble.GradientBoostingRegressor(random_state=0), SPEND),
    "svm_classifier": (svm.SVC(probability=True, random_state=0), TIER),
    "svm_regressor": (svm.SVR(), SPEND),
    "logistic_classifier": (linear_model.LogisticRegression(), TIER),
    "linear_regressor": (linear_model.Ridge(), SPEND),
}.items():
    suite.onnx(name, functools.partial(converted, estimator, target))
