"""The shift: where the fit chooses it, what it keeps, and that retrained models are fair."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf
from keras_fairpre.schema import encode_table, infer_schema
from keras_fairpre.schema.shift_selection import ShiftSelector
from keras_fairpre.tabular.shift_map import GroupSample, correct_shift_map, estimate_shift_map

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")
ROLES = {"target": "hired", "sensitive": "sex"}
SHIFT_ONLY = {"steps": None, "max_feature_change": None}


def make_applicants(row_count, seed):
    rng = np.random.default_rng(seed)
    is_man = rng.random(row_count) < 0.5
    latent = rng.normal(size=(5, row_count)) + 0.6 * (is_man - 0.5)
    start = np.round(40 + 8 * latent[1])
    table = pd.DataFrame(
        {
            "pay": np.round(np.exp(8 + 0.4 * latent[0]), 2),
            "start": start,
            "end": start + np.ceil(np.exp(1 + 0.7 * latent[2])),
            "score": np.where(rng.random(row_count) < 0.05, -999, np.round(500 + 50 * latent[3])),
            "job": np.array(["shop", "care", "lab"])[np.digitize(latent[4], [-0.5, 0.5])],
            "noise": rng.integers(0, 100, row_count),
            "sex": np.where(is_man, "man", "woman"),
            "hired": latent.sum(0) + rng.logistic(size=row_count) > 0,
        }
    )
    return table.assign(pay=table["pay"].mask(rng.random(row_count) < 0.03))


@pytest.fixture(scope="module")
def shifting_model(fit_converter):
    return fit_converter(make_applicants(6000, 0), **SHIFT_ONLY)


@pytest.fixture(scope="module")
def conversion(shifting_model):
    original = make_applicants(20_000, 1)
    return original, shifting_model.convert(original)


def test_shift_alone_meets_the_goal(shifting_model, conversion, score_downstream):
    assert shifting_model.components.completed_steps == 0
    assert list(shifting_model.schema.shifted_levels) == ["end", "job", "pay", "score", "start"]
    test = conversion[0]
    scores = score_downstream(shifting_model, make_applicants(6000, 0), test)
    assert kf.metrics.gap(scores, sensitive_features=test["sex"]) < 0.07
    assert shifting_model.check.before.gap > 0.4


def test_identical_rows_do_not_give_their_group_away(fit_converter, score_downstream):
    def make_coarse_applicants(row_count, seed):
        table = make_applicants(row_count, seed)
        return table[["start", "job", "sex", "hired"]].assign(score=table["score"].clip(300) // 15)

    train, test = make_coarse_applicants(12_000, 0), make_coarse_applicants(40_000, 1)
    model = fit_converter(train, **SHIFT_ONLY)
    shifted = model.shift_rows(encode_table(model.schema, train))
    assert len(np.unique(shifted.features, axis=0)) <= len(
        train.drop(columns="hired").drop_duplicates()
    )
    assert model.convert(test)["start"].value_counts(normalize=True).iloc[:12].sum() > 0.95
    assert (
        kf.metrics.gap(score_downstream(model, train, test), sensitive_features=test["sex"]) < 0.05
    )


def test_shift_keeps_orders_placeholders_and_missing_cells(conversion):
    original, converted = conversion
    assert (converted["start"] < converted["end"]).all()
    assert (converted["start"] != original["start"]).mean() > 0.5
    assert (converted["score"] == -999).equals(original["score"] == -999)
    assert converted["pay"].isna().equals(original["pay"].isna())
    assert converted["noise"].equals(original["noise"])


def test_shifted_values_are_distributed_and_written_like_real_ones(conversion):
    original, converted = (table["pay"].dropna() for table in conversion)
    quantiles = [0.05, 0.5, 0.95]
    assert converted.quantile(quantiles).tolist() == pytest.approx(
        original.quantile(quantiles).tolist(), rel=0.03
    )
    assert converted.round(2).equals(converted)
    assert (converted % 1 == 0).mean() < 0.02
    assert converted.corr(original, method="spearman") > 0.9


def test_every_runtime_and_batch_gives_the_same_cells(shifting_model, conversion, tmp_path):
    original, expected = conversion
    shifting_model.save_folder(tmp_path / "model")
    shifting_model.export(tmp_path / "saved", format="tf_saved_model")  # which verifies itself
    loaded = keras.saving.load_model(tmp_path / "model" / "converter.keras")
    assert loaded.fingerprint == shifting_model.fingerprint
    for model in (kf.load(tmp_path / "model"), loaded):
        actual = model.convert(original[::-7])
        pd.testing.assert_frame_equal(actual, expected[::-7], check_exact=True)


def test_replacements_follow_the_shift(fit_converter, tmp_path):
    """The office is tied to the job, so neither shifts, and together they carry part of the gap."""
    train, test = (
        table.assign(office=table["job"].str.upper())
        for table in (make_applicants(8000, 0), make_applicants(5000, 1))
    )
    model = fit_converter(train, steps=600, max_feature_change=None)
    converted = model.convert(test)
    assert "job" not in model.schema.shifted_levels
    assert (
        0.05 < (converted["job"] != test["job"]).mean() < (converted["end"] != test["end"]).mean()
    )
    assert converted["office"].equals(converted["job"].str.upper())
    assert (converted["start"] < converted["end"]).all()
    assert model.check.after.gap < 0.12
    model.save_folder(tmp_path / "model")
    pd.testing.assert_frame_equal(kf.load(tmp_path / "model").convert(test), converted)


def test_shift_pairs_no_values_that_real_rows_avoid(fit_converter, tmp_path):
    def make_table(row_count, seed):
        """No row has both values near their means."""
        rng = np.random.default_rng(seed)
        is_man = rng.random(2 * row_count) < 0.5
        hours, rate = rng.normal(size=(2, 2 * row_count)) + np.outer([0.8, -0.3], is_man - 0.5)
        table = pd.DataFrame({"hours": hours, "rate": rate}).round(3).assign(sex=is_man)
        table["hired"] = 2 * hours + rng.logistic(size=2 * row_count) > 0
        return table[~mask_holes(table, 0)][:row_count]

    def mask_holes(table, margin):
        return (table[["hours", "rate"]].abs() < 0.6 - margin).all(axis=1)

    model, test = (
        fit_converter(make_table(12_000, 0), **SHIFT_ONLY | {"steps": 1}),
        make_table(10_000, 1),
    )
    converted = model.convert(test)
    assert (converted["hours"] != test["hours"]).mean() > 0.6
    assert mask_holes(converted, 0.15).mean() < 0.01
    model.save_folder(tmp_path / "model")
    pd.testing.assert_frame_equal(kf.load(tmp_path / "model").convert(test), converted)


def test_wide_table_is_fair_for_a_linear_model(fit_converter):
    rng = np.random.default_rng(0)
    is_man = rng.random(13_000) < 0.5
    features = rng.normal(size=(13_000, 60)) + 0.2 * is_man[:, None]
    table = pd.DataFrame(features.round(3)).add_prefix("x")
    table["sex"], table["hired"] = is_man, features.sum(1) + 4 * rng.logistic(size=13_000) > 6
    model = fit_converter(table[:3000], **SHIFT_ONLY)
    train, test = (model.convert(t).drop(columns="hired") for t in (table[:3000], table[3000:]))
    scores = LogisticRegression().fit(train, table["hired"][:3000]).decision_function(test)
    assert kf.metrics.gap(scores, sensitive_features=is_man[3000:]) < 0.08 < model.check.before.gap
    assert len(model.schema.shifted_levels) == 60


def test_regression_by_a_continuous_and_a_discrete_column(fit_converter):
    rng = np.random.default_rng(0)
    age, is_man = rng.normal(size=9000), rng.random(9000) < 0.5
    features = rng.normal(size=(9000, 12)) + 0.3 * (age + is_man)[:, None]
    table = pd.DataFrame(features.round(2)).add_prefix("x").assign(age=age.round(2), sex=is_man)
    table["hired"] = features.sum(1) + rng.normal(size=9000)
    model = fit_converter(table[:3000], sensitive=["age", "sex"], **SHIFT_ONLY)
    scores = model.convert(table[3000:]).filter(like="x").sum(axis=1)
    assert scores.corr(table["age"]) < 0.2 < 0.6 < table["hired"].corr(table["age"])
    assert abs(scores.corr(table["sex"])) < 0.08


def test_refit_under_a_new_limit_drops_the_shift(shifting_model):
    table = make_applicants(2000, 2)
    model = kf.TabularConverter(**ROLES, max_row_changes=1)
    model.fit(table, start_from=shifting_model, epochs=0, verbose=0)
    changes = model.explain(table)
    assert changes["row"].is_unique
    assert len(changes) < 0.2 * len(table)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_feature_change": 1},
        {"max_row_changes": 3},
        {"blind": True},
        {"max_label_change": 0.1},
        {"criterion": "separation"},
        {"fairness_weight": 1},
    ],
)
def test_budgets_and_other_goals_rule_out_a_shift(settings):
    schema = infer_schema(make_applicants(2000, 0), kf.Settings.from_values(**ROLES, **settings))
    assert not schema.shifted_levels


def test_column_with_a_rule_or_a_formula_does_not_shift():
    rng, table = np.random.default_rng(0), make_applicants(3000, 0)
    bonus, tips = np.round(rng.gamma(3, 10, (2, 3000)) + 3 * (table["sex"] == "man").to_numpy())
    table = table.assign(bonus=bonus, tips=tips, extras=bonus + tips)
    schema = infer_schema(table, kf.Settings.from_values(**ROLES, only_up="end"))
    assert list(schema.shifted_levels) == ["job", "pay", "score", "start"]


def test_category_shifts_with_a_correlated_column_unless_a_pair_is_impossible():
    rng, table = np.random.default_rng(0), make_applicants(8000, 0)
    grades = np.digitize(table["start"] + rng.normal(0, 6, 8000), [30, 37, 43, 50])
    is_licensed = (table["job"] != "care") & (table["start"] + rng.normal(0, 9, 8000) > 40)
    table = table.assign(grade=np.array([*"abcde"])[grades], licensed=is_licensed)
    shifted = infer_schema(table, kf.Settings.from_values(**ROLES)).shifted_levels
    assert "grade" in shifted
    assert not {"job", "licensed"} & set(shifted)


def test_map_aligns_moments_and_stores_nothing_of_a_small_group():
    rng, sizes = np.random.default_rng(0), np.array([20_000, 20_000, 5])
    groups = np.repeat(range(3), sizes)
    scores = rng.normal(size=(len(groups), 2))
    scores[groups == 1] = scores[groups == 1] @ [[2, 0.6], [0, 0.8]] + [1, -1]
    shift = estimate_shift_map(scores, GroupSample(groups, np.ones(len(groups)), sizes), 2)
    assert shift.offsets[1] == pytest.approx([-0.5, 1], abs=0.03)
    assert shift.slopes[1] == pytest.approx([-0.5, 0], abs=0.03)
    aligned = (1 + shift.slopes[groups]) * scores + shift.offsets[groups]
    aligned += np.einsum("ri,rij->rj", aligned @ shift.basis, shift.mixing[groups]) @ shift.basis.T
    correlations = [np.corrcoef(aligned[groups == group].T)[0, 1] for group in (0, 1)]
    assert correlations == pytest.approx([0.3, 0.3], abs=0.05)
    assert not np.any([part[2].any() for part in (shift.offsets, shift.slopes, shift.mixing)])


def test_correction_moves_groups_against_a_models_gap():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 10_000)
    sample = GroupSample(groups, np.ones(20_000), np.array([10_000, 10_000]))
    scores = rng.normal(size=(20_000, 2)) + np.outer(groups - 0.5, [0.4, 0])
    unchanged = estimate_shift_map(scores, sample, 2).scale(0)
    corrected = correct_shift_map(unchanged, scores, sample, [scores[:, :1]])
    np.testing.assert_allclose(corrected.offsets, [[0.2, 0], [-0.2, 0]], atol=0.02)


def test_shift_that_would_widen_the_gap_is_dropped(monkeypatch):
    rng = np.random.default_rng(0)
    is_man = rng.random(1200) < 0.5
    size = rng.normal(size=1200) + is_man
    table = pd.DataFrame(size[:, None] + rng.normal(0, 0.3, (1200, 50))).add_prefix("x").round(2)
    table = table.assign(sex=is_man, hired=size + 2 * is_man + rng.logistic(size=1200) > 1.5)
    monkeypatch.setattr(ShiftSelector, "select_names", lambda _, names: sorted(names))
    model = kf.TabularConverter(freeze=[f"x{index}" for index in range(5)], **ROLES)
    model.uses_cross_fitting = False
    model.fit(table, epochs=0, verbose=0)
    assert len(model.schema.shifted_levels) == 45
    rows = encode_table(model.schema, table)
    np.testing.assert_array_equal(model.shift_rows(rows).features, rows.features)
    assert "The shift widened the gap" in str(model.check)
