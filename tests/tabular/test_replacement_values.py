"""A changed cell must look like its neighbours, in its digits and in its spelling."""

import json

import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.schema import formatting
from keras_fairpre.schema.binning import fit_category_column, fit_number_column

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")
ROW_COUNT = 6000


def make_amounts(seed):
    rng = np.random.default_rng(seed)
    normal, wage = rng.normal(size=(4, ROW_COUNT)), rng.lognormal(10, 0.6, (5, ROW_COUNT))
    heaping = rng.choice([1, 100, 1000], ROW_COUNT, p=[0.5, 0.2, 0.3])
    seconds = 86400 * rng.integers(0, 900, ROW_COUNT) + 60 * rng.integers(540, 1020, ROW_COUNT)
    return pd.DataFrame(
        {
            "double": normal[0],
            "single": normal[1].astype("float32").astype(float),
            "six digits": [float(f"{value:.6g}") for value in np.exp(2 * normal[2])],
            "z-score": (rng.integers(17, 60, ROW_COUNT) - 38.6) / 13.7,
            "cents": wage[0].round(2),
            "heaped": (wage[1] / heaping).round() * heaping,
            "price": wage[2].round() + rng.choice([0.99, 0.5], ROW_COUNT),
            "annual": 12 * wage[3].round(),
            "mostly zero": wage[4].round(2) * (rng.random(ROW_COUNT) < 0.3),
            "visit": pd.Timestamp("2020-01-01", tz="Europe/Paris").tz_localize(None)
            + pd.to_timedelta(seconds, "s"),
            "sex": rng.choice(["man", "woman"], ROW_COUNT),
            "hired": rng.choice(["yes", "no"], ROW_COUNT),
        }
    ).assign(visit=lambda table: table["visit"].dt.tz_localize("Europe/Paris"))


@pytest.fixture(scope="module")
def amounts_model(make_random_converter):
    return make_random_converter(make_amounts(0))


@pytest.fixture(scope="module")
def conversion(amounts_model):
    original = make_amounts(1)
    return original, amounts_model.convert(original)


def compute_digit_statistics(values):
    texts = values.map(repr).str.removesuffix(".0")
    return {
        "significant digits": texts.str.replace(r"e.*|\D", "", regex=True).str.strip("0").str.len()
        / 10,
        "whole": values % 1 == 0,
        "tenths": values.round(1) == values,
        "hundreds": values % 100 == 0,
        "thousands": values % 1000 == 0,
        "dozens": values % 12 == 0,
        "ends in 99": texts.str.endswith(".99"),
        "float32": values.astype("float32") == values,
    }


@pytest.mark.parametrize("name", make_amounts(0).select_dtypes("number").columns)
def test_replacements_have_the_digits_of_real_values(conversion, name):
    original, converted = (table[name] for table in conversion)
    replacements = converted[(converted != original) & (converted != 0)]
    assert len(replacements) > 300
    actual, expected = map(compute_digit_statistics, (replacements, original[original != 0]))
    for statistic, values in expected.items():
        assert actual[statistic].mean() == pytest.approx(values.mean(), abs=0.1), statistic


@pytest.mark.parametrize("name", ["double", "cents", "mostly zero"])
def test_replacements_neither_repeat_nor_store_a_real_value(amounts_model, conversion, name):
    original, converted = (table[name] for table in conversion)
    replacements = converted[(converted != original) & (converted != 0)]
    assert replacements.duplicated().mean() < 0.01
    assert replacements.isin(make_amounts(0)[name]).mean() < 0.01
    stored = json.dumps(amounts_model.schema.to_dict())
    assert not any(repr(value) in stored for value in make_amounts(0)[name].nlargest(5))


def test_timestamp_keeps_its_local_time_of_day(conversion):
    original, converted = (table["visit"] for table in conversion)
    assert (converted != original).mean() > 0.1
    assert converted.dt.time.equals(original.dt.time)


def test_onnx_draws_the_same_replacements(amounts_model, conversion, tmp_path):
    amounts_model.save_folder(tmp_path / "model")
    actual = kf.load(tmp_path / "model").convert(conversion[0])
    pd.testing.assert_frame_equal(actual, conversion[1], check_exact=True)


def test_step_limit_leaves_no_round_value(make_random_converter):
    original = make_amounts(0)[["cents", "sex", "hired"]]
    converted = make_random_converter(original, max_step={"cents": 1500}).convert(original)["cents"]
    steps = (converted - original["cents"]).abs()
    assert 1400 < steps.max() <= 1500
    assert (converted[steps > 0] % 1 == 0).mean() < 0.03


@pytest.mark.parametrize(
    ("neighbours", "numbers", "expected"),
    [
        (["3863.10", "2755.37"], [1400, 7.5], ["1400.00", "7.50"]),
        (["40.0", "2755.37", "12.5"], [1400, 7.5], ["1400.0", "7.5"]),
        (["40", "2755.37", "12.5"], [1400, 7.5], ["1400", "7.5"]),
        (["40", "2755.37", "12.50"], [1400, 7.5], ["1400", "7.50"]),
        (["40", "NA"], [7.25], ["7.25"]),
        (["0040", "1200"], [7], ["0007"]),
        (["+40", "-3"], [7, -7], ["+7", "-7"]),
        (["  40", "1200"], [7], ["   7"]),
        (["40  ", "1200"], [7], ["7   "]),
        ([" 40", " 1200"], [7], [" 7"]),
        ([".5", "1.25"], [0.75], [".75"]),
        (["1.500E+03", "2.250E-01"], [70], ["7.000E+01"]),
    ],
)
def test_numbers_are_written_like_their_neighbours(neighbours, numbers, expected):
    assert (
        formatting.format_numbers(np.array(numbers, float), pd.Series(neighbours)).tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("cell", "whole_days", "expected"),
    [
        ("2016-09-08", True, "1970-01-11"),
        ("2016-09-08 00:00:00", True, "1970-01-11 00:00:00"),
        ("2016-09-08T09:30:00+02:00", True, "1970-01-11T09:30:00+02:00"),
        (" 2016-09-08T09:30:00.250Z", True, " 1970-01-11T09:30:00.250Z"),
        ("2016-09-08T09:30+02:00", False, "1970-01-11T02:00+02:00"),
    ],
)
def test_dates_keep_their_layout(cell, whole_days, expected):
    written = formatting.format_dates(
        np.array([10.0]), pd.Series([cell]), np.array([0]), whole_days
    )
    assert written.tolist() == [expected]


@pytest.mark.parametrize(
    ("neighbours", "expected"),
    [
        ([" CLERK", " CLERK", " Clerk"], [" CLERK", " Smith"]),
        ([" CLERK"], [" CLERK", " SMITH"]),
        (["Clerk"], ["Clerk", "Smith"]),
    ],
)
def test_categories_are_spelt_like_their_neighbours(neighbours, expected):
    column = fit_category_column("job", pd.Series(["Clerk", "Smith"] * 5))
    assert (
        column.decode(np.array([1.0, 2.0]), pd.Series(neighbours), np.array([0, 0])).tolist()
        == expected
    )


@pytest.mark.parametrize("decimals", [0, 2])
def test_mostly_zero_amount_has_levels_of_its_own(decimals):
    rng = np.random.default_rng(0)
    values = rng.lognormal(7, 1, 5000).round(decimals) * (rng.random(5000) > 0.88)
    levels = fit_number_column("amount", values, 20).get_levels(values)
    assert set(levels[values == 0]) == {1}
    assert set(levels[values > 0]) == {2, 3}
