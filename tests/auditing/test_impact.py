"""The audit never reverses which group is at a disadvantage."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf
from keras_fairpre.schema.outcomes import find_favourable_class


def audit_loans(labels, threshold=0.0, **options):
    """Audit an identity conversion. Group b gets `labels[0]` less often than group a."""
    tables = []
    for seed in (0, 1):
        rng = np.random.default_rng(seed)
        group = rng.choice(["a", "b"], 2000)
        pay = rng.normal(0.6 * (group == "a"), 1).round(2)
        outcome = np.where(pay + rng.normal(0, 0.5, 2000) > threshold, *labels)
        tables.append(pd.DataFrame({"pay": pay, "group": group, "outcome": outcome}))
    options |= {"target": "outcome", "sensitive": "group", "estimators": [LogisticRegression()]}
    return kf.audit(tables, *tables, **options)


def get_group_rates(report):
    return [row["converted"] for row in report["groups"][0]["groups"]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["approved", "denied"], "approved"),
        (["Hired", "REJECTED"], "Hired"),
        (["bad", "good"], "good"),
        (["fail", "pass"], "pass"),
        (["accept", "decline"], "accept"),
        (["eligible", "ineligible"], "eligible"),
        (["employed", "unemployed"], "employed"),
        (["invited", "Not_Invited"], "invited"),
        (["non-member", "member"], "member"),
        (["default", "not default"], "not default"),
        (["fraud", "no fraud"], "no fraud"),
        (["current", "defaulted"], "current"),
        (["Charged Off", "Fully Paid"], "Fully Paid"),
        (["high risk", "low risk"], "low risk"),
        (["approved", "denied", "pending"], "approved"),
        (["approved", "granted", "pending"], None),
        (["denied", "pending", "withdrawn"], None),
        (["denied", "rejected"], None),
        (["no", "yes"], None),
        (["False", "True"], None),
        (["0", "1"], None),
        (["-1", "1"], None),
        (["negative", "positive"], None),
        (["<=50K", ">50K"], None),
    ],
)
def test_favourable_class_is_recognised_in_any_order(labels, expected):
    for ordered in (labels, labels[::-1]):
        index = find_favourable_class(ordered)
        assert (None if index is None else ordered[index]) == expected


def test_group_approved_less_often_has_lower_impact_ratio():
    report = audit_loans(["approved", "denied"])
    a, b = get_group_rates(report)
    assert report["positive"] == "approved"
    assert b["impact_ratio"] < 0.8 < a["impact_ratio"] == 1
    for text in (str(report), report.to_html()):
        assert "outcome is approved" in text
        assert "If a selection is favourable, group=b is at a disadvantage" in text


def test_four_fifths_rule_is_flagged_for_non_selection():
    """1 means "defaulted" and most rows have it, so only the ratio of non-selection is low."""
    report = audit_loans([0, 1], threshold=1.8)
    a, b = get_group_rates(report)
    assert report["positive"] == "1"
    assert min(a["impact_ratio"], b["impact_ratio"]) > 0.8
    ratio = b["non_selection_impact_ratio"]
    assert ratio == pytest.approx((1 - b["selection_rate"]) / (1 - a["selection_rate"]))
    low, high = b["intervals"]["non_selection_impact_ratio"]
    assert low < ratio < high < 0.8
    assert f"is {ratio:.3f} for non-selection," in report["verdict"]["flags"]["four_fifths"]
    assert "if it is adverse, group=b is" in str(report)
    assert "Impact ratio of non-selection" in report.to_html()


def test_explicit_positive_overrides_labels_and_reports_one_end():
    report = audit_loans(["approved", "denied"], threshold=1.8, positive="denied")
    assert report["positive"] == "denied"
    assert "four_fifths" not in report["verdict"]["flags"]
    assert "non-selection" not in report.to_html()


@pytest.mark.parametrize("cutoff", [0, 2])
def test_cutoff_that_selects_all_or_no_rows_is_not_flagged(cutoff):
    report = audit_loans(["yes", "no"], cutoff=cutoff)
    assert "four_fifths" not in report["verdict"]["flags"]
    assert "of each group" in report.to_html()
