import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import keras_fairpre as kf
from keras_fairpre.schema import encode_table


def mask_changed_cells(old, new):
    old, new = old[new.columns].astype(object), new.astype(object)
    return (old != new) & ~(old.isna() & new.isna())


def test_a_fresh_model_is_fair_and_still_accurate(model, make_people, score_downstream):
    train, test = make_people(), make_people(20_000, seed=1)
    before, after = (score_downstream(model, train, test, convert) for convert in (False, True))
    assert kf.metrics.gap(before, sensitive_features=test["sex"]) > 0.3
    assert kf.metrics.gap(after, sensitive_features=test["sex"]) < 0.1
    best = kf.BarycenterAdjuster().fit_transform(before, sensitive_features=test["sex"])
    assert roc_auc_score(test["hired"], after) > roc_auc_score(test["hired"], best) - 0.04
    assert model.check.verdict == "met"
    assert model.check.after.gap < model.check.before.gap / 3


def test_it_returns_the_users_table(model, make_people):
    table = (
        make_people(2000, seed=2).iloc[::-1, ::-1].set_axis([f"row {n % 900}" for n in range(2000)])
    )
    original = table.copy()
    converted = model.convert(table)
    pd.testing.assert_frame_equal(table, original)
    pd.testing.assert_series_equal(converted.dtypes, table.drop(columns="sex").dtypes)
    assert converted.index.equals(table.index)
    assert converted["hired"].equals(table["hired"])
    is_changed = mask_changed_cells(table, converted)
    assert 0 < is_changed.to_numpy().mean() < 0.25
    assert dict(model.counts.changed) == is_changed.drop(columns="hired").sum().to_dict()
    assert set(converted["métier"]) == set(table["métier"])
    assert converted["weekly hours"].between(5, 70).all()
    assert converted["savings"].dropna().round(2).equals(converted["savings"].dropna())
    assert (converted.isna() <= table.drop(columns="sex").isna()).all().all()


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_dtypes_come_back_with_the_same_cells(model, make_people, backend):
    table = make_people(500, seed=3)
    nullable = table.convert_dtypes(dtype_backend=backend)
    converted = model.convert(nullable)
    pd.testing.assert_frame_equal(
        converted, model.convert(table).convert_dtypes(dtype_backend=backend)
    )


def test_narrow_and_object_dtypes_come_back(model, make_people):
    table = make_people(500, seed=3)
    narrow = table.astype(
        {"weekly hours": "uint8", "savings": "float32", "owner": object, "métier": object}
    )
    expected = model.convert(table).astype(narrow.drop(columns="sex").dtypes.to_dict())
    pd.testing.assert_frame_equal(model.convert(narrow), expected)


@given(st.lists(st.integers(0, 299), min_size=1, max_size=40))
def test_a_row_converts_alike_in_any_batch(model, make_people, rows):
    table = make_people(300, seed=4)
    pd.testing.assert_frame_equal(model.convert(table.iloc[rows]), model.convert(table).iloc[rows])


def test_a_blank_in_a_whole_number_column_changes_no_other_row(model, make_people):
    table = make_people(300, seed=5)
    blanked = table.assign(**{"weekly hours": table["weekly hours"].where(table.index > 0)})
    assert not mask_changed_cells(model.convert(table)[1:], model.convert(blanked)[1:]).any().any()


def test_unfamiliar_values_convert_and_are_counted(model, make_people):
    table = make_people(4, seed=6).assign(
        métier=["Astronaut", "Clerk", None, "Clerk"],
        savings=[1e9, -np.inf, np.inf, 900.0],
    )
    converted = model.convert(table)
    assert set(converted["métier"].dropna()) <= {"Astronaut", "Clerk", "NA", "Smith", "Chief"}
    assert +model.counts.unfamiliar == {"métier": 2, "savings": 3}


