"""The adjuster's results, storage, export, plots and command line."""

import json
import re
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import keras_fairpre as kf
from keras_fairpre.adjuster import plots
from keras_fairpre.exporting.saved_model import run_saved_model
from keras_fairpre.metrics import gap, unfairness
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.schema.hashing import hash_ids


def make_rows(row_count=100_000, seed=0, agreement=0.8):
    rng = np.random.default_rng(seed)
    sex = rng.integers(0, 2, row_count)
    race = np.where(rng.random(row_count) < agreement, sex, 1 - sex)
    groups = pd.DataFrame({"sex": np.array(["f", "m"])[sex], "race": race})
    return rng.normal(sex + 2 * race, 1 + 0.5 * sex), groups


def fit_adjuster(scores, groups, **parameters):
    return kf.BarycenterAdjuster(**parameters).fit(scores, sensitive_features=groups)


def test_gaussian_barycenter_matches_closed_form():
    rng = np.random.default_rng(0)
    group = rng.random(400_000) < 0.25
    adjuster = fit_adjuster(rng.normal(4 * group, 1 + 2 * group), group)
    z = np.linspace(-2, 2, 9)
    for is_member, scores in ((False, z), (True, 4 + 3 * z)):
        np.testing.assert_allclose(
            adjuster.transform(scores, sensitive_features=[is_member] * 9), 1 + 1.5 * z, atol=0.03
        )


def test_dependent_attributes_are_fair_across_intersections_by_default():
    adjuster, (scores, groups) = fit_adjuster(*make_rows()), make_rows(seed=1)
    assert (
        gap(adjuster.transform(scores, sensitive_features=groups), sensitive_features=groups)
        < 0.025
    )
    marginal = adjuster.set_params(composition="marginal").transform(
        scores, sensitive_features=groups
    )
    assert gap(marginal, sensitive_features=groups["race"]) < 0.02
    assert gap(marginal, sensitive_features=groups["sex"]) > 0.1


@pytest.mark.parametrize(("composition", "tolerance"), [("joint", 1e-9), ("marginal", 0.03)])
def test_result_is_invariant_to_attribute_order(composition, tolerance):
    scores, groups = make_rows(agreement=0.5 if composition == "marginal" else 0.8)
    if composition == "marginal":  # it needs independent attributes whose effects add up
        scores = np.random.default_rng(1).normal((groups["sex"] == "m") + 2 * groups["race"])
    adjuster = fit_adjuster(scores, groups, composition=composition)
    first, second = (
        adjuster.set_params(order=order).transform(scores, sensitive_features=groups)
        for order in permutations(groups)
    )
    assert np.abs(first - second).mean() < tolerance


def test_epsilon_changes_without_a_new_fit():
    scores, groups = make_rows()
    adjuster = fit_adjuster(scores, groups["sex"])
    original = unfairness(scores, sensitive_features=groups)["sex"]
    for epsilon in (0.25, 1):
        partial = adjuster.set_params(epsilon=epsilon).transform(scores, sensitive_features=groups)
        assert unfairness(partial, sensitive_features=groups)["sex"] == pytest.approx(
            epsilon * original, rel=0.03
        )
    steps = fit_adjuster(scores, groups, epsilon={"sex": 1}).transform_steps(
        scores, sensitive_features=groups
    )
    assert list(steps) == ["original", "sex", "race"]
    np.testing.assert_allclose(steps["sex"], scores, atol=1e-9)
    assert unfairness(steps["race"], sensitive_features=groups)["race"] < 0.01


def test_transform_is_monotone_scale_equivariant_and_batch_independent():
    scores, groups = make_rows(5000)
    adjuster, grid = fit_adjuster(scores, groups), np.linspace(-30, 30, 1000)
    grid = np.union1d(grid, scores)  # scores beyond the fitted range must be a minority
    adjusted = adjuster.transform(grid, sensitive_features=groups.iloc[[0] * len(grid)])
    assert (np.diff(adjusted) > 0).all()
    adjusted = adjuster.transform(scores, sensitive_features=groups)
    assert adjuster.transform(scores[[7]], sensitive_features=groups.iloc[[7]]) == adjusted[7]
    rescaled = fit_adjuster(1e-12 * scores, groups).transform(
        1e-12 * scores, sensitive_features=groups
    )
    np.testing.assert_allclose(rescaled * 1e12, adjusted, atol=1e-9)


