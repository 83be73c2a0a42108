"""Weights, the user's model, the impact ratio and column subsets in the audit."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf

ROLES = {"target": "hired", "sensitive": "sex"}


def test_integer_weights_give_the_metrics_of_repeated_rows(make_people):
    tables = [make_people(800, seed).dropna().reset_index(drop=True) for seed in (0, 1)]
    weights = tuple(1 + 2 * (table["owner"] == (table["sex"] == "man")) for table in tables)
    repeated = [t.loc[t.index.repeat(w)] for t, w in zip(tables, weights, strict=True)]
    options = ROLES | {"estimators": {"linear": LogisticRegression(solver="newton-cholesky")}}
    weighted = kf.audit(tables, *tables, sample_weight=weights, **options)
    expected = kf.audit(repeated, *repeated, **options)
    for key in ("auc", "gap", "gap_y", "gap_tpr", "impact_ratio", "sp", "eo", "ks_sp", "ks_eo"):
        assert weighted["converted"]["mean"][key] == pytest.approx(
            expected["converted"]["mean"][key]
        )
    rates = [report["groups"][0]["groups"][0]["converted"] for report in (weighted, expected)]
    for key in ("selection_rate", "precision", "mean_label", "impact_ratio"):
        assert rates[0][key] == pytest.approx(rates[1][key])


def test_small_gap_with_a_low_ratio_is_missed(make_people):
    """Only men reach the top twentieth, which a gap of 0.05 does not show."""
    tables = [make_people(12_000, seed, bias=0) for seed in (0, 1)]
    for table in tables:
        table.loc[(table["sex"] == "man") & (table.index % 16 == 0), "weekly hours"] = 70
    options = ROLES | {
        "estimators": {},
        "downstream_model": lambda x, y: lambda x: x["weekly hours"],
    }
    reports = [
        kf.audit(tables, *tables, **options, **settings)
        for settings in ({}, {"min_impact_ratio": 0}, {"positive": "no"})
    ]
    assert [report.verdict for report in reports] == ["missed", "met", "met"]
    assert "sex=woman over sex=man in the highest 10%" in str(reports[0])


def test_dropping_the_offsetting_column_reopens_the_gap(make_people):
    tables = [make_people(4000, seed, bias=0) for seed in (0, 1)]
    signs = [np.where(table["sex"] == "man", 1, -1) for table in tables]
    converted = [
        t.assign(
            **{
                "weekly hours": t["weekly hours"] + 4 * s,
                "savings": t["savings"] * np.exp(-0.45 * s),
            }
        )
        for t, s in zip(tables, signs, strict=True)
    ]
    report = kf.audit(converted, *tables, estimators=[LogisticRegression()], **ROLES)
    worst = report["subsets"][0]
    assert len({"weekly hours", "savings"} & set(worst["dropped"])) == 1
    assert worst["gap"] > 0.12
    assert worst["text"] in str(report)
    assert "With fewer columns" in report.to_html()


def test_command_line_imports_the_downstream_model(
    run_cli, model_directory, make_people, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "unused")  # restores sys.path afterwards
    (tmp_path / "scorecard.py").write_text(
        "def train(x, y):\n    return lambda x: x['weekly hours']\n"
    )
    make_people(600).to_csv("train.csv", index=False)
    make_people(600, 1).to_csv("test.csv", index=False)
    command = (
        "audit",
        model_directory,
        "train.csv",
        "test.csv",
        "--out",
        "r.html",
        "--json",
        "r.json",
    )
    status, _, error = run_cli(*command, "--downstream-model", "scorecard:missing")
    assert (status, "--downstream-model must be an importable" in error) == (2, True)
    run_cli(*command, "--downstream-model", "scorecard:train")
    report, test = json.loads((tmp_path / "r.json").read_text()), make_people(600, 1)
    expected = kf.metrics.gap(test["weekly hours"], sensitive_features=test["sex"])
    assert report["original"]["models"][report["lead"]]["gap"] == pytest.approx(expected)
    assert list(report["original"]["models"])[:2] == ["model from train", "boosting"]
