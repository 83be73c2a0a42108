"""The converter as a step of a scikit-learn Pipeline, on raw columns."""

import sys

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import keras_fairpre as kf

steps = (
    int(sys.argv[1]) if len(sys.argv) > 1 else None
)  # fewer steps give a faster, less accurate fit
table = kf.datasets.load_adult().drop(columns=["fnlwgt", "education"])
x, x_test, y, y_test = train_test_split(
    table.drop(columns="income"), table["income"], random_state=0
)

pipeline = make_pipeline(
    kf.ConverterTransformer(sensitive=["sex"], steps=steps),
    make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    ),
    LogisticRegression(max_iter=500),
).fit(x, y)

gap = kf.metrics.gap(pipeline.decision_function(x_test), sensitive_features=x_test["sex"])
print(f"accuracy {pipeline.score(x_test, y_test):.3f}, gap {gap:.3f}")
