"""What the audit passes to estimators."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import keras_fairpre as kf

ROLES = {"target": "hired", "sensitive": "sex"}


def make_table(seed, row_count=1000):
    """`children` raises the label's odds only where it is 1, so a linear term can't fit it."""
    rng = np.random.default_rng(seed)
    pay, children = rng.normal(size=row_count).round(2), rng.integers(0, 3, row_count)
    return pd.DataFrame(
        {
            "pay": pay,
            "children": children,
            "sex": rng.choice(["f", "m"], row_count),
            "hired": pay + 4 * (children == 1) + rng.logistic(size=row_count) > 1,
        }
    )


@pytest.mark.parametrize("name", ["pay", "children"])
def test_monotonic_constraint_by_name_takes_effect(name):
    tables = [make_table(seed) for seed in (0, 1)]
    estimator = HistGradientBoostingClassifier(monotonic_cst={name: -1})
    report = kf.audit(tables, *tables, estimators=[estimator], **ROLES)
    train, test = (table[["children", "pay"]] for table in tables)
    scores = estimator.fit(train, tables[0]["hired"]).predict_proba(test)[:, 1]
    expected = roc_auc_score(tables[1]["hired"], scores)
    assert report["converted"]["mean"]["auc"] == pytest.approx(expected, abs=0.005)


def test_built_in_models_get_small_integers_one_hot():
    tables = [make_table(seed) for seed in (0, 1)]
    report = kf.audit(tables, *tables, **ROLES)
    train, test = (
        np.c_[
            (table["pay"] - tables[0]["pay"].mean()) / tables[0]["pay"].std(ddof=0),
            np.eye(3)[table["children"]],
        ].astype("float32")
        for table in tables
    )
    model = HistGradientBoostingClassifier(random_state=0).fit(train, tables[0]["hired"])
    expected = roc_auc_score(tables[1]["hired"], model.predict_proba(test)[:, 1])
    assert report["converted"]["models"]["boosting"]["auc"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("module", "expected"), [("custom", "pay [EUR]"), ("xgboost", "pay _EUR_")]
)
def test_feature_names_are_unique_and_valid(module, expected):
    received = []

    class RecordingClassifier(LogisticRegression):
        __module__ = module

        def predict_proba(self, features):
            received.append(list(features.columns))
            return super().predict_proba(features)

    tables = [
        make_table(seed)
        .assign(
            job=np.resize(["<5", "[5", "a b", "a_b", '{"x": 1, }'], 1000),
            job__5=np.resize([0.5, 1.5, np.nan], 1000),
        )
        .rename(columns={"pay": "pay [EUR]"})
        for seed in (0, 1)
    ]
    kf.audit(tables, *tables, estimators=[make_pipeline(RecordingClassifier())], **ROLES)
    names = received[0]
    assert names[:4] == ["children", "job__5", expected, "job__5_missing"]
    assert len({name.replace(" ", "_") for name in names}) == len(names) == 9
    assert not re.search(r'[\[\]<{}":,]', "".join(names[3:]))


@pytest.mark.parametrize("categorical", [[], ["children"]])
def test_small_integers_are_one_hot_only_if_categorical(categorical):
    tables = [make_table(seed).drop(columns="pay") for seed in (0, 1)]
    report = kf.audit(
        tables, *tables, estimators=[LogisticRegression()], categorical=categorical, **ROLES
    )
    assert (report["converted"]["mean"]["auc"] > 0.75) == bool(categorical)
