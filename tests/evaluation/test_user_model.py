"""What `downstream_model` receives, and how its output is read."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import keras_fairpre as kf
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.schema import prepare_table

ROLES = {"target": "hired", "sensitive": "sex"}


def make_evaluator(table, trainer=None, **settings):
    settings = kf.Settings.from_values(**ROLES | settings)
    return DownstreamEvaluator(prepare_table(table, settings), settings, trainer)


def split_table(table, evaluator):
    return (table.iloc[rows] for rows in (evaluator.train_rows, evaluator.held_out_rows))


@pytest.mark.parametrize("as_text", [False, True])
def test_function_gets_the_tables_names_order_and_dtypes(make_people, as_text):
    table, received = make_people(1000).assign(weight=lambda t: 1.0 + t.index % 3), {}

    def train(features, labels, sample_weight):
        received.update(features=features, labels=labels, weights=sample_weight)
        return lambda rows: rows["weekly hours"]

    source = table.astype("str") if as_text else table
    evaluator = make_evaluator(source, train, weight_column="weight")
    scores, (train_rows, test_rows) = evaluator.original_scores, split_table(table, evaluator)
    expected = train_rows.drop(columns=["sex", "hired", "weight"]).reset_index(drop=True)
    dtypes = {"weekly hours": float, "owner": "str", "home.region": "str"} if as_text else {}
    expected = expected.astype(dtypes)
    expected = expected.astype(dict.fromkeys(expected.select_dtypes("str"), "category"))
    pd.testing.assert_frame_equal(received["features"], expected)
    np.testing.assert_array_equal(received["labels"], train_rows["hired"] == "yes")
    np.testing.assert_array_equal(received["weights"], train_rows["weight"])
    np.testing.assert_array_equal(scores[:, 0], test_rows["weekly hours"])


def test_pipeline_scores_as_it_does_on_the_table_itself(make_people):
    encoder = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="str")), ("passthrough", [0])
    )
    pipeline = make_pipeline(encoder, LogisticRegression(class_weight={"yes": 3}, max_iter=999))
    evaluator = make_evaluator(table := make_people(1000), pipeline)
    scores = evaluator.original_scores[:, 0]
    train, test = (rows.drop(columns="sex") for rows in split_table(table, evaluator))
    pipeline.fit(train.drop(columns="hired"), train["hired"])
    np.testing.assert_allclose(scores, pipeline.predict_proba(test.drop(columns="hired"))[:, 1])
    assert evaluator.model_description == "pipeline of ColumnTransformer, LogisticRegression"


def test_classes_are_matched_by_value_not_by_order(make_people):
    table = make_people(1000).assign(hired=lambda t: np.where(t["hired"] == "yes", 10, 9))
    for estimator in (LogisticRegression(), KNeighborsClassifier()):
        evaluator = make_evaluator(table, estimator)
        assert evaluator.fairness.compute_accuracy(evaluator.original_scores) > 0.7


def test_bare_regressor_gets_encoded_categories(make_people):
    evaluator = make_evaluator(make_people(1000), Ridge(), target="weekly hours")
    assert evaluator.fairness.compute_accuracy(evaluator.original_scores) > 0.1


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        (LogisticRegression, "must be an estimator instance"),
        (HistGradientBoostingClassifier(monotonic_cst={"wage": 1}), "failed to train.*wage"),
    ],
)
def test_unusable_model_is_refused(make_people, trainer, message):
    with pytest.raises(kf.InputError, match=message):
        make_evaluator(make_people(500), trainer).is_already_fair()


@pytest.mark.parametrize(
    "times",
    [
        np.arange(1000)[::-1] // 100,
        pd.date_range("2020-01-01", periods=1000)[::-1],
        np.repeat(["2025-Q1", "2024-Q4", "2024-Q3", "2024-Q2", "2024-Q1"], 200),
    ],
)
def test_time_column_holds_out_the_latest_rows(make_people, times):
    evaluator = make_evaluator(make_people(1000).assign(when=times), time_column="when")
    assert sorted(evaluator.held_out_rows) == list(range(200))
    assert "when" not in evaluator.schema.mutable_names


@pytest.mark.parametrize(
    ("times", "message"),
    [(["May", "June"], "ISO dates"), ([1, None], "every row"), ([1, 1], "two")],
)
def test_time_column_without_an_order_is_refused(make_people, times, message):
    with pytest.raises(kf.InputError, match=message):
        make_evaluator(make_people(200).assign(when=times * 100), time_column="when")


def test_folds_partition_the_rows(make_people):
    evaluator = make_evaluator(make_people(1000))
    folds = [DownstreamEvaluator(evaluator.prepared, evaluator.settings, fold=k) for k in range(5)]
    assert sorted(np.concatenate([fold.held_out_rows for fold in folds])) == list(range(1000))
