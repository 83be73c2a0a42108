"""The impact ratio, its verdict, and weights in every metric."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from keras_fairpre import InputError, metrics
from keras_fairpre.evaluation.verdicts import decide_ratio_verdict
from keras_fairpre.metrics.ratios import compute_pair_ratios, list_selection_rates


@pytest.mark.parametrize(
    ("scores", "selection_rate", "expected"),
    [
        ([8, 7, 6, 1, 5, 4, 3, 2], 0.5, 1 / 3),
        ([8, 7, 6, 1, 5, 4, 3, 2], 0.25, 0),
        ([1, 1, 1, 0, 1, 0, 0, 0], 0.25, 1 / 3),  # half of each tied row is selected
        ([0] * 8, 0.1, 1),
    ],
)
def test_impact_ratio(scores, selection_rate, expected):
    groups = list("aaaabbbb")
    ratio = metrics.impact_ratio(scores, sensitive_features=groups, selection_rate=selection_rate)
    assert ratio == pytest.approx(expected)


@given(st.integers(0, 999))
def test_integer_weights_equal_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    labels, groups, weights = (
        rng.integers(2, size=90),
        rng.integers(3, size=90),
        rng.integers(4, size=90),
    )
    scores = rng.integers(12, size=90) + labels

    def compute_metrics(rows, sample_weight):
        options = {"sensitive_features": groups[rows], "sample_weight": sample_weight}
        y, values, selected = labels[rows], scores[rows], scores[rows] > 6
        return [
            *(f(values, **options) for f in (metrics.gap, metrics.ks_sp, metrics.impact_ratio)),
            *(f(y, values, **options) for f in (metrics.gap_y, metrics.ks_eo)),
            metrics.sp(selected, **options),
            metrics.eo(y, selected, **options),
            metrics.youden_cutoff(y, values, sample_weight=sample_weight),
            *metrics.group_rates(y, selected, **options).drop(columns="rows").to_numpy().flat,
        ]

    expected = compute_metrics(np.repeat(np.arange(90), weights), None)
    np.testing.assert_allclose(compute_metrics(slice(None), weights), expected, atol=1e-12)


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [0, 0], ["1", "x"]])
def test_invalid_weights_are_refused(weights):
    with pytest.raises(InputError, match="`sample_weight` must be finite"):
        metrics.gap([0, 1], sensitive_features=[0, 1], sample_weight=weights)


@pytest.mark.parametrize(
    ("row_count", "true_ratio", "verdict", "min_count", "max_count"),
    [
        (10_000, 0.92, "met", 95, 100),
        (10_000, 0.8, "missed", 0, 4),
        (10_000, 0.65, "met", 0, 2),
        (10_000, 0.55, "missed", 95, 100),
        (300, 1.0, "missed", 0, 4),
        (300, 0.5, "met", 0, 2),
    ],
)
def test_verdict_allows_for_noise(row_count, true_ratio, verdict, min_count, max_count):
    rates, groups = 0.2 * np.array([true_ratio, 1]) / (1 + true_ratio), np.arange(row_count) % 2
    means, rng = norm.ppf(rates)[groups], np.random.default_rng(0)
    arguments = groups, 0 * groups, list_selection_rates(0.1), np.ones((1, 2), bool)
    verdicts = pd.Series(
        decide_ratio_verdict(compute_pair_ratios(rng.normal(means)[:, None], *arguments), 0.8)
        for _ in range(100)
    )
    assert min_count <= (verdicts == verdict).sum() <= max_count
