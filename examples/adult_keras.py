"""Fit a converter on Adult with `model.fit`, then train a downstream model on its output."""

import sys

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import keras_fairpre as kf

steps = (
    int(sys.argv[1]) if len(sys.argv) > 1 else None
)  # fewer steps give a faster, less accurate fit
train, test = train_test_split(kf.datasets.load_adult(), test_size=0.2, random_state=0)
model = kf.TabularConverter(
    target="income", sensitive=["sex"], drop=["fnlwgt", "education"], steps=steps
)
model.fit(train, verbose=2)

features = [column.name for column in model.schema.features]
categories = dict.fromkeys(train[features].select_dtypes("str"), "category")
for name, (train_rows, test_rows) in {
    "original": (train, test),
    "converted": map(model.convert, (train, test)),
}.items():
    downstream_model = HistGradientBoostingClassifier().fit(
        train_rows[features].astype(categories), train_rows["income"]
    )
    scores = downstream_model.predict_proba(test_rows[features].astype(categories))[:, 1]
    gap = kf.metrics.gap(scores, sensitive_features=test["sex"])
    print(f"{name}: AUC {roc_auc_score(test['income'], scores):.3f}, gap {gap:.3f}")
