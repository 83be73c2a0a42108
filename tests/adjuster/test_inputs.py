"""Scores on another scale and unknown groups are rejected; rare groups and scores are not stored."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import keras_fairpre as kf
from keras_fairpre.exporting.saved_model import run_saved_model
from keras_fairpre.io import reading
from keras_fairpre.metrics import gap
from keras_fairpre.runtime.onnx_session import run_onnx

DISTRIBUTIONS = {
    "probability": lambda rng, male: rng.beta(2 + 2 * male, 4 - 2 * male),
    "percent": lambda rng, male: 100 * rng.beta(2 + 2 * male, 4 - 2 * male),
    "logit": lambda rng, male: rng.normal(male - 0.5, 1.2),
    "credit": lambda rng, male: rng.normal(650 + 40 * male, 60),
    "income": lambda rng, male: rng.lognormal(10 + 0.5 * male),
    "pareto": lambda rng, male: (1 + male) * rng.pareto(1.5, len(male)),
}


def make_rows(distribution="probability", row_count=2000, seed=0):
    rng = np.random.default_rng(seed)
    male = rng.integers(0, 2, row_count)
    return DISTRIBUTIONS[distribution](rng, male), np.array(["Female", "Male"], object)[male]


def fit_adjuster(scores, sex, **options):
    return kf.BarycenterAdjuster().fit(scores, sensitive_features={"sex": sex}, **options)


def adjust_scores(adjuster, scores, sex=None):
    sex = ["Male"] * len(scores) if sex is None else sex
    return adjuster.transform(scores, sensitive_features={"sex": sex})


def make_rows_with_rare_value():
    scores, sex = make_rows()
    sex[7] = "X"
    return scores, sex


@pytest.mark.parametrize("row_count", [30, 2000])
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(
    ("distribution", "convert"),
    [
        ("probability", lambda scores: 100 * scores),
        ("probability", lambda scores: 10 * scores),
        ("probability", lambda scores: scores / 1000),
        ("probability", logit),
        ("percent", lambda scores: scores / 100),
        ("percent", lambda scores: logit(scores / 100)),
        ("logit", expit),
        ("logit", lambda scores: 1000 * scores),
        ("credit", lambda scores: scores / 850),
        ("income", lambda scores: 1000 * scores),
        ("income", lambda scores: scores / 1000),
    ],
)
def test_another_scale_is_rejected(distribution, convert, is_sorted, row_count):
    adjuster = fit_adjuster(*make_rows(distribution))
    scores, sex = make_rows(distribution, row_count, seed=1)
    scores = convert(np.sort(scores) if is_sorted else scores)
    with pytest.raises(kf.InputError, match="another scale") as error:
        adjust_scores(adjuster, scores, sex)
    for values in (adjuster.quantiles_, scores):
        assert f"{values.min():.4g} to {values.max():.4g}" in str(error.value)


@pytest.mark.parametrize(
    ("distribution", "scores"),
    [
        ("probability", [63.7]),
        ("probability", [-2.3]),
        ("probability", [0.4, 5.0]),
        ("percent", [0.637, 0.27, 0.81]),
        ("credit", [0.637]),
    ],
)
def test_small_batch_on_another_scale_is_rejected(distribution, scores):
    with pytest.raises(kf.InputError, match="another scale"):
        adjust_scores(fit_adjuster(*make_rows(distribution)), scores)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_valid_batches_match_the_full_dataset(distribution):
    adjuster = fit_adjuster(*make_rows(distribution))
    scores, sex = make_rows(distribution, 20_000, seed=1)
    expected, order = adjust_scores(adjuster, scores, sex), np.argsort(scores)
    top_scored = [np.sort(order[-count:]) for count in (200, 2000)]
    for rows in [*np.split(order, 40), *top_scored, *np.arange(20)[:, None], order[:0]]:
        np.testing.assert_array_equal(
            adjust_scores(adjuster, scores[rows], sex[rows]), expected[rows]
        )


def test_occasional_score_keeps_its_distance_from_the_range():
    adjuster = fit_adjuster(*make_rows())
    distance = adjust_scores(adjuster, [1.5]) - adjust_scores(adjuster, [1.1])
    assert distance == pytest.approx(0.4)
    scores, sex = make_rows("logit", 50)
    scores[0] = 1e9
    assert adjust_scores(fit_adjuster(scores, sex), scores, sex)[0] == pytest.approx(1e9)


def test_rare_value_and_its_score_are_not_stored():
    scores, sex = make_rows_with_rare_value()
    stored = fit_adjuster(scores, sex).to_dict()
    assert '"X"' not in json.dumps(stored)
    scores[7], sex[7] = 1e6, "Y"
    assert fit_adjuster(scores, sex).to_dict() == stored


def test_rare_spelling_is_not_stored():
    scores, sex = make_rows()
    sex[-1] = "MALE."
    assert fit_adjuster(scores, sex).attributes_.values == [["Female", "Male"]]


@pytest.mark.parametrize("row_count", [20, 60, 2000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_no_individual_score_is_stored(row_count, is_weighted):
    scores, sex = make_rows("logit", row_count)
    weights = np.random.default_rng(0).lognormal(0, 4, row_count) if is_weighted else None
    table = fit_adjuster(scores, sex, sample_weight=weights).quantiles_
    assert not np.isin(scores, table).any()
    scores[[scores.argmin(), scores.argmax()]] = -1e6, 1e6
    np.testing.assert_array_equal(
        fit_adjuster(scores, sex, sample_weight=weights).quantiles_, table
    )


def test_only_a_score_that_five_rows_share_is_stored():
    scores = np.tile(np.r_[[1.0] * 50, 1.37, [2.0] * 50, [97.0] * 4], 2) + np.repeat([0, 1], 105)
    table = fit_adjuster(scores, np.repeat(["Female", "Male"], 105)).quantiles_
    assert table[:, [0, -1]].tolist() == [[1, 2], [2, 3]]


@pytest.mark.filterwarnings("ignore:.*tied")
@given(st.lists(st.integers(-8, 8), min_size=10, max_size=80), st.sampled_from([1, 0.1, 1e-7]))
def test_small_tied_sample_fits_and_loads(tmp_path_factory, values, unit):
    path, scores = tmp_path_factory.mktemp("adjuster") / "saved", unit * np.array(values)
    sex = np.arange(len(values)) % 2
    fit_adjuster(scores, sex).save(path)
    assert np.isfinite(adjust_scores(kf.load(path), scores, sex)).all()


def test_rare_intersection_is_adjusted_by_its_parents():
    scores, sex = make_rows()
    age = np.where((sex == "Female") & (np.arange(2000) % 2 == 0), "old", "young")
    rare_rows = np.flatnonzero(sex == "Male")[:4]
    age[rare_rows] = "old"
    groups, adjuster = pd.DataFrame({"sex": sex, "age": age}), kf.BarycenterAdjuster()
    adjusted = adjuster.fit_transform(scores, sensitive_features=groups)
    assert adjuster.attributes_.intersection_codes == [[0, 0], [0, 1], [1, 1]]
    rare_group = groups.iloc[rare_rows[:1]]
    assert (
        adjuster.transform(scores[rare_rows[:1]], sensitive_features=rare_group)
        == adjusted[rare_rows[0]]
    )
    parent_median = (np.median(scores[sex == "Male"]) + np.median(scores[age == "old"])) / 2
    assert adjuster.transform([parent_median], sensitive_features=rare_group) == pytest.approx(
        np.median(adjusted), abs=0.02
    )
    with pytest.raises(kf.InputError, match="'sex': 'Male', 'age': 'old'"):
        adjuster.transform(scores, sensitive_features=groups.assign(age="old"))
    unchanged = adjuster.set_params(epsilon=1).transform(scores, sensitive_features=groups)
    np.testing.assert_allclose(unchanged, scores, atol=1e-9)


def test_training_rows_of_many_rare_groups_are_adjusted():
    rng = np.random.default_rng(0)
    groups = pd.DataFrame({"region": rng.zipf(1.5, 1000), "age": rng.integers(0, 6, 1000)})
    scores = rng.normal(np.log(groups["region"]))
    assert np.isfinite(
        kf.BarycenterAdjuster().fit_transform(scores, sensitive_features=groups)
    ).all()


@pytest.mark.parametrize("row_count", [1, 6, 2000])
def test_misspelt_groups_are_rejected_despite_a_rare_value(row_count):
    scores, sex = make_rows_with_rare_value()
    adjuster = fit_adjuster(scores, sex)
    assert gap(adjust_scores(adjuster, scores, sex)[8:], sensitive_features=sex[8:]) < 0.02
    with pytest.raises(kf.InputError, match="holds '[MF]'.*knows 'Female', 'Male'"):
        adjust_scores(adjuster, scores[:row_count], [value[0] for value in sex[:row_count]])


@pytest.mark.parametrize("unknown", [["Mael"] * 5, [f"id{index}" for index in range(100)]])
def test_minority_of_unknown_values_is_rejected(unknown):
    scores, sex = make_rows_with_rare_value()
    adjuster = fit_adjuster(scores, sex)
    sex[: len(unknown)] = unknown
    with pytest.raises(kf.InputError, match=unknown[0]):
        adjust_scores(adjuster, scores, sex)


def test_fit_needs_a_stored_group():
    with pytest.raises(kf.InputError, match="No group of 'sex' has 5 rows"):
        fit_adjuster(np.arange(8), np.arange(8) % 2)
    scores, sex = make_rows_with_rare_value()
    with pytest.raises(kf.InputError, match="hold_mean.*'X'"):
        kf.BarycenterAdjuster(hold_mean={"sex": "X"}).fit(scores, sensitive_features={"sex": sex})


def test_command_line_validates_the_whole_file(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 1)
    monkeypatch.chdir(tmp_path)
    scores, sex = make_rows("percent", 2001)
    scores[-1], sex[-1] = 1e6, "X"  # alone in the last chunk
    table = pd.DataFrame({"risk": scores, "sex": sex})
    table.to_parquet("train.parquet")
    table.assign(risk=scores / 100).to_csv("fractions.csv", index=False)
    columns = ("--score", "risk", "--sensitive", "sex")
    assert run_cli("adjust", "fit", "train.parquet", *columns, "--out", "saved")[0] == 0
    assert run_cli("adjust", "apply", "saved", "train.parquet", "--out", "out.csv")[0] == 0
    expected = (tmp_path / "out.csv").read_bytes()
    status, _, error = run_cli(
        "adjust", "apply", "saved", "fractions.csv", "--out", "out.csv", "--overwrite"
    )
    assert status != 0 and "another scale" in error
    assert (tmp_path / "out.csv").read_bytes() == expected


@pytest.mark.parametrize("export_format", ["onnx", "tf_saved_model"])
@pytest.mark.parametrize("distribution", ["probability", "percent"])
def test_export_returns_nan_for_invalid_rows(tmp_path, export_format, distribution):
    scores, sex = make_rows(distribution)
    sex[7] = "X"
    adjuster, path = fit_adjuster(scores, sex), tmp_path / "exported"
    adjuster.export(path, export_format)

    def run_export(scores, sex):
        feed = {"score": scores, "sex": sex, "row_key": np.full(len(sex), -1)}
        if export_format == "onnx":
            return run_onnx(path.read_bytes(), feed)["adjusted_score"]
        return run_saved_model(path, feed)["adjusted_score"]

    expected = adjust_scores(adjuster, scores, sex)
    for factor in (100, 0.01):
        assert np.isnan(run_export(factor * scores, sex)).all()
    assert np.isnan(run_export(100 * scores[:1], sex[:1])).all()
    for rows in (np.argsort(scores)[:10], [0]):
        np.testing.assert_allclose(run_export(scores[rows], sex[rows]), expected[rows], atol=1e-9)
    scores[:3], sex[3:5], expected[[0, 1, 2, 3, 4, 7]] = (
        [1e4, np.inf, np.nan],
        ["MALE", " Male"],
        np.nan,
    )
    np.testing.assert_allclose(run_export(scores, sex), expected, atol=1e-9)
