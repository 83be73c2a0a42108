import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import keras_fairpre as kf
from keras_fairpre.auditing import verdicts
from keras_fairpre.auditing.page import plot_before_and_after

ROLES = {"target": "hired", "sensitive": "sex"}
LINEAR = {"linear": LogisticRegression()}


@pytest.fixture(scope="module")
def report(model, make_people):
    return kf.audit(model, make_people(5000), make_people(6000, 1))


def test_it_reports_the_gain_and_its_costs(report):
    old, new = report["original"], report["converted"]
    assert list(new["models"]) == ["boosting", "forest", "kernel_svm", "neighbours", "mlp"]
    assert (report.verdict, report["verdict"]["flags"]) == ("met", {})
    assert old["mean"]["gap"] > 0.3 > 0.1 > new["mean"]["gap"]
    low, high = new["models"]["boosting"]["intervals"]["auc"]
    assert 0.015 < high - low < 0.03  # Hanley and McNeil's formula gives 0.022
    women = report["groups"][0]["groups"][1]
    assert women["original"]["impact_ratio"] < 0.8 < women["converted"]["impact_ratio"]
    assert women["converted"]["mean_score"] > women["converted"]["mean_label"]
    assert 0 < report["chance"]["another_draw"] < report["chance"]["another_group"]
    assert new["guessing_auc"] > 0.5
    assert new["engineered"]["gap"] < 0.12
    assert report["optimum"]["gap"] < 0.01
    assert 0 < report["theory"]["improvement"] < report["theory"]["theorem_1_upper_bound"]
    assert report["changes"]["samples"] == []
    assert json.loads(report.to_json()) == report.to_dict()
    assert report["verdict"]["headline"] in str(report)
    assert "<iframe sandbox" in report._repr_html_()


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (["met"], "The goal is met for a."),
        (["missed", "missed"], "The goal is missed for all 2 models."),
        (
            ["too few rows", "met", "met"],
            "There are too few rows to judge a. The goal is met for b, c.",
        ),
    ],
)
def test_headline_starts_with_the_lead_models_verdict(results, expected):
    models = {name: {"verdict": result} for name, result in zip("abc", results, strict=False)}
    assert verdicts._format_headline(models) == expected


def test_its_figures_are_those_of_the_users_own_estimator(model, make_people):
    train, test = make_people(), make_people(3000, 1)
    encoder = make_column_transformer(
        (OneHotEncoder(), ["métier"]), ("passthrough", ["weekly hours"])
    )
    pipeline = make_pipeline(encoder, LogisticRegression(solver="newton-cholesky"))
    report = kf.audit(
        model, train, test, estimators=[pipeline], cutoff=0.3, positive="no", sample_rows=2
    )
    scores = pipeline.fit(model.convert(train), train["hired"]).predict_proba(model.convert(test))[
        :, 1
    ]
    metrics = report["converted"]["mean"]
    assert metrics["auc"] == pytest.approx(roc_auc_score(test["hired"], scores))
    assert metrics["gap"] == pytest.approx(kf.metrics.gap(scores, sensitive_features=test["sex"]))
    men = report["groups"][0]["groups"][0]["converted"]
    assert men["selection_rate"] == pytest.approx((1 - scores >= 0.3)[test["sex"] == "man"].mean())
    assert len(report["changes"]["samples"]) == 2


def test_it_flags_a_tool_that_does_nothing_or_harm(make_people):
    parts = make_people(), make_people(3000, 1)
    report = kf.audit(parts, *parts, estimators=LINEAR, **ROLES)
    assert (report.verdict, list(report["verdict"]["flags"]), report["changes"]["cells"]) == (
        "missed",
        ["no_effect", "four_fifths"],
        0,
    )
    harmful = [
        t.assign(**{"weekly hours": t["weekly hours"] + 15.5 * (t["sex"] == "man")}) for t in parts
    ]
    assert list(kf.audit(harmful, *parts, estimators=LINEAR, **ROLES)["verdict"]["flags"]) == [
        "worse",
        "four_fifths",
    ]
    with pytest.raises(kf.InputError, match="same rows"):
        kf.audit([t[1:] for t in parts], *parts, **ROLES)


