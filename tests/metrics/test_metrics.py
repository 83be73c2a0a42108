"""The public metrics, against closed forms and values computed by hand."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp, norm, wasserstein_distance

import keras_fairpre as kf
from keras_fairpre import metrics
from keras_fairpre.evaluation.verdicts import decide_verdict
from keras_fairpre.metrics.gaps import compute_pair_gaps

RNG = np.random.default_rng(0)


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 3)), min_size=2).filter(
        lambda rows: len({group for _, group in rows}) > 1
    )
)
def test_the_gaps_are_kolmogorov_smirnov_distances(rows):
    scores, group = np.array(rows).T
    samples = [scores[group == g] for g in np.unique(group)]

    def compute_ks_distance(a, b):
        with np.errstate(all="ignore"):
            return ks_2samp(a, b, method="asymp").statistic

    assert metrics.gap(scores, sensitive_features=group) == pytest.approx(
        max(compute_ks_distance(*p) for p in combinations(samples, 2))
    )
    assert metrics.ks_sp(scores, sensitive_features=group) == pytest.approx(
        sum(compute_ks_distance(p, scores) for p in samples)
    )


def test_shifted_gaussians_match_closed_forms():
    group = np.arange(200_000) % 2
    scores = RNG.normal(size=len(group)) + group
    assert metrics.gap(scores, sensitive_features=group) == pytest.approx(
        2 * norm.cdf(0.5) - 1, abs=0.01
    )
    assert metrics.unfairness(scores, sensitive_features=pd.Series(group, name="g")) == {
        "g": pytest.approx(0.5, abs=0.01)
    }


def test_rates_match_manual_computation():
    labels, selected, group = [1, 1, 0, 0, 1, 0, 0, 0], [1, 1, 1, 0, 0, 1, 0, 0], list("aaaabbbb")
    rates = metrics.group_rates(labels, selected, sensitive_features=group)
    assert rates.loc["a"].to_dict() == pytest.approx(
        {
            "rows": 4,
            "selection_rate": 0.75,
            "impact_ratio": 1,
            "base_rate": 0.5,
            "true_positive_rate": 1,
            "false_positive_rate": 0.5,
            "precision": 2 / 3,
            "error_rate": 0.25,
        }
    )
    assert rates.loc["b", "impact_ratio"] == pytest.approx(1 / 3)
    assert metrics.sp(selected, sensitive_features=group) == pytest.approx(1)
    assert metrics.eo(labels, selected, sensitive_features=group) == pytest.approx(
        0.5 + 1 + 1 / 6 + 1 / 9
    )
    assert metrics.ks_eo(labels, selected, sensitive_features=group) == pytest.approx(1 + 1 / 6)
    assert metrics.youden_cutoff([0, 0, 1, 1], [0.1, 0.2, 0.6, 0.9]) == 0.6


@pytest.mark.parametrize("metric", [metrics.gap_y, metrics.eo, metrics.ks_eo])
def test_group_without_positives_gives_nan(metric):
    assert np.isnan(metric([1, 0, 0, 0], [1, 0, 0, 0], sensitive_features=list("aabb")))


def test_misaligned_index_is_rejected():
    with pytest.raises(kf.InputError, match="indexes"):
        metrics.gap(pd.Series([1, 2]), sensitive_features=pd.Series(["a", "b"], [1, 0]))


def test_hgr_matches_known_correlations():
    x, noise = RNG.normal(size=(2, 100_000))
    assert metrics.hgr(x, 0.6 * x + 0.8 * noise) == pytest.approx(0.6, abs=0.03)
    assert metrics.hgr(x, x**2) > 0.99
    a, b = x > 0, x + noise > 1
    assert metrics.hgr(a, b) == pytest.approx(np.corrcoef(a, b)[0, 1])
    assert metrics.hgr(a + noise, a + RNG.normal(size=len(a)), given=a) < 0.04


def test_tradeoff_summaries_match_manual_computation():
    points = [(0.1, 0.1), (0.2, 0.2), (0.05, 0.15)]
    assert metrics.pareto_front(points).tolist() == [True, False, True]
    assert metrics.hypervolume(points) == pytest.approx(0.9 * 0.9 + 0.05 * 0.85)
    assert metrics.consistency({"boosting": 9, "a": 1, "b": 3}, ["boosting"]) == pytest.approx(
        2**0.5
    )


@pytest.mark.parametrize(
    ("row_count", "true_gap", "expected"),
    [(8000, 0.04, "met"), (8000, 0.12, "missed"), (80, 0, "too few rows"), (200, 0.6, "missed")],
)
def test_verdicts_allow_for_noise(row_count, true_gap, expected):
    group, shift = np.arange(row_count) % 2, 2 * norm.ppf(0.5 + true_gap / 2)
    verdicts = [
        decide_verdict(
            compute_pair_gaps(RNG.normal(size=row_count) + shift * group, group, 0 * group), 0.05
        )
        for _ in range(100)
    ]
    assert verdicts.count(expected) >= 94


def test_unfairness_equals_scipys_distance_under_ties_and_zero_weights():
    rng = np.random.default_rng(0)
    group, weights = rng.integers(4, size=300), rng.integers(3, size=300).astype(float)
    scores = rng.normal(group, 1).round(1)
    weights[group == 3] = 0
    expected = max(
        wasserstein_distance(scores, scores[group == k], weights, weights[group == k])
        for k in range(3)
    )
    groups = pd.Series(group, name="g")
    distances = metrics.unfairness(scores, sensitive_features=groups, sample_weight=weights)
    assert distances == {"g": pytest.approx(expected)}
