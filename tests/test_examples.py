"""The example scripts, and the loaders that they use."""

import re
import runpy
import sys
from pathlib import Path

import folktables
import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image

import keras_fairpre as kf

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


@pytest.fixture(autouse=True)
def census_table(tmp_path, monkeypatch):
    """Write synthetic rows to the folktables cache, and fail on any download."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(requests, "get", lambda *_, **__: pytest.fail("a download was attempted"))
    rng, row_count = np.random.default_rng(0), 3000
    names = "SCHL MAR RELP DIS ESP CIT MIG MIL ANC NATIVITY DEAR DEYE DREM SEX RAC1P COW OCCP POBP PWGTP"
    table = pd.DataFrame({name: rng.integers(1, 3, row_count) for name in names.split()})
    table = table.assign(
        AGEP=rng.integers(10, 80, row_count), WKHP=rng.integers(1, 60, row_count), DREM=table["DIS"]
    )
    table["ESR"] = np.where(rng.random(row_count) < 0.35 * table["DIS"], 1, 6)
    table["PINCP"] = 900 * table["WKHP"] + 30_000 / table["SEX"] + 9000 / table["RAC1P"]
    table["ESP"] = table["ESP"].where(table["AGEP"] < 18)
    Path("data/2018/1-Year").mkdir(parents=True)
    table.to_csv("data/2018/1-Year/psam_p25.csv", index=False)
    return table


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"))
        return capsys.readouterr().out

    return run_script


def test_acs_preserves_missing_values_and_requires_download_flag(census_table):
    table = kf.datasets.load_acs("employment", "MA")
    assert table["ESP"].isna().equals(census_table["ESP"].isna())
    assert table["ESR"].tolist() == (census_table["ESR"] == 1).tolist()
    assert kf.datasets.load_acs("income", "MA")["AGEP"].min() == 17
    with pytest.raises(kf.InputError, match="download=True"):
        kf.datasets.load_acs("employment", "CA")


def test_acs_reads_the_names_of_2019_and_carries_weights(census_table):
    Path("data/2019/1-Year").mkdir(parents=True)
    census_table.rename(columns={"RELP": "RELSHIPP"}).to_csv(
        "data/2019/1-Year/psam_p25.csv", index=False
    )
    table = kf.datasets.load_acs("employment", "MA", 2019, weights=True)
    pd.testing.assert_frame_equal(table[["RELP", "PWGTP"]], census_table[["RELP", "PWGTP"]])


def test_acs_selects_the_rows_of_folktables(census_table):
    features, target, _ = folktables.ACSIncome.df_to_numpy(census_table)
    assert 0 < len(target) < len(census_table)
    np.testing.assert_array_equal(kf.datasets.load_acs("income", "MA"), np.c_[features, target])


def test_celeba_makes_no_request_without_download_flag(tmp_path, monkeypatch):
    from tensorflow_datasets.core.utils import gcs_utils  # noqa: PLC0415  (slow to import)

    monkeypatch.setattr(gcs_utils, "exists", lambda _: pytest.fail("a request was attempted"))
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)
    with pytest.raises(kf.InputError, match="download=True"):
        kf.datasets.load_celeba(root=tmp_path)


@pytest.mark.parametrize("name", ["adult_keras", "pipeline"])
def test_adult_examples_reduce_the_gap(run_example, name):
    assert float(re.findall(r"gap (0\.\d+)", run_example(name, "400"))[-1]) < 0.15


def test_acs_employment_example_reports_a_smaller_gap(run_example):
    output = run_example("acs_employment", "100")
    assert "gap given the true label" in output
    before, after = map(float, re.findall(r"(\S+) ± \S+, between DIS=1 and DIS=2", output))
    assert before > 0.6  # DREM is a copy of DIS
    assert after < 0.75 * before


def test_acs_income_example_closes_gaps_and_holds_the_mean(run_example):
    lines = run_example("acs_income_adjusted").splitlines()
    header, *rows = (re.split(r" {2,}", line) for line in lines)
    results = pd.DataFrame(rows, columns=header).set_index("").astype(float)
    assert list(results.index) == ["original", "race", "sex", "women's mean held"]
    original, _, adjusted, held = (row for _, row in results.iterrows())
    assert original["gap by sex"] > 0.25
    assert adjusted[["gap by race", "gap by sex"]].max() < 0.1
    assert held["gap by sex"] == adjusted["gap by sex"]
    assert adjusted["mean, female"] > 1.1 * original["mean, female"]
    assert held["mean, female"] == pytest.approx(original["mean, female"], rel=0.01)
    for name in ("orders", "densities", "reductions"):
        assert np.ptp(Image.open(f"{name}.png")) > 0


def test_toy_regression_reduces_the_mean_difference(run_example, use_shallow_paper_networks):
    differences = [
        float(value)
        for value in re.findall(r"difference (\S+),", run_example("toy_regression", "60"))
    ]
    assert differences[-1] < differences[0]
    assert Path("toy_regression.png").is_file()
