"""Each mode must make a model that is trained afresh fairer, on rows that the fit never saw."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import keras_fairpre as kf

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


@pytest.fixture
def measure_gaps(make_people, score_downstream, tmp_path):
    """The gap before and after; and the model directory must give the model's own cells."""

    def measure_gaps(
        model, make_table=make_people, groups=lambda t: t["sex"], measure=kf.metrics.gap
    ):
        train, test = make_table(12_000, 0), make_table(20_000, 1)
        model.save_folder(tmp_path / "model")
        saved = kf.load(tmp_path / "model").convert(test, labels="convert")
        pd.testing.assert_frame_equal(saved, model.convert(test, labels="convert"))
        scores = [score_downstream(model, train, test, convert) for convert in (False, True)]
        return [measure(s, sensitive_features=groups(test)) for s in scores], scores[1], test

    return measure_gaps


def test_separation(fit_converter, measure_gaps, make_people):
    labels = make_people(20_000, 1)["hired"]
    measure = lambda scores, **groups: kf.metrics.gap_y(labels, scores, **groups)  # noqa: E731
    (before, after), scores, test = measure_gaps(
        fit_converter(criterion="separation"), measure=measure
    )
    assert after < before / 2.5
    assert kf.metrics.gap(scores, sensitive_features=test["sex"]) > after  # it is not independence


def test_blind_needs_no_sensitive_column(fit_converter, measure_gaps):
    model = fit_converter(blind=True)
    (before, after), _, test = measure_gaps(model)
    assert after < 2 / 3 * before  # so short a blind fit leaves about half, by the processor
    pd.testing.assert_frame_equal(
        model.convert(test.drop(columns="sex")), model.convert(test.assign(sex="man"))
    )


def test_labels_alone(fit_converter, measure_gaps, make_people):
    model = fit_converter(max_feature_change=0, max_label_change=0.25, steps=None)
    (before, after), _, test = measure_gaps(model)
    assert after < before / 2
    converted = model.convert(test, labels="convert")
    assert 0.02 < (converted["hired"] != test["hired"]).mean() < 0.26
    pd.testing.assert_frame_equal(
        converted.drop(columns="hired"), test.drop(columns=["sex", "hired"])
    )
    assert model.convert(test, labels="keep")["hired"].equals(test["hired"])
    assert "hired" not in model.convert(test.drop(columns="hired"))
    with pytest.raises(kf.InputError, match="`labels`"):
        model.convert(test)


def test_regression_with_features_and_labels(fit_converter, measure_gaps, make_people):
    def make_table(row_count, seed):
        table = make_people(row_count, seed).drop(columns="hired")
        noise = np.random.default_rng(seed).normal(0, 4000, row_count)
        return table.assign(
            pay=(600 * table["weekly hours"] + 9000 * table["owner"] + noise).round()
        )

    (before, after), scores, test = measure_gaps(
        fit_converter(make_table(12_000, 0), target="pay", max_label_change=0.05), make_table
    )
    assert after < before / 4
    assert r2_score(test["pay"], scores) > 0.45


def test_every_class_survives(fit_converter, measure_gaps, make_people):
    def make_table(row_count, seed):
        table = make_people(row_count, seed)
        level = (
            table["weekly hours"]
            + 8 * table["owner"]
            + np.random.default_rng(seed).normal(0, 5, row_count)
        )
        return table.assign(hired=np.digitize(level, [34, 42, 50]) + 1)

    (before, after), scores, _ = measure_gaps(fit_converter(make_table(12_000, 0)), make_table)
    assert after < before / 2
    assert np.bincount(scores.argmax(1), minlength=4).min() > 1000


def test_a_continuous_and_a_discrete_column_together(fit_converter, measure_gaps, make_people):
    def make_table(row_count, seed):
        table = make_people(row_count, seed)
        noise = np.random.default_rng(seed).normal(0, 12, row_count)
        return table.assign(age=(table["weekly hours"] + noise + 10).round().clip(18, 90))

    model = fit_converter(make_table(12_000, 0), sensitive=["sex", "age"])
    (before, after), _, _ = measure_gaps(
        model, make_table, lambda t: pd.concat([t["sex"], pd.qcut(t["age"], 3)], axis=1)
    )
    assert len(model.schema.groups.names) == 10
    assert after < before / 2


def test_the_paper_preset(fit_converter, measure_gaps, use_shallow_paper_networks):
    model = fit_converter(preset="paper", max_feature_change=0.5, steps=400)
    (before, after), scores, test = measure_gaps(model)
    assert after < 0.75 * before
    assert roc_auc_score(test["hired"], scores) > 0.65
    assert model.check.verdict == "no goal"
    pd.testing.assert_frame_equal(model.convert(test.iloc[[7]]), model.convert(test).iloc[[7]])


def test_own_networks_in_the_paper_preset_save_and_export(fit_converter, make_people, tmp_path):
    def build_body():
        return keras.Sequential([keras.layers.Dense(7, "tanh"), keras.layers.Dropout(0.1)])

    networks = {role: build_body() for role in ("converter", "label", "upstream", "critic")}
    settings = {
        "criterion": "separation",
        "inner_steps": 2,
        "distance": "squared",
        "max_label_change": 0.1,
    }
    model = fit_converter(
        preset="paper", networks=networks, steps=50, max_feature_change=1, **settings
    )
    assert model.components.upstream.get_weights()[0].shape[1] == 7
    assert int(model.upstream_optimizer.iterations) == 2 * int(model.optimizer.iterations) == 100
    model.save_folder(tmp_path / "model")
    table = make_people(500, 1)
    for path in ("model", "model/converter.keras"):
        loaded = kf.load(tmp_path / path).convert(table, labels="convert")
        pd.testing.assert_frame_equal(loaded, model.convert(table, labels="convert"))
