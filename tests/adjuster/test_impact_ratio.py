"""Partial repair to an impact ratio."""

import numpy as np
import pytest

import keras_fairpre as kf

GROUPS = np.arange(200_000) % 2
SCORES = np.random.default_rng(0).normal(GROUPS, 1 + 0.5 * GROUPS)


@pytest.mark.parametrize(("positive", "signs"), [(None, (1, -1)), ("high", (1,)), ("low", (-1,))])
def test_repair_stops_at_the_ratio(tmp_path, positive, signs):
    adjuster = kf.BarycenterAdjuster(min_impact_ratio=0.8, positive=positive)
    adjuster.fit(SCORES[:100_000], sensitive_features=GROUPS[:100_000]).save(tmp_path / "adjuster")
    groups = {"sensitive_features": GROUPS[100_000:]}
    adjusted = kf.load(tmp_path / "adjuster").transform(SCORES[100_000:], **groups)
    ratios = [
        kf.metrics.impact_ratio(sign * adjusted, selection_rate=rate, **groups)
        for sign in signs
        for rate in (0.1, 0.2, 0.3, 0.5)
    ]
    assert min(ratios) == pytest.approx(0.8, abs=0.04)


def test_ratio_and_epsilon_exclude_each_other():
    with pytest.raises(kf.InputError, match="not both"):
        kf.BarycenterAdjuster(min_impact_ratio=0.8, epsilon=0.5).fit(
            SCORES, sensitive_features=GROUPS
        )
