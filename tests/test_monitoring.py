"""The verdict on a deployed model's scores, and the commands that accept an export."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_fairpre as kf

FORMAT_1 = Path(__file__).parent / "fixtures/format_1"


def make_scores(shifts=(0, 0, 0.5), row_count=6000):
    """A month of rows for each of the men's `shifts`, from September 2025."""
    rng, months = np.random.default_rng(0), np.repeat(np.arange(len(shifts)), row_count)
    is_man = rng.random(len(months)) < 0.5
    return pd.DataFrame(
        {
            "sex": np.where(is_man, "man", "woman"),
            "score": rng.normal(np.array(shifts)[months] * is_man),
            "date": [f"2025-{9 + month:02}-{1 + month:02}" for month in months],
        }
    )


def test_each_period_has_its_own_metrics_and_the_latest_decides(model):
    table = make_scores()
    report = kf.monitor_scores(model, table.sample(frac=1, random_state=0), time_column="date")
    frame, latest = report.to_frame(), table[-6000:]
    assert frame["verdict"].to_dict() == {"2025-09": "met", "2025-10": "met", "2025-11": "missed"}
    gap = kf.metrics.gap(latest["score"], sensitive_features=latest["sex"])
    assert frame["gap_low"].iloc[-1] < frame["gap"].iloc[-1] == pytest.approx(gap)
    assert report.verdict == "missed"
    assert kf.monitor_scores(model, make_scores((0.5, 0)), time_column="date").verdict == "met"
    by_quarter = kf.monitor_scores(model, table, time_column="date", period="quarter")
    assert by_quarter.to_frame()["rows"].to_dict() == {"2025Q3": 6000, "2025Q4": 12_000}


def test_incomplete_period_does_not_hide_a_miss(model):
    report = kf.monitor_scores(model, make_scores((0.5, 0))[:6020], time_column="date")
    assert list(report.to_frame()["verdict"]) == ["missed", "too few rows"]
    assert "Verdict for 2025-09: missed" in str(report)


@pytest.mark.parametrize("labels", [("yes", "no"), (True, False), (1, 0), ("TRUE", "FALSE")])
def test_decisions_are_judged_at_their_own_rate(model, labels):
    """The gap is 0.02, and the impact ratio a half."""
    is_man, index = np.arange(20_000) < 10_000, np.arange(20_000) % 100
    decisions = np.where(index < 2 + 2 * is_man, *labels)
    table = pd.DataFrame({"sex": np.where(is_man, "man", "woman"), "decision": decisions})
    (result,) = kf.monitor_scores(model, table, score="decision").periods.values()
    assert (result.metrics.gap, result.metrics.impact_ratio.value) == pytest.approx((0.02, 0.5))
    assert "sex=woman over sex=man in the highest 3%" in result.verdict.reason


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.drop(columns="score"), "no column 'score'"),
        (lambda t: t.assign(score="high"), "Received: 'high'"),
        (lambda t: t.assign(sex=t["sex"].str[0]), "the converter knows only"),
        (lambda t: t.assign(score=np.nan), "No row has a score"),
    ],
)
def test_bad_input_is_named(model, edit, message):
    with pytest.raises(kf.InputError, match=message):
        kf.monitor_scores(model, edit(make_scores(row_count=50)))


def test_command_writes_a_chart_and_exits_3(run_cli, model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_scores().to_csv("scores.csv", index=False)
    command = ("monitor", model_directory / "converter.onnx", "scores.csv", "--time-column", "date")
    status, out, _ = run_cli(*command, "--out", "chart.png", "--json", "periods.json")
    assert (status, "Verdict for 2025-11: missed" in out) == (3, True)
    assert Image.open("chart.png").size == (700, 500)
    assert json.loads(Path("periods.json").read_text())["periods"]["2025-09"]["verdict"] == "met"
    assert run_cli(*command, "--out", "chart.txt")[0] == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "chart.png",
        "periods.json",
        "scores.csv",
    ]


def test_check_accepts_an_export(run_cli, model, model_directory, make_people, tmp_path):
    model.export(tmp_path / "served", "tf_saved_model")
    make_people(2000, 1).to_csv(tmp_path / "raw.csv", index=False)
    model.convert(make_people(2000, 1)).to_csv(tmp_path / "converted.csv", index=False)
    for export in (model_directory / "converter.onnx", tmp_path / "served"):
        statuses = [
            run_cli("check", export, tmp_path / f"{n}.csv")[0] for n in ("converted", "raw")
        ]
        assert statuses == [0, 3]
    for path, message in (
        (FORMAT_1 / "table_rules/converter.onnx", "export it again"),
        (tmp_path / "raw.csv", "not a model directory or"),
        (FORMAT_1 / "adjuster", "not a model directory or"),
    ):
        assert message in run_cli("check", path, tmp_path / "raw.csv")[2]


@pytest.mark.parametrize("path", ["table_rules", "table_rules/converter.keras"])
def test_earlier_model_has_no_ratio_goal(path):
    assert kf.load(FORMAT_1 / path).settings.min_impact_ratio == 0


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_scores_rise_with_the_positive_class(model, positive):
    """Only men have the lowest scores, which matters only if those are selected."""
    table = make_scores((0,), 20_000)
    table.loc[(table["sex"] == "man") & (table.index % 25 == 0), "score"] = -9
    converter = SimpleNamespace(
        schema=model.schema, settings=replace(model.settings, positive=positive)
    )
    assert kf.monitor_scores(converter, table).verdict == "met"
    assert kf.monitor_scores(converter, table.assign(score=-table["score"])).verdict == "missed"
