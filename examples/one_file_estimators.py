"""Export a converter and a scikit-learn or XGBoost model as one ONNX file each.

pip install skl2onnx onnxmltools xgboost
python examples/one_file_estimators.py [ROWS]
"""

import sys

import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import keras_fairpre as kf

NUMBERS, CATEGORIES = ["age", "education-num", "hours-per-week"], ["marital-status", "occupation"]

row_count = int(sys.argv[1]) if len(sys.argv) > 1 else None
table = kf.datasets.load_adult()[[*NUMBERS, *CATEGORIES, "sex", "income"]][:row_count]
converter = kf.TabularConverter(target="income", sensitive="sex")
converter.fit(table, verbose=0)
x = converter.convert(table).astype(dict.fromkeys(NUMBERS, "float32"))
y = x.pop("income") == ">50K"

# A pipeline's inputs are columns, which are matched by name.
encoder = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), CATEGORIES))
pipeline = make_pipeline(encoder, LogisticRegression()).fit(x, y.astype(int))
linear = skl2onnx.to_onnx(pipeline, x[:1], options={"zipmap": False})
converter.export("linear.onnx", overwrite=True, downstream_model=linear)

# XGBoost's input is a matrix, whose columns must be listed.
matrix = x[NUMBERS].to_numpy()
boosting = XGBClassifier().fit(matrix, y)
trees = onnxmltools.convert_xgboost(boosting, initial_types=[("x", FloatTensorType([None, 3]))])
converter.export("boosting.onnx", overwrite=True, downstream_model=trees, feature_names=NUMBERS)

raw_columns = {name: column.to_numpy() for name, column in table.drop(columns="income").items()}
expected = {"linear": pipeline.predict_proba(x), "boosting": boosting.predict_proba(matrix)}
for name, probabilities in expected.items():
    (scores,) = onnxruntime.InferenceSession(f"{name}.onnx").run(["probabilities"], raw_columns)
    print(
        f"{name}.onnx differs from the estimator by at most {np.abs(scores - probabilities).max():.1e}."
    )
