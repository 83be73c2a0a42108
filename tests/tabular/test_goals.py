"""Each goal holds for a model that is trained afresh, on rows that the fit never saw."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import keras_fairpre as kf

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def test_default_fit_holds_the_four_fifths_rule_at_both_ends(model, make_people, score_downstream):
    test = make_people(40_000, 1)
    scores = score_downstream(model, make_people(), test)
    for sign in (1, -1):
        assert kf.metrics.impact_ratio(sign * scores, sensitive_features=test["sex"]) > 0.8
    assert model.check.before.impact_ratio.value < 0.3
    assert "the impact ratio is at least 0.8" in model.check.reason


def test_equal_opportunity_compares_only_true_positives(
    fit_converter, make_people, score_downstream
):
    model = fit_converter(criterion="equal_opportunity", positive="no", steps=2000)
    assert model.jit_compile  # shorter fits run without XLA
    test = make_people(30_000, 1)
    scores, is_positive = score_downstream(model, make_people(), test), test["hired"] == "no"
    assert kf.metrics.gap(scores[is_positive], sensitive_features=test["sex"][is_positive]) < 0.08
    assert kf.metrics.gap(scores, sensitive_features=test["sex"]) > 0.1
    assert "gap given a true label of no" in str(model.check)
    assert model.check.before.gap > 0.2


def test_weights_and_the_users_model_steer_the_fit(make_people, tmp_path):
    """Unweighted, the table has no gap: its halves are biased in opposite directions."""
    halves = [make_people(6000, 0), make_people(6000, 1, bias=-1)]
    table = pd.concat(halves, ignore_index=True).astype({"métier": "category"})
    weights = np.repeat([1, 0.02], 6000)
    estimator = HistGradientBoostingClassifier(monotonic_cst={"weekly hours": 1}, max_depth=3)
    model = kf.ConvertedClassifier(estimator, sensitive="sex", positive="yes")
    model.fit(table.drop(columns="hired"), table["hired"], sample_weight=weights)
    test = make_people(20_000, 2).astype({"métier": "category"})
    scores = model.predict_proba(test.drop(columns="hired"))[:, 1]
    gap, check = kf.metrics.gap(scores, sensitive_features=test["sex"]), model.check_
    assert gap < 0.1 < 0.3 < check.before.gap
    assert gap == pytest.approx(check.after.gap, abs=check.after.margin)
    assert check.model == "HistGradientBoostingClassifier"
    assert "monotonic_cst" not in json.dumps(model.converter_.get_build_config())


def test_overall_gap_is_a_goal_beside_the_segments(fit_converter, make_people, score_downstream):
    def make_staff(row_count, seed):
        """Groups are alike within an office, and the office with longer hours has more men."""
        table, rng = make_people(row_count, seed, bias=0), np.random.default_rng(seed + 9)
        is_east = rng.random(row_count) < np.where(table["sex"] == "man", 0.7, 0.3)
        table["office"] = np.where(is_east, "east", "west")
        table.loc[is_east & (rng.random(row_count) < 0.4), "hired"] = "yes"
        return table

    train, test = make_staff(12_000, 0), make_staff(20_000, 1)
    settings = {"within": "office", "max_gap": 0.4, "min_impact_ratio": 0, "steps": 1000}
    assert fit_converter(train, **settings).is_identity
    model = fit_converter(train, max_overall_gap=0.05, **settings)
    scores = score_downstream(model, train, test)
    assert kf.metrics.gap(scores, sensitive_features=test["sex"]) < 0.11
    assert model.check.after.overall_gap < 0.11 < 0.15 < model.check.before.overall_gap


def test_small_table_is_cross_fitted_to_a_verdict(fit_converter, make_people):
    settings = {"steps": 20, "max_feature_change": None, "max_gap": 0.03, "min_impact_ratio": 0}
    model, first = (fit_converter(make_people(3000), flag, **settings) for flag in (True, False))
    check = model.check
    assert model.fingerprint == first.fingerprint  # the other folds left no trace
    assert check.verdict in ("met", "missed")
    assert check.held_out_rows > check.training_rows / 4
    assert "cross-fitted" in str(check)


def test_release_note_gives_the_figures_and_the_worst_case(
    model, model_directory, make_people, tmp_path
):
    make_people(300).to_csv(tmp_path / "in.csv", index=False)
    kf.load(model_directory).convert_file(tmp_path / "in.csv", tmp_path / "out.csv")
    note, check = (tmp_path / "out.csv.release.txt").read_text(), model.check
    assert f"a gap of {check.after.gap:.3f} and an impact ratio of" in note
    assert f"had a gap of {check.worst_subset.metrics.gap:.3f}" in note
    assert check.worst_subset.dropped[0] in note


def test_weight_column_passes_through_and_is_optional(make_random_converter, make_people):
    table = make_people(500).assign(weight=lambda t: 1 + t.index / 7)
    model = make_random_converter(table, weight_column="weight")
    converted = model.convert(table)
    assert converted["weight"].equals(table["weight"])
    assert model.convert(table.drop(columns="weight")).equals(converted.drop(columns="weight"))
    with pytest.raises(kf.InputError, match="not both"):
        model.fit(table, sample_weight=table["weight"])