def test_ids_split_ties_and_missing_ids_warn():
    scores, groups = make_rows()
    scores, ids = np.round(scores / 2).astype(int), np.arange(len(scores))
    adjuster = fit_adjuster(scores, groups)
    with pytest.warns(UserWarning, match="tied"):
        assert (
            gap(adjuster.transform(scores, sensitive_features=groups), sensitive_features=groups)
            > 0.1
        )
    with_ids = adjuster.transform(scores, sensitive_features=groups, ids=ids)
    assert gap(with_ids, sensitive_features=groups) < 0.025
    reversed_result = adjuster.transform(
        scores[::-1], sensitive_features=groups[::-1], ids=ids[::-1].astype(str)
    )
    np.testing.assert_array_equal(reversed_result[::-1], with_ids)


def test_probabilities_are_clipped_to_unit_interval():
    adjuster = fit_adjuster(
        np.r_[np.linspace(0.3, 0.5, 99), np.linspace(0, 1, 99)], np.arange(198) > 98
    )
    assert adjuster.transform([0.0, 1.0], sensitive_features=[False] * 2).tolist() == [0, 1]


def test_weights_equal_repeated_rows():
    scores, groups = make_rows(20_000)
    weights = np.where(scores > 1, 3, 1) * (np.arange(len(scores)) % 10 > 0)
    weighted = kf.BarycenterAdjuster().fit(scores, sensitive_features=groups, sample_weight=weights)
    repeated = fit_adjuster(scores.repeat(weights), groups.loc[groups.index.repeat(weights)])
    first, second = (a.transform(scores, sensitive_features=groups) for a in (weighted, repeated))
    assert np.abs(first - second).mean() < 0.002


def test_small_intersection_shrinks_to_parent():
    scores, group = np.r_[np.zeros(994), [10] * 6], np.arange(1000) >= 994
    assert np.median(fit_adjuster(scores, group).quantiles_[1]) == pytest.approx(2)


def test_hold_mean_preserves_group_mean():
    scores, groups = make_rows()
    adjusted = fit_adjuster(scores, groups, hold_mean={"sex": "f"}).transform(
        scores, sensitive_features=groups
    )
    is_female = groups["sex"] == "f"
    assert adjusted[is_female].mean() == pytest.approx(scores[is_female].mean(), abs=0.005)
    assert gap(adjusted, sensitive_features=groups) < 0.01


@pytest.mark.parametrize(
    ("scores", "sex", "race", "message"),
    [
        ([np.nan], "f", 0, "finite"),
        ([1], "x", 0, "holds 'x'"),
        ([1], None, 0, "missing"),
        ([1], "f", 1, "no rows"),
    ],
)
def test_invalid_rows_raise_specific_errors(scores, sex, race, message):
    with pytest.raises(kf.InputError, match=message):
        fit_adjuster(*make_rows(500, agreement=1)).transform(
            scores, sensitive_features={"sex": [sex], "race": [race]}
        )


def test_saved_and_exported_adjusters_match_transform(tmp_path):
    scores, groups = make_rows()
    scores = np.where(scores < 0, 0, scores)
    adjuster = clone(kf.BarycenterAdjuster(epsilon={"race": 0.2})).fit(
        scores, sensitive_features=groups
    )
    adjuster.save(tmp_path / "saved")
    assert np.size(json.loads((tmp_path / "saved/adjuster.json").read_text())["quantiles"]) == 4004
    scores, groups = make_rows(5000, seed=1)
    scores, ids = np.r_[-50, 50, scores[2:].clip(0)], pd.Series(np.arange(5000))
    expected = adjuster.transform(scores, sensitive_features=groups, ids=ids)
    loaded = kf.load(tmp_path / "saved")
    np.testing.assert_array_equal(
        loaded.transform(scores, sensitive_features=groups, ids=ids), expected
    )
    loaded.export(tmp_path / "a.onnx")
    loaded.export(tmp_path / "served", "tf_saved_model")
    feed = {
        "score": scores,
        "row_key": hash_ids(ids),
        **{k: v.astype(str).to_numpy(object) for k, v in groups.items()},
    }
    feed["sex"][-1], expected[-1] = "unseen", np.nan
    for result in (
        run_onnx((tmp_path / "a.onnx").read_bytes(), feed),
        run_saved_model(tmp_path / "served", feed),
    ):
        np.testing.assert_allclose(result["adjusted_score"], expected, atol=1e-9)


