"""What the fit finds between columns, and in single ones."""

import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.schema import infer_schema
from keras_fairpre.schema.placeholders import find_placeholders
from keras_fairpre.schema.protected_names import is_protected_name

ROW_COUNT = 3000


def generate_amounts(column_count=4):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(5, 0.7, (ROW_COUNT, column_count)).round(2))
    table.columns = [*"abcd", *(f"x{index}" for index in range(4, column_count))]
    return table.assign(n=rng.integers(1, 30, ROW_COUNT))


def fit_schema(table, **settings):
    sex, hired = np.random.default_rng(1).integers(0, 2, (2, len(table)))
    settings = kf.Settings.from_values(target="hired", sensitive="sex", **settings)
    return infer_schema(table.assign(sex=sex, hired=hired), settings)


def list_formulas(table, **settings):
    return [str(formula) for formula in fit_schema(table, **settings).relations.formulas]


@pytest.mark.parametrize(
    ("expected", "decimals"),
    [
        ("z = a + b", 2),
        ("z = a + b + c + d", 2),
        ("z = a - b", None),
        ("z = a * n", 2),
        ("z = a / b", 2),
        ("z = a / b", None),
        ("z = 100 * a / b", 0),
        ("z = 700 * a / b / b", 1),
    ],
)
def test_a_formula_is_found_despite_typos(expected, decimals):
    table = generate_amounts(12).eval(expected)
    table = table if decimals is None else table.round({"z": decimals})
    table.loc[::300, "z"] *= 10
    (formula,) = fit_schema(table).relations.formulas
    assert (str(formula), formula.decimals) == (expected, decimals)


def test_nested_totals_are_computed_in_order():
    table = generate_amounts().eval("y = a + b").eval("e = y + c").round(2)
    assert list_formulas(table) == ["y = a + b", "e = c + y"]


def test_a_sum_includes_a_rare_part_and_skips_a_missing_one():
    table = generate_amounts()
    table["b"] = table["b"].mask(table.index % 7 == 0)
    table["c"] = table["c"].where(table.index % 100 == 0, 0)
    assert list_formulas(table.assign(z=table[["a", "b", "c"]].sum(axis=1).round(2))) == [
        "z = a + b + c"
    ]


def test_correlated_columns_have_no_relation():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(ROW_COUNT, 1)) + 0.05 * rng.normal(size=(ROW_COUNT, 30))
    schema = fit_schema(pd.DataFrame(values.round(3)).add_prefix("x"))
    assert (list(schema.relations), schema.links) == ([], [])


def test_orders_and_absences_are_found_and_listed():
    table, rng = generate_amounts(), np.random.default_rng(2)
    table["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.pop("c").round(), "D")
    table["closed"] = table["opened"] + pd.to_timedelta(rng.integers(0, 60, ROW_COUNT), "D")
    table.loc[::1000, "closed"] -= pd.Timedelta(days=365)
    table["home"] = rng.choice(["owned", "rented", "shared"], ROW_COUNT)
    table["rent"] = table.pop("d").mask(table["home"] == "owned")
    table["b"] = table["b"].mask(table["n"] < 7, 0)
    assert fit_schema(table).describe_rules() == [
        "Kept in every row: opened <= closed",
        "Kept in every row: rent is missing exactly where home says so",
        "Kept in every row: b is 0 exactly where n says so",
    ]


@pytest.mark.parametrize("drops_first", [False, True])
@pytest.mark.parametrize(("prefix", "dtype"), [("job_", int), ("", bool)])
def test_a_one_hot_block_is_one_link(drops_first, prefix, dtype):
    jobs = np.random.default_rng(2).choice(list("pqrst"), ROW_COUNT, p=[0.4, 0.3, 0.2, 0.09, 0.01])
    dummies = pd.get_dummies(jobs, drop_first=drops_first, dtype=dtype).add_prefix(prefix)
    (link,) = fit_schema(generate_amounts().join(dummies)).links
    assert (link.blocks, len(link.combinations)) == ([list(dummies)], 5)


def test_relations_can_be_declared_and_exempted():
    table = generate_amounts().eval("z = a + b").round(2).rename(columns={"d": "net - pay"})
    assert list_formulas(table, unrelated=["a", "b", "z"]) == list_formulas(table, unlink="z") == []
    assert list_formulas(table, relations="a=z-b") == ["a = z - b"]
    schema = fit_schema(table, relations=["net - pay >= n"])
    assert "n <= net - pay" in map(str, schema.relations)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = b + zz", "takes orders"),
        ("a = b + c * d", "takes orders"),
        ("a = a + b", "takes orders"),
        ("", "takes orders"),
        ("a = b + c", "holds in only 0%"),
    ],
)
def test_a_wrong_declaration_is_refused(text, message):
    with pytest.raises(kf.InputError, match=message):
        fit_schema(generate_amounts(), relations=[text])


def test_a_frozen_or_monotone_column_fixes_those_that_it_binds():
    table = generate_amounts().eval("z = a / b")
    assert fit_schema(table, freeze="z").mutable_names == ["c", "d", "n"]
    assert fit_schema(table, monotone_columns="a").mutable_names == ["c", "d", "n"]
    assert fit_schema(table, freeze="a").mutable_names == ["b", "c", "d", "n", "z"]


@pytest.mark.parametrize(
    ("extras", "expected"),
    [
        ([-999] * 9, [-999]),
        ([-1] * 9, [-1]),
        ([99] * 200, [99]),
        ([997] * 5 + [999] * 9 + [-9] * 9 + [-8] * 9, [-9, -8, 997, 999]),
        ([99999] * 9 + [10**7], [99999]),
        ([99999] * 4, []),
        ([0] * 900 + [90] * 200, []),
    ],
)
def test_placeholders_are_found(extras, expected):
    values = np.r_[np.arange(900) % 90 + 1, extras].astype(float)
    assert find_placeholders(values, np.arange(len(values)), False) == expected


def test_protected_columns_are_frozen_and_watched_unless_named():
    table = generate_amounts().rename(columns={"n": "applicantRace"})
    schema = fit_schema(table)
    assert (schema.mutable_names, schema.get_watched_names([])) == (list("abcd"), ["applicantRace"])
    assert "'applicantRace'" in schema.describe_rules()[-1]
    schema = fit_schema(table, mutable_columns=["a", "applicantRace"])
    assert (schema.mutable_names, schema.protected_names) == (["a", "applicantRace"], [])


def test_protected_names_are_matched_by_word():
    names = ["SEX", "race_White", "native-country", "HasDisability", "Religion 2", "ethnicity"]
    assert all(map(is_protected_name, names))
    assert not any(map(is_protected_name, ["Middlesex", "grace_period", "country", "age", "trace"]))
