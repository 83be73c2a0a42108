"""Weights and flipped labels: models that need nothing at decision time."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import keras_fairpre as kf
from keras_fairpre.exporting.saved_model import run_saved_model
from keras_fairpre.metrics.fair_ranks import RankSolver
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.tabular import tilt_fitting

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")
WEIGHTS = {"reweight": True, "steps": None, "max_feature_change": None}
FEATURES = ["skill", "hours", "trade"]


def make_workers(row_count, seed):
    """The trade tells the group well, and the hours carry the gap."""
    rng = np.random.default_rng(seed)
    is_man = rng.random(row_count) < 0.55
    skill, hours, trade = rng.normal(size=(3, row_count)) + np.outer([0, 0.9, 2.5], is_man)
    table = pd.DataFrame({"skill": skill, "hours": hours, "trade": trade}).round(2)
    table["merit"] = (1.2 * skill + hours + rng.logistic(size=row_count)).round(2)
    return table.assign(sex=np.where(is_man, "man", "woman"))


def make_hires(row_count, seed):
    table = make_workers(row_count, seed)
    return table.drop(columns="merit").assign(hired=np.where(table["merit"] > 0.8, "yes", "no"))


def score_linear(train, test):
    model = LogisticRegression().fit(train[FEATURES], train["hired"], train.get("sample_weight"))
    scores = model.predict_proba(test[FEATURES])
    return scores[:, 1] if scores.shape[1] == 2 else scores


def measure_gap(train, test):
    return kf.metrics.gap(score_linear(train, test), sensitive_features=test["sex"])


@pytest.fixture(scope="module")
def weighting_model(fit_converter):
    return fit_converter(make_hires(8000, 0), **WEIGHTS)


def test_weights_make_a_model_of_raw_rows_fair(weighting_model):
    train, test = make_hires(8000, 0), make_hires(20_000, 1)
    converted = weighting_model.convert(train, labels="convert")
    weights = converted["sample_weight"]
    pd.testing.assert_frame_equal(
        converted.drop(columns="sample_weight"), train.drop(columns="sex")
    )
    assert measure_gap(converted, test) < 0.08 < 0.2 < measure_gap(train, test)
    assert roc_auc_score(test["hired"], score_linear(converted, test)) > 0.78
    assert weights.between(0, 10).all()
    assert weights.mean() == pytest.approx(1, abs=0.02)
    expected = weights.mean() ** 2 / (weights**2).mean()
    assert weighting_model.check.weights.effective_share == pytest.approx(expected)
    assert "Estimated before training" in str(weighting_model.check)


def test_resampled_table_suits_a_model_without_weights(weighting_model):
    train = make_hires(8000, 0)
    resampled = weighting_model.convert(train, labels="resample")
    weights = weighting_model.convert(train, labels="convert")["sample_weight"]
    counts = resampled.index.value_counts().reindex(train.index, fill_value=0)
    assert (counts - weights).abs().max() < 1
    assert list(resampled) == [*FEATURES, "hired"]
    assert measure_gap(resampled, make_hires(20_000, 1)) < 0.08


def test_weights_need_a_label_but_no_group(weighting_model):
    table = make_hires(100, 1).drop(columns="sex")
    pd.testing.assert_frame_equal(weighting_model.convert(table, labels="keep"), table)
    unlabelled = weighting_model.convert(table.assign(hired=None), labels="convert")
    assert (unlabelled["sample_weight"] == 1).all()
    with pytest.raises(kf.InputError, match="`labels`"):
        weighting_model.convert(table)


def test_every_interface_gives_the_same_weights(weighting_model, run_cli, tmp_path):
    table = make_hires(500, 1)
    expected = weighting_model.convert(table, labels="convert")
    weighting_model.save_folder(directory := tmp_path / "model")
    for model in (kf.load(directory), keras.saving.load_model(directory / "converter.keras")):
        actual = model.convert(table[::-3], labels="convert")
        pd.testing.assert_frame_equal(actual, expected[::-3], check_exact=True)
    table.to_csv(source := tmp_path / "in.csv", index=False)
    run_cli("convert", directory, source, "--out", tmp_path / "cli.csv", "--labels", "convert")
    run_cli("export", directory, "--format", "onnx", "--out", onnx_path := tmp_path / "w.onnx")
    script = Path(__file__).parents[2] / "export" / "convert_onnx.py"
    subprocess.run([sys.executable, script, onnx_path, source, tmp_path / "kit.csv"], check=True)
    for name in ("cli.csv", "kit.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), expected)
    assert "scores raw rows" in (tmp_path / "cli.csv.release.txt").read_text()
    weighting_model.export(tmp_path / "saved", format="tf_saved_model")
    feed = {name: table[name].to_numpy() for name in (*FEATURES, "hired")}
    for outputs in (
        run_onnx(onnx_path.read_bytes(), feed),
        run_saved_model(tmp_path / "saved", feed),
    ):
        np.testing.assert_array_equal(outputs["sample_weight"], expected["sample_weight"])


def test_audit_trains_with_the_weights(weighting_model):
    train, test, models = make_hires(8000, 0), make_hires(8000, 1), [LogisticRegression()]
    report = kf.audit(weighting_model, train, test, estimators=models)
    assert report["converted"]["mean"]["gap"] < 0.08 < report["original"]["mean"]["gap"]
    assert "effective sample size" in report.to_html()


def test_classifier_is_steered_by_its_estimator_and_keeps_sampling_weights():
    train, test = make_hires(6000, 0), make_hires(20_000, 1)
    train["survey"] = np.where(train["skill"] > 0, 3.0, 1.0)
    model = kf.ConvertedClassifier(
        LogisticRegression(), sensitive="sex", reweight=True, weight_column="survey"
    )
    model.fit(train.drop(columns="hired"), train["hired"])
    scores = model.predict_proba(test[FEATURES])[:, 1]
    assert kf.metrics.gap(scores, sensitive_features=test["sex"]) < 0.07
    converted = model.converter_.convert(
        train.rename(columns={"hired": "target"}), labels="convert"
    )
    assert converted["sample_weight"].mean() == pytest.approx(train["survey"].mean(), rel=0.03)


def test_weights_close_the_gap_that_blind_features_leave(fit_converter):
    train, test = make_hires(6000, 0), make_hires(20_000, 1)
    settings = {"blind": True, "reweight": True, "max_feature_change": 0.03, "steps": 200}
    model = fit_converter(train, downstream_model=LogisticRegression(), **settings)
    converted = model.convert(test.drop(columns="sex"), labels="keep").assign(sex=test["sex"])
    assert 0 < (converted["hours"] != test["hours"]).mean() < 0.035
    assert measure_gap(model.convert(train, labels="convert"), converted) < 0.08
    assert measure_gap(model.convert(train, labels="keep"), converted) > 0.15


def test_three_classes_and_three_groups(fit_converter):
    def make_table(row_count, seed):
        table = make_workers(row_count, seed)
        sex = table["sex"].mask(np.arange(row_count) % 5 == 0, "unstated")
        return table.assign(sex=sex, hired=np.digitize(table.pop("merit"), [-0.5, 1.5]))

    train, test = make_table(6000, 0), make_table(20_000, 1)
    model = fit_converter(train, downstream_model=LogisticRegression(), **WEIGHTS)
    assert measure_gap(model.convert(train, labels="convert"), test) < measure_gap(train, test) / 2


def test_separation_for_a_numeric_label(fit_converter):
    table = make_workers(8000, 0)
    check = fit_converter(table, target="merit", criterion="separation", **WEIGHTS).check
    assert check.after.gap < 0.75 * check.before.gap
    assert check.after.accuracy > 0.7 * check.before.accuracy


def test_groups_as_probabilities(fit_converter):
    def make_table(row_count, seed):
        table = make_hires(row_count, seed)
        signal = np.random.default_rng(seed + 9).normal(size=row_count) + 1.8 * (
            table["sex"] == "man"
        )
        men = expit(1.8 * (signal - 0.9) + np.log(0.55 / 0.45)).round(3)
        return table.assign(men=men, women=1 - men)

    train, test, names = make_table(12_000, 0), make_table(20_000, 1), ["men", "women"]
    linear = LogisticRegression()
    model = fit_converter(
        train.drop(columns="sex"), sensitive=names, downstream_model=linear, **WEIGHTS
    )
    assert measure_gap(model.convert(train.drop(columns="sex"), labels="convert"), test) < 0.08
    tables = [table.drop(columns="sex") for table in (train, test)]
    report = kf.audit(tables, *tables, target="hired", sensitive=names, estimators=[linear])
    assert report["original"]["mean"]["gap"] == pytest.approx(measure_gap(train, test), abs=0.025)
    rates = {row["group"]: row["original"]["base_rate"] for row in report["groups"][-1]["groups"]}
    assert rates["women"] == pytest.approx(
        (test["hired"] == "yes")[test["sex"] == "woman"].mean(), abs=0.02
    )
    assert "calibrated" in str(report)
    with pytest.raises(kf.InputError, match="add up to 1; 1 rows"):
        kf.audit(model, tables[0], tables[1].assign(men=test["men"].mask(test.index == 3)))


def test_conversion_that_only_loses_is_discarded(fit_converter, monkeypatch, tmp_path):
    """Weights that follow the trade make the model less accurate, and the gap wider."""

    def fit_badly(self, tilt, evaluator):
        plan = self._planner.plan
        tilt.network.set_weights(self._teacher.network.get_weights())
        tilt.assign_plan(plan._replace(prices=-plan.prices))
        tilt.scale.assign(1)

    monkeypatch.setattr(tilt_fitting.BlindPlanning, "fit_tilt", fit_badly)
    model = fit_converter(table := make_hires(4000, 0), **WEIGHTS)
    assert (model.check.verdict, model.check.after) == ("missed", model.check.before)
    assert "discarded" in str(model.check)
    model.save_folder(tmp_path / "model")
    assert (
        kf.load(tmp_path / "model").convert(table, labels="convert")["sample_weight"] == 1
    ).all()


def test_weak_proxies_are_reported_and_keep_some_accuracy(fit_converter):
    table = make_hires(6000, 0).assign(skill=0, trade=0)
    check = fit_converter(table, **WEIGHTS).check
    assert "too weakly" in str(check)
    assert check.after.accuracy - 0.5 > 0.25 * (check.before.accuracy - 0.5)


def test_sweep_compares_modes_with_the_simple_alternatives(tmp_path):
    table, linear = make_hires(10_000, 0), LogisticRegression()
    options = {
        "vary": "mode",
        "values": ["weights", "labels"],
        "max_gap": 0.08,
        "min_impact_ratio": 0,
    }
    options |= {"estimators": [], "downstream_model": linear, "target": "hired", "sensitive": "sex"}
    frame = (sweep := kf.sweep(table, tmp_path / "sweep", **options)).to_frame()
    assert list(frame.index) == [
        *("original", "mode=weights", "mode=labels"),
        *("without trade", "without hours", "adjusted scores"),
    ]
    assert frame["gap"].filter(regex="mode|adjusted").max() < 0.13 < frame["gap"]["without hours"]
    assert frame["auc"]["mode=weights"] > frame["auc"]["without hours"]
    assert "It needs nothing at decision time" in (tmp_path / "sweep" / "sweep.html").read_text()
    assert (
        kf.sweep(table, tmp_path / "sweep", progress=pytest.fail, **options).results
        == sweep.results
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_label_change": 0.1}, "keeps every label"),
        ({"max_feature_change": 0.1}, "keeps every feature"),
        ({"fairness_weight": 1}, "needs a goal"),
        ({}, "adds the column 'sample_weight'"),
    ],
)
def test_conflicts_are_refused(fit_converter, settings, message):
    with pytest.raises(kf.InputError, match=message):
        fit_converter(make_hires(200, 0).assign(sample_weight=1.5), **WEIGHTS | settings)


def test_solver_finds_the_barycenter_when_the_group_is_certain():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=4000)
    probabilities = expit(rng.normal(size=4000) + groups)[:, None]
    solver = RankSolver(probabilities, np.eye(2)[groups], np.array([[2.0], [-2.0]]), 16)
    solver.solve(np.zeros((1, 1, 16)), np.zeros((1, 1, 16)), max_price=10)
    expected = pd.Series(probabilities[:, 0]).groupby(groups).rank(pct=True)
    assert np.abs(solver.compute_excess()).max() < 0.005
    assert np.abs(solver.compute_ranks()[:, 0] - expected).mean() < 0.015