def test_cached_steps_follow_parameters_and_refit():
    scores, groups = make_rows(3000)
    options, epsilon = {"sensitive_features": groups}, {"sex": 0.0}
    adjuster = fit_adjuster(scores, groups, epsilon=epsilon, hold_mean={"sex": "f"})
    epsilon["sex"] = 0.5  # in place, without set_params
    expected = clone(adjuster).fit_transform(scores, **options)
    for _ in range(2):
        np.testing.assert_array_equal(adjuster.transform(scores, **options), expected)
    np.testing.assert_allclose(adjuster.fit_transform(2 * scores, **options), 2 * expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"epsilon": 5}, r"\[0, 1\]. Received: epsilon=5"),
        ({"epsilon": {"age": 0}}, "'sex', 'race'. Received: epsilon={'age': 0}"),
        ({"order": ["sex"]}, r"Received: order=\['sex'\]"),
        ({"composition": "both"}, "Received: composition='both'"),
        ({"n_quantiles": 1}, "n_quantiles must be at least 2. Received: 1"),
    ],
)
def test_invalid_parameter_error_names_the_value(parameters, message):
    with pytest.raises(kf.InputError, match=message):
        fit_adjuster(*make_rows(500), **parameters)


def compute_steps(scores, groups, **parameters):
    adjuster = fit_adjuster(scores, groups, **parameters)
    return adjuster.transform_steps(scores, sensitive_features=groups)


def compute_totals(steps, groups):
    return [sum(unfairness(s, sensitive_features=groups).values()) for _, s in steps.items()]


def test_plot_orders_draws_unfairness_and_error_of_each_step():
    scores, groups = make_rows(3000)
    adjuster = fit_adjuster(scores, groups)
    lines = plots.plot_orders(adjuster, scores, scores, sensitive_features=groups).axes[0].lines
    assert [line.get_label() for line in lines] == ["sex then race", "race then sex"]
    assert adjuster.order is None
    for line, order in zip(lines, permutations(groups), strict=True):
        steps = compute_steps(scores, groups, order=order)
        np.testing.assert_allclose(line.get_xdata(), compute_totals(steps, groups))
        np.testing.assert_allclose(line.get_ydata(), (steps.sub(scores, axis=0) ** 2).mean())
        assert line.get_xdata()[-1] < 0.05 * line.get_xdata()[0]


def test_plot_densities_draws_each_group_after_each_step():
    scores, groups = make_rows(3000)
    figure = plots.plot_densities(fit_adjuster(scores, groups), scores, sensitive_features=groups)
    assert [axes.get_title() for axes in figure.axes] == ["original", "after sex", "after race"] * 2
    steps, edges = (
        compute_steps(scores, groups),
        np.linspace(*np.quantile(scores, [0.005, 0.995]), 31),
    )
    for axes, (name, step) in zip(figure.axes, product(groups, steps), strict=True):
        for outline, (value, sample) in zip(
            axes.patches, steps[step].groupby(groups[name]), strict=True
        ):
            assert outline.get_label() == str(value)
            expected = np.histogram(sample, edges, density=True)[0]
            np.testing.assert_allclose(outline.get_xy()[1:-1:2, 1], expected)


def test_plot_reductions_draws_the_change_of_each_step():
    scores, groups = make_rows(3000)
    figure = plots.plot_reductions(fit_adjuster(scores, groups), scores, sensitive_features=groups)
    original, after_sex, after_race = compute_totals(compute_steps(scores, groups), groups)
    np.testing.assert_allclose(
        [(bar.get_y(), bar.get_y() + bar.get_height()) for bar in figure.axes[0].patches],
        [(0, original), (original, after_sex), (after_sex, after_race), (0, after_race)],
    )


def test_command_line_matches_python_api(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores, groups = make_rows(3000)
    groups.assign(risk=scores).to_csv("in.csv", index=False, sep=";", decimal=",")
    columns = ("--score", "risk", "--sensitive", "sex", "--sensitive", "race")
    status, output, _ = run_cli("adjust", "fit", "in.csv", *columns, "--out", "saved")
    assert status == 0
    for step, values in compute_steps(scores, groups).items():
        printed = re.search(rf"^(?:after )?{step} +(\d.*)", output, re.MULTILINE)[1].split()
        distances = unfairness(values, sensitive_features=groups).values()
        expected = [*distances, gap(values, sensitive_features=groups)]
        expected.append(
            min(kf.metrics.impact_ratio(s * values, sensitive_features=groups) for s in (1, -1))
        )
        np.testing.assert_allclose(np.array(printed, float), expected, rtol=1e-3)
    command = ("adjust", "apply", "saved", "in.csv", "--out", "out.csv", "--epsilon", "sex=0.5")
    assert run_cli(*command)[0] == 0
    adjuster = fit_adjuster(scores, groups, epsilon={"sex": 0.5})
    adjusted = adjuster.transform(scores, sensitive_features=groups)
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv", sep=";", decimal=","),
        groups.assign(risk=scores, adjusted_risk=adjusted),
        rtol=0,
        atol=1e-9,
    )
