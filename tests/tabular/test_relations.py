"""Relations and monotonicity hold by construction, so also for a converter with random weights."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.runtime.onnx_session import OnnxEngine

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def generate_accounts(seed, row_count=3000):
    rng = np.random.default_rng(seed)
    pay, bonus, debt = rng.lognormal([[7], [5], [6]], 0.5, (3, row_count)).round(2)
    opened, joined = (
        pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(0, 3000, row_count), "D")
        for _ in range(2)
    )
    home, draws = rng.choice(["owned", "rented", "shared"], row_count), rng.random(row_count)
    table = pd.DataFrame(
        {
            "pay": pay,
            "bonus": bonus,
            "total": (pay + bonus).round(2),
            "debt": debt,
            "ratio": debt / (pay + bonus).round(2),
            "opened": opened,
            "closed": opened + pd.to_timedelta(rng.integers(1, 900, row_count), "D"),
            "joined": joined.strftime("%Y%m%d").astype(int),
            "until": np.where(draws < 0.1, "9999-12-31", rng.permutation(joined.astype(str))),
            "score": np.where(draws > 0.9, -999, rng.integers(300, 850, row_count)),
            "home": home,
            "rent": np.where(home == "owned", 0, rng.integers(1, 2000, row_count)),
            "race": rng.choice(["p", "q", "r"], row_count),
            "sex": rng.choice(["f", "m"], row_count),
            "hired": rng.integers(0, 2, row_count),
        }
    )
    table.loc[::500, "total"] += 100
    jobs = pd.get_dummies(rng.choice(list("abcd"), row_count), prefix="job", dtype=int)
    return table.join(jobs)


def mask_holding_relations(table):
    return pd.DataFrame(
        {
            "sum": table["total"] == (table["pay"] + table["bonus"]).round(2),
            "ratio": table["ratio"] == table["debt"] / table["total"],
            "order": table["opened"] < table["closed"],
            "one-hot": table.filter(like="job_").sum(axis=1) == 1,
            "presence": (table["rent"] == 0) == (table["home"] == "owned"),
            "date": pd.to_datetime(table["joined"], format="%Y%m%d", errors="coerce").notna(),
            "ordinary date": table["until"] != "9999-12-31",
            "ordinary number": table["score"] != -999,
        }
    )


def list_runtimes(model):
    engine = OnnxEngine(model.create_exporter().build_onnx("features"))
    return [model, Conversion(model.settings, model.schema, engine)]


@settings(max_examples=1, phases=[Phase.generate])  # each one builds a model
@given(st.integers(0, 999))
def test_relations_hold_in_keras_and_onnx(make_random_converter, seed):
    model = make_random_converter(generate_accounts(seed))
    old = generate_accounts(seed + 1, 20_000)
    new, exported = (runtime.convert(old) for runtime in list_runtimes(model))
    pd.testing.assert_frame_equal(new, exported, check_exact=True)
    assert (mask_holding_relations(old) & ~mask_holding_relations(new)).sum().sum() == 0
    is_changed = (new != old[new.columns]).mean() > 0.01
    assert set(new.columns[~is_changed]) == {"race", "hired"}


def test_rules_hold_for_a_computed_column(make_random_converter):
    old = generate_accounts(0)
    model = make_random_converter(
        old, only_up="total", max_row_changes=4, max_feature_change={"ratio": 0.02}
    )
    new = model.convert(old)
    assert (new["total"] - old["total"]).agg(["min", "max"]).clip(upper=1).tolist() == [0, 1]
    assert (new != old[new.columns]).sum(axis=1).max() == 4
    changes = dict(
        zip(
            (g.name for g in model.schema.column_groups),
            model.spec.get_change_limits(1),
            strict=True,
        )
    )
    assert changes["pay"] + changes["bonus"] + changes["debt"] == pytest.approx(0.02)


@pytest.mark.parametrize("id_column", [None, "id"])
@settings(max_examples=1, phases=[Phase.generate])
@given(seed=st.integers(0, 999))
def test_raising_a_monotone_column_lowers_nothing(make_random_converter, id_column, seed):
    names = ["pay", "score", "joined"]
    table = generate_accounts(seed)[[*names, "debt", "home", "sex", "hired"]]
    table = table.assign(id=table.index) if id_column else table
    model = make_random_converter(table, monotone_columns=names, id=id_column, max_row_changes=3)
    for runtime in list_runtimes(model):
        before = runtime.convert(table)
        for name in names:
            assert (before[name] != table[name]).mean() > 0.05
            values = np.sort(table[name])
            for step in (0, 40, 900):
                ranks = np.searchsorted(values, table[name], "right") + step
                after = runtime.convert(table.assign(**{name: values.take(ranks, mode="clip")}))
                assert (after[name] >= before[name]).all()
                pd.testing.assert_frame_equal(*(t.drop(columns=name) for t in (after, before)))


def test_numbers_move_a_short_way(make_random_converter):
    old = generate_accounts(0)[["pay", "debt", "sex", "hired"]]
    new, amounts = make_random_converter(old).convert(old), np.sort(old["pay"])
    moves = np.searchsorted(amounts, new["pay"]) - np.searchsorted(amounts, old["pay"])
    assert 0.35 < np.abs(moves).max() / len(old) < 0.5


@pytest.fixture(scope="module")
def narrow_model(fit_converter):
    return fit_converter(max_changed_columns=2, monotone_columns="weekly hours")


def test_few_columns_and_monotone_moves_meet_the_goal(narrow_model, make_people, score_downstream):
    train, test = make_people(), make_people(20_000, 1)
    assert narrow_model.explain(test)["column"].nunique() == 2
    scores = score_downstream(narrow_model, train, test)
    assert kf.metrics.gap(scores, sensitive_features=test["sex"]) < 0.08


def test_explain_says_where_an_edit_decided(narrow_model, make_people):
    table = make_people(2000, 1).set_axis(np.arange(2000)[::-1])
    converted = narrow_model.convert(table)
    estimator = LogisticRegression().fit(converted[["weekly hours"]], table["hired"])
    changes = narrow_model.explain(table, downstream_model=estimator)
    before, after = (estimator.predict(rows[["weekly hours"]]) for rows in (table, converted))
    assert (
        set(changes["row"][changes["edit_decided"]]) == set(table.index[before != after]) != set()
    )
    assert (changes["decision"] == pd.Series(after, table.index)[changes["row"]].to_numpy()).all()
    with pytest.raises(kf.InputError, match="not scores"):
        narrow_model.explain(table, downstream_model=lambda rows: rows["weekly hours"] / 7)


def test_the_audit_says_who_gains_and_who_pays(narrow_model, make_people):
    train, test = make_people(), make_people(4000, 1)

    def train_rule(features, labels):
        return lambda rows: rows["weekly hours"]

    report = kf.audit(
        narrow_model, train, test, downstream_model=train_rule, estimators={}, cutoff=40
    )
    steps = narrow_model.convert(test)["weekly hours"] - test["weekly hours"]
    is_lost = (test["weekly hours"] >= 40) & (test["weekly hours"] + steps < 40)
    outcomes, is_man = report["outcomes"], test["sex"] == "man"
    assert outcomes["decisions"]["lost_by_edit"]["sex=man"] == pytest.approx(is_lost[is_man].mean())
    assert is_lost[is_man].mean() > 0.05
    (hours,) = (row for row in outcomes["improvements"] if row["column"] == "weekly hours")
    assert (hours["direction"], set(hours["converted"].values())) == ("raised", {0})
    move = next(row for row in outcomes["largest_moves"] if row["column"] == "weekly hours")
    assert (move["group"], move["fall"]) == ("sex=man", -steps[is_man].nsmallest(5).max())
    assert "Who gains and who pays" in report.to_html()
