"""export/convert_node.mjs gives the same cells as `convert`."""

import json
import os
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import keras_fairpre as kf

EXPORT_DIRECTORY = Path(__file__).parents[2] / "export"
FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"
MODEL_DIRECTORY = FORMAT_1 / "table_labels"

# .ci/run sets FAIRPRE_REQUIRE_NODE, so that a missing installation is a failure in CI.
pytestmark = pytest.mark.skipif(
    not (os.environ.get("FAIRPRE_REQUIRE_NODE") or (EXPORT_DIRECTORY / "node_modules").is_dir()),
    reason="needs Node.js and `npm ci --ignore-scripts --prefix export`",
)


@pytest.fixture
def table():
    integer_dtypes = dict.fromkeys(["hours", "rank", "late"], "Int64")
    return pd.read_csv(
        FORMAT_1 / "rows.csv", dtype=integer_dtypes | {"owner": "str"}, parse_dates=["start"]
    ).drop(columns=["ref", "hired"])


def encode_columns(table):
    """Return JSON columns: a date is days since 1970-01-01, and a missing value is None."""
    days = (table["start"] - pd.Timestamp(0)).dt.days.astype("Int64")
    return {
        name: [None if pd.isna(cell) else cell for cell in column.tolist()]
        for name, column in table.assign(start=days).items()
    }


def run_script(columns, directory):
    request_path = directory / "request.json"
    request_path.write_text(json.dumps({"inputs": columns}))
    script_path = EXPORT_DIRECTORY / "convert_node.mjs"
    command = ["node", script_path, MODEL_DIRECTORY / "converter.onnx", request_path]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=False)


def assert_script_matches_convert(table, directory):
    """Return the script's output columns, under the input names."""
    result = run_script(encode_columns(table), directory)
    assert result.returncode == 0, result.stderr
    actual = {
        name.removeprefix("converted_"): [None if cell == "" else cell for cell in cells]
        for name, cells in json.loads(result.stdout).items()
    }
    assert actual == encode_columns(kf.load(MODEL_DIRECTORY).convert(table))
    return actual


def test_script_gives_same_cells_as_convert(table, tmp_path):
    actual, inputs = assert_script_matches_convert(table, tmp_path), encode_columns(table)
    assert any(cells != inputs[name] for name, cells in actual.items())


def test_script_keeps_missing_values_of_every_type(table, tmp_path):
    names = ["hours", "pay", "job", "start"]
    for offset, name in enumerate(names):
        table.loc[offset::10, name] = None
    actual = assert_script_matches_convert(table, tmp_path)
    assert all(None in actual[name] for name in names)


@pytest.mark.parametrize("value", [2**53 + 1, -(2**53) - 1, 2**63 - 1])
def test_script_keeps_int64_that_float64_cannot_represent(value, table, tmp_path):
    table.loc[::10, "late"] = value
    assert value in assert_script_matches_convert(table, tmp_path)["late"]


def test_script_accepts_large_integer_in_float64_column(table, tmp_path):
    columns = encode_columns(table)
    columns["pay"] = [10**17] * len(table)
    assert 1e17 in json.loads(run_script(columns, tmp_path).stdout)["converted_pay"]


@pytest.mark.parametrize("value", [2**63, -(2**63) - 1, 1.5, ""])
def test_script_rejects_value_that_is_not_int64(value, table, tmp_path):
    columns = encode_columns(table)
    columns["late"][0] = value
    result = run_script(columns, tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert f'Column "late" must hold int64 values; got {json.dumps(value)}' in result.stderr


def test_script_rejects_request_without_required_column(table, tmp_path):
    result = run_script(encode_columns(table.drop(columns="sex")), tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert 'lacks the column "sex"' in result.stderr


def test_one_file_example_gives_the_scores_of_keras(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["one_file.py", "2000"])
    monkeypatch.setattr(kf, "TabularConverter", partial(kf.TabularConverter, steps=100))
    runpy.run_path(str(EXPORT_DIRECTORY.parent / "examples/one_file.py"))
    expected = json.loads(capsys.readouterr().out.splitlines()[-1])["score"]
    command = ["node", EXPORT_DIRECTORY / "convert_node.mjs", "scores.onnx", "request.json"]
    scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["score"]
    assert scores == pytest.approx(expected, abs=1e-6)
    assert len(set(scores)) > 50
