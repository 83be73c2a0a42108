"""What must hold for any table."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import keras_fairpre as kf
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.runtime.onnx_session import OnnxEngine
from keras_fairpre.schema import Schema, encode_table
from keras_fairpre.schema.inference import infer_schema

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def add_missing_values(rng, column):
    return column.where(rng.random(len(column)) > 0.1)


def draw_values(rng, row_count, values, dtype=None):
    return pd.Series(
        [values[index] for index in rng.integers(len(values), size=row_count)], dtype=dtype
    )


def draw_dates(rng, row_count):
    return pd.Series(
        pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, row_count), "D")
    )


COLUMNS = {
    "whole": lambda rng, n: pd.Series(rng.integers(-40, 40, n), dtype="int16"),
    "nullable": lambda rng, n: add_missing_values(rng, pd.Series(rng.poisson(3, n), dtype="Int64")),
    "arrow": lambda rng, n: add_missing_values(
        rng, pd.Series(rng.poisson(9, n), dtype="int64[pyarrow]")
    ),
    "tiny": lambda rng, n: pd.Series(rng.normal(0, 1e-7, n)),
    "single": lambda rng, n: add_missing_values(
        rng, pd.Series(rng.lognormal(5, 2, n), dtype="float32")
    ),
    "infinite": lambda rng, n: draw_values(rng, n, [np.inf, -np.inf, 0.5, 1.5, 2.5]),
    "codes": lambda rng, n: pd.Series(rng.integers(0, 300, n) * 7),
    "padded": lambda rng, n: draw_values(rng, n, ["01234", "00017", "90210"]),
    "long": lambda rng, n: draw_values(
        rng, n, ["1234567890123456789", "1234567890123456788"], "category"
    ),
    "words": lambda rng, n: draw_values(
        rng, n, ["NA", "None", "Yes", " YES", "é", "=1+1", None], object
    ),
    "rare": lambda rng, n: pd.Series([f"v{k}" for k in rng.geometric(0.3, n)]),
    "arrow text": lambda rng, n: draw_values(rng, n, ["a", "b", None], "string[pyarrow]"),
    "truth": lambda rng, n: draw_values(rng, n, [True, False, None], "boolean"),
    "date": lambda rng, n: add_missing_values(rng, draw_dates(rng, n)),
    "zoned": lambda rng, n: draw_dates(rng, n).dt.tz_localize("Asia/Tokyo"),
    "written date": lambda rng, n: draw_dates(rng, n).dt.strftime("%Y-%m-%d"),
    "constant": lambda rng, n: pd.Series([7] * n),
    "empty": lambda rng, n: pd.Series([np.nan] * n),
}


@st.composite
def generate_tables(draw, min_columns=0):
    names = draw(st.lists(st.sampled_from(sorted(COLUMNS)), unique=True, min_size=min_columns))
    rng, row_count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(400, 1200))
    table = pd.DataFrame({name: COLUMNS[name](rng, row_count) for name in names}, range(row_count))
    table = table.assign(
        x=rng.normal(size=row_count).round(2),
        sex=draw_values(rng, row_count, "fm"),
        hired=draw_values(rng, row_count, [1, 2]),
    )
    return table.set_axis(rng.permutation(row_count) * 3)


@given(generate_tables())
def test_a_schema_round_trips(table):
    fit_settings = kf.Settings.from_values(target="hired", sensitive="sex")
    schema = infer_schema(table, fit_settings)
    stored = json.dumps(schema.to_dict(), allow_nan=False)
    np.testing.assert_array_equal(
        encode_table(Schema.from_dict(json.loads(stored)), table).to_matrix(),
        encode_table(schema, table).to_matrix(),
    )
    assert json.dumps(infer_schema(table.iloc[:, ::-1], fit_settings).to_dict()) == stored


@settings(max_examples=2, phases=[Phase.generate])  # shrinking would fit for minutes
@given(generate_tables(min_columns=7), st.floats(0.05, 0.4))
def test_cells_budgets_batches_and_exports(make_random_converter, table, limit):
    model = make_random_converter(table, max_feature_change=limit)
    schema, rows = model.schema, encode_table(model.schema, table)
    check = model.check
    model.enforce_limits(rows.to_matrix())
    model.record_check(check)
    new, old = model.convert(table), table.drop(columns="sex")
    assert new.dtypes.equals(old.dtypes)

    changes = model.explain(table)
    for name, column in old.items():
        moved = old.index.isin(changes["row"][changes["column"] == name])
        pd.testing.assert_series_equal(new[name][~moved], column[~moved])
        assert new[name][moved].notna().all()
        assert moved.mean() <= limit + 3.5 * np.sqrt(limit / len(table))
    assert len(changes) > 0
    np.testing.assert_allclose(
        encode_table(schema, new, schema.features).features,
        model.conversion().convert_encoded(rows, False).features,
        rtol=1e-6,
    )

    pieces = [model.convert(piece) for piece in (table[7:][::-1], table[:1], table[1:7])]
    # A category that a batch spells in several ways is written in that batch's most frequent one.
    joined = pd.concat(pieces).loc[table.index]
    pd.testing.assert_frame_equal(
        *(t.drop(columns="words", errors="ignore") for t in (joined, new))
    )
    np.testing.assert_array_equal(
        *(encode_table(schema, t, schema.features).features for t in (joined, new))
    )
    exported = Conversion(
        model.settings, schema, OnnxEngine(model.create_exporter().build_onnx("features"))
    )
    pd.testing.assert_frame_equal(exported.convert(table), new)
