import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import estimator_checks_generator

import keras_fairpre as kf

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def build_linear_steps():
    numbers = make_column_selector(dtype_include="number")
    encoder = make_column_transformer((SimpleImputer(), numbers), remainder=OneHotEncoder())
    return encoder, LogisticRegression(solver="newton-cholesky")


def test_grid_search_over_a_pipeline_on_raw_strings(make_people):
    table, test = make_people(), make_people(10_000, 1).drop(columns="hired")
    pipeline = make_pipeline(
        kf.ConverterTransformer(sensitive=["sex"], min_impact_ratio=0),
        *build_linear_steps(),
    )

    def score_fairness(model, x, y):
        return -kf.metrics.gap(model.decision_function(x), sensitive_features=x["sex"])

    search = GridSearchCV(
        pipeline,
        {"convertertransformer__max_gap": [0.05, 0.9]},
        scoring=score_fairness,
        cv=ShuffleSplit(1, test_size=0.2, random_state=0),
    )
    search.fit(table.drop(columns="hired"), table["hired"])
    assert search.best_params_ == {"convertertransformer__max_gap": 0.05}
    assert score_fairness(search, test, None) > -0.12
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(restored.predict_proba(test), search.predict_proba(test))
    converted = restored[0].set_output(transform="pandas").transform(test)
    assert (
        list(converted)
        == list(restored[0].get_feature_names_out())
        == list(test.drop(columns="sex"))
    )
    pd.testing.assert_series_equal(converted.dtypes, test.drop(columns="sex").dtypes)


def test_a_classifier_trains_on_converted_labels(make_people):
    table, test = make_people(), make_people(10_000, 1).drop(columns="hired")
    x, y = table.drop(columns="hired"), table["hired"]
    model = kf.ConvertedClassifier(
        make_pipeline(*build_linear_steps()),
        sensitive="sex",
        max_feature_change=0,
        max_label_change=0.25,
        blind=True,
        steps=1000,
    )
    scores = clone(model).fit(x, y).predict_proba(test.drop(columns="sex"))[:, 1]
    baseline_scores = (
        make_pipeline(*build_linear_steps()).fit(x.drop(columns="sex"), y).predict_proba(test)[:, 1]
    )
    assert (
        kf.metrics.gap(scores, sensitive_features=test["sex"])
        < kf.metrics.gap(baseline_scores, sensitive_features=test["sex"]) / 2
    )


def test_a_transformer_rejects_max_label_change(make_people):
    table = make_people(100)
    with pytest.raises(kf.InputError, match="ConvertedClassifier"):
        kf.ConverterTransformer(sensitive="sex", max_label_change=0.1).fit(table, table["hired"])


def test_the_constructor_neither_validates_nor_copies_parameters():
    sensitive = np.array([0])
    parameters = kf.ConvertedRegressor(sensitive=sensitive, max_gap=5).get_params()
    assert parameters["sensitive"] is sensitive
    assert parameters["max_gap"] == 5
    assert set(parameters) == {*kf.Settings.get_field_names(), "estimator", "run_eagerly"}


EXPECTED_FAILURES = {
    "check_fit2d_1sample": "one row is rejected, with a message that differs from scikit-learn's",
    "check_fit2d_1feature": "the one column is the sensitive one, so no feature is left",
    "check_sample_weights_pandas_series": "its groups have under 5 rows each",
    "check_sample_weights_not_an_array": "its groups have under 5 rows each",
    "check_sample_weight_equivalence_on_dense_data": "the split and the batches are random in rows",
}
# The checks are about the interface, and some ask for an accuracy that parity rules out.
FAST_SETTINGS = {"sensitive": [0], "max_gap": 1, "min_impact_ratio": 0}


def list_estimator_checks():
    """Each check once, for the first estimator that it applies to, since all share their fit."""
    parameters = {}
    for kind in (kf.ConvertedClassifier, kf.ConverterTransformer, kf.ConvertedRegressor):
        for estimator, check in estimator_checks_generator(kind(**FAST_SETTINGS)):
            if (name := check.func.__name__) not in EXPECTED_FAILURES:
                parameters.setdefault(name, pytest.param(estimator, check, id=name))
    return list(parameters.values())


@pytest.mark.parametrize(("estimator", "check"), list_estimator_checks())
def test_scikit_learn_estimator_checks(estimator, check, monkeypatch):
    # scikit-learn's tables have as few as 10 rows.
    monkeypatch.setattr("keras_fairpre.schema.inference.MIN_TABLE_ROWS", 10)
    check(estimator)


def test_sensitive_features_are_routed_through_a_pipeline(make_people):
    table = make_people(1500)[["weekly hours", "savings", "sex", "hired"]].dropna()
    x, y, sex = table[["weekly hours", "savings"]], table["hired"], table["sex"]
    pipeline = make_pipeline(
        kf.ConverterTransformer(steps=1, run_eagerly=True), LogisticRegression(max_iter=500)
    )
    with config_context(enable_metadata_routing=True):
        pipeline.fit(x, y, sensitive_features=sex)
        scores = pipeline.predict_proba(x, sensitive_features=sex.to_numpy())
    step = pipeline[0]
    np.testing.assert_array_equal(scores, pipeline.predict_proba(x.assign(sex=sex)))
    assert not step.transform(x, sensitive_features=sex).equals(x)
    assert list(step.get_feature_names_out(list(x))) == list(x)
    with pytest.raises(ValueError, match="input_features"):
        step.get_feature_names_out(["a", "b"])
    with pytest.raises(kf.InputError, match="sensitive_features"):
        kf.ConvertedClassifier(sensitive=sex).fit(x, y)