def test_an_empty_table_and_an_unlabelled_row_convert(model, make_people):
    table = make_people(1).drop(columns="hired")
    assert model.convert(table).shape == (1, 5)
    assert model.convert(table.iloc[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda t: t.rename(columns={"savings": "saving"}),
            "no column 'savings'.*did you mean 'saving'",
        ),
        (lambda t: t.assign(postcode=1), "not fitted on 'postcode'"),
        (lambda t: t.assign(savings="plenty"), "'savings' holds 'plenty'"),
        (lambda t: t.drop(columns="sex"), "no column 'sex'"),
    ],
)
def test_a_wrong_batch_is_refused(model, make_people, edit, message):
    with pytest.raises(kf.InputError, match=message):
        model.convert(edit(make_people(5)))


def test_limits_hold_and_a_miss_names_them(fit_converter, make_people):
    with pytest.warns(kf.GoalMissedWarning, match="max_feature_change"):
        model = fit_converter(max_feature_change=0.03, freeze="métier", steps=600)
    table = make_people(20_000, seed=7)
    shares = mask_changed_cells(table, model.convert(table)).mean()
    assert shares["métier"] == 0
    assert 0.02 < shares.max() < 0.035
    assert model.check.verdict == "missed"
    assert "costs most, `max_feature_change`" in model.check.reason


def test_a_limit_for_one_column_leaves_the_others_free(make_random_converter, make_people):
    model = make_random_converter(make_people(2000), max_feature_change={"weekly hours": 0.02})
    table, check = make_people(20_000, seed=7), model.check
    model.enforce_limits(encode_table(model.schema, table).to_matrix())
    model.record_check(check)
    shares = mask_changed_cells(table, model.convert(table)).mean()
    assert 0 < shares["weekly hours"] < 0.025
    assert shares["métier"] > 0.1


def test_a_looser_goal_changes_less(fit_converter, model):
    loose = fit_converter(max_gap=0.2, min_impact_ratio=0)
    assert 0.13 < loose.check.after.gap < 0.27
    assert sum(loose.check.changed_by_column.values()) < sum(model.check.changed_by_column.values())


def test_a_fair_table_comes_back_unchanged(fit_converter, make_people, tmp_path):
    table = make_people(bias=0)
    model = fit_converter(table)
    model.save_folder(tmp_path / "model")
    for converter in (model, kf.load(tmp_path / "model")):
        pd.testing.assert_frame_equal(converter.convert(table), table.drop(columns="sex"))


def test_an_id_fixes_the_draws_and_is_never_stored(fit_converter, make_people, tmp_path):
    table = make_people().assign(email=lambda t: [f"person{n}@example.org" for n in t.index])
    table.loc[:3, "métier"] = "Lighthouse keeper"
    table.loc[0, "savings"] = 987654.32
    model = fit_converter(table, id="email", steps=500, max_gap=0.2)
    converted = model.convert(table)
    assert converted["email"].equals(table["email"])
    edited = model.convert(table.assign(savings=table["savings"] + 0.01))
    assert (edited["weekly hours"] != converted["weekly hours"]).mean() < 0.005
    twins = model.convert(table.assign(email="other" + table["email"]))
    assert (twins["weekly hours"] != converted["weekly hours"]).mean() > 0.02
    model.save_folder(tmp_path / "model")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "model").iterdir())
    assert not any(secret in stored for secret in (b"example.org", b"Lighthouse", b"987654"))
    pd.testing.assert_frame_equal(kf.load(tmp_path / "model").convert(table), converted)


def test_a_small_group_gets_too_few_rows(fit_converter, make_people):
    table = make_people(400)
    table.loc[:11, "sex"] = None
    check = fit_converter(table, steps=100).check
    assert check.verdict == "too few rows"
    assert "sex=(missing)" in check.reason
    assert "'sex' is missing in 3.0% of rows" in str(check)


def test_wide_table_is_read_by_its_informative_columns(make_random_converter, make_people):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 70)).round(1)).add_prefix("n")
    table = make_people(1500).join(noise)
    model = make_random_converter(table)
    unused = model.schema.unused_names
    assert len(unused) == len(model.schema.features) - 48
    assert not {"weekly hours", "métier", "savings"} & set(unused)
    read = table.columns.drop([*unused, "sex"])
    edited = table.assign(**dict.fromkeys(unused, 0.0))
    pd.testing.assert_frame_equal(model.convert(edited)[read], model.convert(table)[read])