def test_small_groups_say_so_and_text_stays_text(make_people):
    markup = "<script>alert(1)</script> $\\frac{$ {{ 7*7 }}"
    parts = [
        t.rename(columns={"métier": markup}) for t in (make_people(2000), make_people(1000, 1))
    ]
    for table in parts:
        table.loc[:9, "sex"] = markup
    roles = {"target": "hired", "sensitive": ["sex", "owner"]}
    changed = [table.assign(**{markup: "Clerk"}) for table in parts]
    report = kf.audit(
        changed, *parts, estimators={markup: LogisticRegression()}, sample_rows=1, **roles
    )
    assert [table["by"] for table in report["groups"]] == ["sex", "owner", "intersections"]
    assert report["groups"][0]["groups"][0] == {
        "group": f"sex={markup}",
        "rows": 10,
        "original": None,
        "converted": None,
    }
    page = report.to_html()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt; $\\frac{$ {{ 7*7 }}" in page
    assert "Too few test rows to estimate: " in page
    assert "http" not in page.replace("http-equiv", "")


@pytest.mark.parametrize(
    ("target", "estimators", "key"),
    [
        ("weekly hours", None, "r2"),
        ("weekly hours", [HistGradientBoostingRegressor()], "r2"),
        ("métier", None, "auc"),
    ],
)
def test_regression_and_many_classes(make_people, target, estimators, key):
    parts = make_people(1000), make_people(1000, 1)
    report = kf.audit(parts, *parts, estimators=estimators, target=target, sensitive="sex")
    low, high = report["converted"]["mean"]["intervals"][key]
    assert low < report["original"]["mean"][key] < high
    assert report["verdict"]["headline"] in report.to_html()


def test_the_command_line(run_cli, model_directory, make_people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_people(2000).to_csv("train.csv", index=False)
    make_people(2000, 1).to_csv("test.csv", index=False)
    assert (
        run_cli(
            "audit", model_directory, "train.csv", "test.csv", "--out", "r.html", "--json", "r.json"
        )[0]
        == 0
    )
    assert json.loads((tmp_path / "r.json").read_text())["converted"]["mean"]["gap"] < 0.1
    external_flags = (
        "--converted",
        "train.csv",
        "test.csv",
        "--target",
        "hired",
        "--sensitive",
        "sex",
    )
    status, out, _ = run_cli(
        "audit", "train.csv", "test.csv", *external_flags, "--out", "other.html"
    )
    assert (status, "did nothing" in out) == (3, True)
    assert (
        "held-out"
        in run_cli("audit", model_directory, "train.csv", "train.csv", "--out", "same.html")[2]
    )


def test_a_sweep_resumes_compiles_once_and_recommends(make_people, tmp_path, monkeypatch):
    table, started, traced = make_people(8000), [], []
    step = kf.TabularConverter.train_step
    monkeypatch.setattr(kf.TabularConverter, "train_step", lambda *a: traced.append(1) or step(*a))

    def record_progress(name):
        started.append(name)
        if len(started) == 2:
            raise KeyboardInterrupt

    options = {
        "values": [0.35, 0.05, 0.24],
        "estimators": [HistGradientBoostingClassifier(random_state=0)],
    }
    options |= {"steps": 20, "max_gap": 0.08, "min_impact_ratio": 0, **ROLES}
    with pytest.raises(KeyboardInterrupt):
        kf.sweep(table, tmp_path, progress=record_progress, **options)
    once = len(traced)
    result = kf.sweep(table, tmp_path, progress=record_progress, **options)
    assert started == ["max_gap=0.35", "max_gap=0.05", "max_gap=0.05", "max_gap=0.24"]
    assert len(traced) == 2 * once
    assert result.recommended.settings.max_gap == 0.05
    assert np.all(
        np.diff(result.to_frame().loc[["max_gap=0.05", "max_gap=0.24", "max_gap=0.35"], "gap"]) > 0
    )
    assert "Use max_gap=0.05" in (tmp_path / "sweep.html").read_text()
    with pytest.raises(kf.InputError, match="exists"):
        kf.sweep(pd.concat([table, table]), tmp_path, **options)


def test_it_finds_a_segment_whose_gap_grew(make_people):
    parts = [make_people(6000, seed, bias=0) for seed in (0, 1)]
    skewed = [
        rows.assign(
            savings=rows["savings"] * np.where((rows["sex"] == "man") == rows["owner"], 2, 0.5)
        )
        for rows in parts
    ]
    report = kf.audit(skewed, *parts, estimators=LINEAR, **ROLES)
    assert {row["segment"] for row in report["segments"]} == {"owner=True", "owner=False"}


def test_long_model_name_leaves_the_axis_label_inside_the_chart(report):
    results = report.to_dict()
    for variant in ("original", "converted"):
        models = results[variant]["models"]
        models["pipeline of ColumnTransformer, LogisticRegression"] = models.pop("mlp")
    figure = plot_before_and_after(results, "gap")
    figure.draw_without_rendering()
    assert figure.axes[0].xaxis.label.get_window_extent().x1 <= figure.bbox.x1
