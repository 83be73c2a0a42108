import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf
from keras_fairpre.cli.arguments import build_parser
from keras_fairpre.cli.setting_flags import build_settings
from keras_fairpre.exporting.saved_model import run_saved_model
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.schema import encode_table
from keras_fairpre.schema.inference import infer_schema
from keras_fairpre.tabular.signature import ExportSignature

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")
RULES = {
    "only_down": "late",
    "only_up": "savings",
    "max_step": {"weekly hours": 4, "savings": 250.5},
    "never_between": {"métier": ["clerk", "Chief"], "late": [[0, 3]]},
    "link": ["owner", "home.region"],
    "max_row_changes": 3,
    "max_group_change": {"sex=other": 0},
}
RANK = {"Clerk": 1, "NA": 2, "Smith": 3, "Chief": 4}


def make_borrowers(make_people, rows, seed=0):
    table, rng = make_people(rows, seed), np.random.default_rng(seed)
    table["late"] = rng.poisson(1.2, rows).clip(0, 4)
    table["rank"] = table["métier"].map(RANK)
    table["owner"] &= table["home.region"] != "east"
    table["home.region"] = table["home.region"].astype("str")
    table.loc[::9, "sex"] = "other"
    return table


def assert_rules_hold(old, new):
    changed = (new != old[new.columns]) & new.notna()
    assert (changed.mean().drop("hired", errors="ignore") > 0.01).all()  # or this shows nothing
    assert (new["late"] <= old["late"]).all()
    assert not ((old["late"] == 3) & (new["late"] == 0)).any()
    assert (new["savings"] - old["savings"]).dropna().between(0, 250.5).all()
    assert new["savings"].isna().equals(old["savings"].isna())
    assert (new["weekly hours"] - old["weekly hours"]).abs().max() == 4
    ends = ["Clerk", "Chief"]
    assert not (changed["métier"] & old["métier"].isin(ends) & new["métier"].isin(ends)).any()
    assert (new["rank"] == new["métier"].map(RANK)).all()
    assert not (new["owner"] & (new["home.region"] == "east")).any()
    assert changed.sum(axis=1).max() == 3
    assert not changed[old["sex"] == "other"].any(axis=None)


@pytest.fixture(scope="module")
def ruled_model(make_random_converter, make_people):
    return make_random_converter(make_borrowers(make_people, 4000), **RULES)


def test_no_rule_is_broken_in_any_runtime(ruled_model, make_people, tmp_path):
    old = make_borrowers(make_people, 60_000, seed=1)
    old.loc[::50, "weekly hours"], old.loc[::70, "savings"] = 400, -np.inf
    new = ruled_model.convert(old)
    assert_rules_hold(old, new)
    ruled_model.save_folder(tmp_path / "m")
    pd.testing.assert_frame_equal(kf.load(tmp_path / "m").convert(old), new)
    ruled_model.export(tmp_path / "served", format="tf_saved_model")
    signature = ExportSignature(ruled_model.schema)
    feed = signature.build_feed(
        encode_table(ruled_model.schema, old[:3000], signature.input_columns).to_converter_input()
    )
    for outputs in (
        run_onnx((tmp_path / "m/converter.onnx").read_bytes(), feed),
        run_saved_model(tmp_path / "served", feed),
    ):
        for name in ("late", "rank", "métier", "savings", "weekly hours"):
            np.testing.assert_array_equal(outputs[f"converted_{name}"], new[name][:3000].to_numpy())


def test_explain_lists_every_change_with_its_true_chance(make_random_converter, make_people):
    table = make_people(3000).assign(ref=lambda t: [f"p{n}" for n in t.index])
    model = make_random_converter(table, id="ref", max_feature_change=0.2)
    check = model.check
    model.enforce_limits(encode_table(model.schema, table).to_matrix())
    model.record_check(check)
    old = table[:500].set_axis(np.arange(500)[::-1] * 2)
    new, changes = model.convert(old), model.explain(old)
    assert len(changes) == ((new != old[new.columns]) & new.notna()).sum(axis=None)
    for change in changes.to_dict("records"):
        assert new.loc[change["row"], change["column"]] == change["to"]
        assert str(old.loc[change["row"], change["column"]]) == str(change["from"])
        assert old.loc[change["row"], "ref"] == change["id"]
    change = changes[changes["column"] == "métier"].sort_values("chance").iloc[-1]
    copies = old.loc[[change["row"]] * 20_000].assign(ref=range(20_000))
    assert (model.convert(copies)["métier"] == change["to"]).mean() == pytest.approx(
        change["chance"], abs=0.015
    )


def test_a_budget_holds_for_its_group_and_a_miss_names_the_costliest_rule(
    fit_converter, make_people
):
    model = fit_converter(
        make_people().drop(columns=["savings", "owner"]),
        steps=500,
        max_group_change={"sex=woman": 0.01},
        freeze="home.region",
        max_step={"weekly hours": 0.5},
        max_feature_change={"métier": 0.03},
    )
    old = make_people(40_000, seed=3).drop(columns=["savings", "owner"])
    moved = (model.convert(old)["métier"] != old["métier"]).groupby(old["sex"]).mean()
    assert 0 < moved["woman"] < 0.012 < moved["man"]
    assert model.check.verdict == "missed"
    assert "the rule that costs most, `max_step` on 'weekly hours'" in model.check.reason


