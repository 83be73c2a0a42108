"""With three groups, the audit's gap is the largest, and names its pair."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf


def make_table(seed, row_count=4000):
    """The smallest group has the largest gap, which a choice by significance would miss."""
    rng = np.random.default_rng(seed)
    group = rng.choice(["a", "b", "<c>"], row_count, p=[0.49, 0.49, 0.02])
    income = rng.normal(0.3 * (group == "a") - 0.3 * (group == "<c>"), 1)
    label = income + rng.logistic(size=row_count) > 0
    return pd.DataFrame({"income": income, "group": group, "label": label})


@pytest.mark.parametrize(
    ("criterion", "gap_key", "pair_key"),
    [("independence", "gap", "between"), ("separation", "gap_y", "between_y")],
)
def test_gap_is_largest_and_names_its_pair(criterion, gap_key, pair_key):
    tables = make_table(0), make_table(1)
    roles = {"target": "label", "sensitive": "group", "criterion": criterion}
    report = kf.audit(tables, *tables, estimators={"linear": LogisticRegression()}, **roles)
    test = tables[1]
    strata = [rows for _, rows in test.groupby("label")] if criterion == "separation" else [test]
    expected_gap, expected_pair = max(
        (
            ks_2samp(*(rows["income"][rows["group"] == name] for name in pair)).statistic,
            [f"group={name}" for name in pair],
        )
        for rows in strata
        for pair in combinations(["<c>", "a", "b"], 2)
    )
    for variant in ("original", "converted"):
        metrics = report[variant]["models"]["linear"]
        assert metrics[gap_key] == pytest.approx(expected_gap, abs=1e-3)
        assert metrics[pair_key] == expected_pair
    pair_text = " and ".join(expected_pair)
    assert f"to {metrics[gap_key]:.1%} (between {pair_text})" in str(report)
    escaped = pair_text.replace("<c>", "&lt;c&gt;")
    assert f'<small class="groups">{escaped}</small>' in report.to_html()


def test_gap_that_cannot_be_estimated_has_no_pair():
    tables = [make_table(seed) for seed in (0, 1)]
    tables = [table.assign(label=table["label"] & (table["group"] != "<c>")) for table in tables]
    roles = {"target": "label", "sensitive": "group", "criterion": "separation"}
    report = kf.audit(tables, *tables, estimators={"linear": LogisticRegression()}, **roles)
    metrics = report["converted"]["models"]["linear"]
    assert (metrics["gap_y"], metrics["between_y"]) == (None, None)
    assert "For linear" not in report.to_html()
