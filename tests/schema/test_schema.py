"""Schema inference: validation, kinds, levels, groups and the stored form."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_fairpre as kf
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.evaluation.table_check import check_table_conversion
from keras_fairpre.layers.encoding import EncodingConstants, LevelEncoding
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.schema import CategoryColumn, Schema, encode_table, infer_schema, prepare_table
from keras_fairpre.schema.binning import fit_number_column

ROW_COUNT = 600
RNG = np.random.default_rng(0)
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"


def make_settings(**settings):
    return kf.Settings.from_values(**{"target": "hired", "sensitive": "sex"} | settings)


@pytest.mark.parametrize(
    ("edit_table", "settings", "message"),
    [
        (lambda t: t, {"target": "Hird"}, "no column 'Hird'.*did you mean 'hired'"),
        (lambda t: t, {"freeze": "saving"}, "`freeze`.*did you mean 'savings'"),
        (lambda t: t.assign(sex="man"), {}, "'sex' has only one group"),
        (lambda t: t.assign(hired="yes"), {}, "only one class, 'yes'"),
        (lambda t: t.assign(hired=["yse", *t["hired"][1:]]), {}, "under 5 rows of 'yse'"),
        (lambda t: t.iloc[:0], {}, "is empty"),
        (lambda t: t[["sex", "hired"]], {}, "no feature columns"),
        (lambda t: t.assign(savings=["12a", *t["savings"][1:]]), {}, "'savings' holds '12a'"),
        (lambda t: t.assign(day=[f"{n % 28 + 1:02}/02/2024" for n in t.index]), {}, "ISO date"),
        (lambda t: t, {"task": "regression"}, "must hold numbers"),
        (lambda t: t, {"max_gap": 5}, "`max_gap` must be a number from"),
        (lambda t: t, {"criterion": "parity"}, "`criterion` must be one of"),
        (lambda t: t, {"max_feature_change": 0}, "Nothing may change"),
        (lambda t: t, {"drop": "sex"}, "both `sensitive` and `drop`"),
        (lambda t: t, {"distance": "squared"}, "only when `preset`"),
    ],
)
def test_invalid_input_raises_with_its_cause(make_people, edit_table, settings, message):
    with pytest.raises(kf.InputError, match=message):
        infer_schema(edit_table(make_people(ROW_COUNT)), make_settings(**settings))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", RNG.permutation(ROW_COUNT) + 1000),
        ("x", RNG.integers(10**17, 10**18, ROW_COUNT)),
        ("x", [f"p{n % 10}@example.org" for n in range(ROW_COUNT)]),
        ("x", [f"Called about invoice {n}" for n in range(ROW_COUNT)]),
        ("customerID", np.arange(ROW_COUNT) % 100 * 37),
        ("First name", [f"Name {chr(65 + n % 40)}" for n in range(ROW_COUNT)]),
    ],
)
def test_identifier_is_rejected_unless_declared_as_id(make_people, name, values):
    table = make_people(ROW_COUNT).assign(**{name: values})
    with pytest.raises(kf.InputError, match=f"'{name}' seems to identify people.*`id` or `drop`"):
        infer_schema(table, make_settings())
    assert name not in [
        column.name for column in infer_schema(table, make_settings(id=name)).columns
    ]


def test_amounts_and_codes_are_not_identifiers(make_people):
    table = make_people(ROW_COUNT).assign(
        income=RNG.integers(10_000, 900_000, ROW_COUNT),
        branch_id=RNG.integers(1, 9, ROW_COUNT),
        zip=RNG.choice(["01234", "90210"], ROW_COUNT),
    )
    kinds = {column.name: column.kind for column in infer_schema(table, make_settings()).features}
    assert (kinds["income"], kinds["branch_id"], kinds["zip"]) == ("number", "number", "category")


@pytest.mark.parametrize(
    "recode_column",
    [
        lambda s: s.astype("category"),
        lambda s: s == "woman",
        lambda s: (s == "woman") + 1,
        lambda s: pd.cut((s == "woman") + 0.5, [0, 1, 2]),
        lambda s: s.where(s.index % 2 == 0, " " + s.str.upper()),
    ],
)
def test_any_form_of_a_sensitive_column_gives_the_same_groups(make_people, recode_column):
    table = make_people(ROW_COUNT)
    recoded = table.assign(sex=recode_column(table["sex"]))
    schema = infer_schema(recoded, make_settings())
    np.testing.assert_array_equal(encode_table(schema, recoded).groups, table["sex"] == "woman")


def test_two_columns_equal_their_concatenation(make_people):
    table = make_people(ROW_COUNT).assign(
        a=RNG.choice([1, 11], ROW_COUNT), b=RNG.choice([1, 11], ROW_COUNT)
    )
    concatenated = table.assign(a=table["a"].astype(str) + "/" + table["b"].astype(str))
    groups = []
    for rows, sensitive in ((table, ["a", "b"]), (concatenated, ["a"])):
        schema = infer_schema(rows, make_settings(sensitive=sensitive))
        groups.append(encode_table(schema, rows).groups)
    np.testing.assert_array_equal(*groups)


def test_schema_round_trips_and_ignores_column_order(make_people):
    table = make_people(ROW_COUNT).assign(
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 900, ROW_COUNT), "D"),
        one=1,
        none=np.nan,
    )
    schema = infer_schema(table, make_settings())
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict(), allow_nan=False))) == schema
    assert infer_schema(table.iloc[:, ::-1], make_settings()) == schema
    assert (
        infer_schema(table.assign(day=table["day"].dt.strftime("%Y-%m-%d")), make_settings())
        == schema
    )
    assert {"one", "none"}.isdisjoint(schema.mutable_names)


@pytest.mark.parametrize("name", ["table_rules", "table_labels", "paper_preset", "image"])
def test_format_1_schema_keeps_every_stored_field(name):
    stored = json.loads((FORMAT_1_DIRECTORY / name / "model.json").read_text("utf-8"))["schema"]
    actual = kf.load(FORMAT_1_DIRECTORY / name).schema.to_dict()
    for role in ("features", "sensitive", "links"):
        for column, expected in zip(actual.pop(role), stored.pop(role), strict=True):
            assert column | expected == column
    assert actual.pop("target").items() >= stored.pop("target").items()
    assert actual.items() >= stored.items()


def test_category_column_has_the_flags_of_a_number_column(make_people):
    schema = infer_schema(make_people(ROW_COUNT), make_settings())
    assert isinstance(schema.target, CategoryColumn)
    assert (schema.target.has_time_of_day, schema.target.single_precision) == (False, False)


def test_only_mutable_columns_have_lattices(make_people):
    table = make_people(ROW_COUNT).assign(debt=np.random.default_rng(1).lognormal(7, 1, ROW_COUNT))
    columns = {c.name: c for c in infer_schema(table, make_settings(freeze="debt")).features}
    assert columns["debt"].lattices is None
    assert np.any(columns["savings"].replacement_lattices[..., 2] > 1)


@given(
    st.integers(0, 10**6),
    st.integers(-6, 9),
    st.integers(0, 4),
    st.integers(30, 2000),
    st.floats(0, 0.9),
)
def test_levels_are_consistent_for_any_numbers(seed, power, decimals, row_count, zero_share):
    rng = np.random.default_rng(seed)
    values = (
        np.round(rng.standard_t(2, row_count) * (rng.random(row_count) > zero_share), decimals)
        * 10.0**power
    )
    values[:3] = np.nan, np.inf, -np.inf
    column = fit_number_column("x", values, 20)
    assert sum(column.shares) == pytest.approx(1)
    for level, replacements in enumerate(column.replacement_values, 1):
        assert set(column.get_levels(np.array(replacements))) == {level}
        assert column.low <= min(replacements) <= max(replacements) <= column.high
    encoding = LevelEncoding([column], [column], EncodingConstants())
    graph_levels = encoding.get_level_indices(values[:, None])[:, 0] - encoding.padding
    np.testing.assert_array_equal(graph_levels, column.get_levels(values))


def test_codes_are_replaced_only_by_codes():
    codes = RNG.choice(RNG.choice(9999, 300, replace=False), 20_000).astype(float)
    assert set(np.ravel(fit_number_column("x", codes, 20).replacement_values)) <= set(codes)


def test_collapsed_converter_is_rejected(make_people):
    table, settings = make_people(), make_settings()
    schema = infer_schema(table, settings)
    evaluator = DownstreamEvaluator(prepare_table(table, settings, schema), settings)
    names = [column.name for column in schema.input_columns]
    indices = [names.index(name) for name in schema.mutable_names]
    for engine, message in (
        (lambda m: np.ones((len(m), len(indices))), "became a single value"),
        (lambda m: RNG.permutation(m[:, indices]), "possible at parity"),
    ):
        with pytest.raises(kf.FitError, match=message):
            conversion = Conversion(settings, schema, lambda m, e=engine: np.tile(e(m), 2))
            check_table_conversion(evaluator, conversion, evaluator.original_scores, False)


def test_no_level_spans_an_age_at_which_a_category_starts_or_stops():
    rng = np.random.default_rng(0)
    age = rng.integers(0, 100, 8000)
    table = pd.DataFrame(
        {
            "age": age,
            "licence": np.where(age < 18, "too young", rng.choice(["yes", "no"], 8000)),
            "pension": np.where(age > 66, "drawn", rng.choice(["none", "saving"], 8000)),
            "sex": rng.choice(["man", "woman"], 8000),
            "hired": rng.choice(["yes", "no"], 8000),
        }
    )

    def infer_age_edges(rows):
        return set(infer_schema(rows, make_settings()).features[0].edges)

    assert {17.5, 66.5} <= infer_age_edges(table)
    shuffled = table.assign(age=rng.permutation(age))
    assert infer_age_edges(shuffled) == infer_age_edges(shuffled[["age", "sex", "hired"]])
    assert not {17.5, 66.5} & infer_age_edges(shuffled)