def test_parity_within_segments_and_a_watched_column(fit_converter, make_people, score_downstream):
    def make_staff(rows, seed):
        """The gap runs one way in one office and the other way in the next, so overall it hides."""
        east, west = make_people(rows, seed, bias=1), make_people(rows, seed + 1, bias=-1)
        return pd.concat(
            [east.assign(office="east"), west.assign(office="west")], ignore_index=True
        )

    train, test = make_staff(8000, 0), make_staff(8000, 5)
    model = fit_converter(train, within="office", watch="owner")
    new = model.convert(test)
    assert new[["office", "owner"]].equals(test[["office", "owner"]])
    before, after = (
        kf.metrics.gap_y(
            test["office"],
            score_downstream(model, train, test, convert),
            sensitive_features=test["sex"],
        )
        for convert in (False, True)
    )
    assert after < 0.1 < 0.3 < before
    assert model.check.after.gap < 0.12 < 0.3 < model.check.before.gap
    assert model.check.watched["owner"][0] > 0.1
    report = kf.audit(model, train, test, estimators=[LogisticRegression()])
    assert [table["by"] for table in report["groups"]] == ["owner", "sex"]
    assert "given office" in str(report)
    assert "By owner, which is watched" in report.to_html()


def infer_hiring_schema(table, **settings):
    return infer_schema(table, kf.Settings.from_values(target="hired", sensitive="sex", **settings))


def test_functions_are_found_and_nothing_else(make_people):
    table = make_borrowers(make_people, 6000).assign(
        band=lambda t: t["weekly hours"] // 10,
        euros=lambda t: t["savings"] * 0.9,
        rare=lambda t: t.index < 8,
    )
    table.loc[0, "rank"] = 9  # a typo
    schema = infer_hiring_schema(table)
    assert [link.name for link in schema.links] == [
        "band + weekly hours",
        "euros + savings",
        "métier + rank",
    ]
    assert not {"euros", "savings"} & set(
        schema.mutable_names
    )  # no pair of theirs is common enough
    assert "savings" in infer_hiring_schema(table, unlink="euros").mutable_names
    assert not infer_hiring_schema(make_people(60)).links


def test_a_column_linked_to_a_frozen_one_moves_only_within_its_value(
    make_random_converter, make_people
):
    old = make_people(4000).assign(band=lambda t: t["weekly hours"] // 10)
    new = make_random_converter(old, freeze="band").convert(old)
    assert (new["weekly hours"] != old["weekly hours"]).mean() > 0.1
    assert (new["weekly hours"] // 10).equals(old["band"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"only_up": "métier"}, "needs a number or a date"),
        ({"only_up": "owner ", "only_down": "owner "}, "both `only_up` and `only_down`"),
        (
            {"never_between": {"métier": ["Clerk", "Cheif"]}},
            "'Cheif', which 'métier' holds too seldom",
        ),
        ({"never_between": {"métier": ["Clerk"]}}, "two or more"),
        ({"max_group_change": {"woman": 0.1}}, "the groups are 'sex=man', 'sex=woman'"),
        ({"max_group_change": {"sex=man": 0.1}, "blind": True}, "can't see groups"),
        ({"max_step": 3}, "must map names to values"),
        ({"max_step": {"savngs": 3}}, "did you mean 'savings'"),
        ({"only_up": "savings", "preset": "paper"}, "no rules for moves"),
        ({"within": "sex"}, "both `sensitive` and `within`"),
        ({"onlyup": "savings"}, "did you mean `only_up`"),
    ],
)
def test_a_rule_that_would_bind_nothing_is_refused(make_people, settings, message):
    with pytest.raises(kf.InputError, match=message):
        infer_hiring_schema(make_people(500), **settings)


def test_flags_add_to_a_rules_file(tmp_path):
    (tmp_path / "rules.toml").write_text(
        'target = "y"\nonly-up = "a"\nlink = ["c", "d"]\n[max_step]\na = 2\n[never_between]\nk = ["p", "q"]\n',
        "utf-8-sig",
    )
    flags = "--sensitive s --only-up b --link e f --max-step b=1 --never-between k r t --max-group-change s=x=0.1"
    command = [
        "fit",
        "t.csv",
        "--out",
        "m",
        "--rules",
        str(tmp_path / "rules.toml"),
        *flags.split(),
    ]
    assert (
        build_settings(build_parser().parse_args(command)).to_dict()
        == kf.Settings.from_values(
            target="y",
            sensitive="s",
            only_up=["a", "b"],
            link=[["c", "d"], ["e", "f"]],
            max_step={"a": 2, "b": 1},
            never_between={"k": [["p", "q"], ["r", "t"]]},
            max_group_change={"s=x": 0.1},
        ).to_dict()
    )
    (tmp_path / "rules.toml").write_text("only_up = a")
    with pytest.raises(kf.InputError, match="as TOML.*line 1"):
        kf.read_rules(tmp_path / "rules.toml")
