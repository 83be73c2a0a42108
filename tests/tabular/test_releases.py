import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.evaluation.reference_distribution import ReferenceDistribution
from keras_fairpre.runtime.raw_columns import METADATA_KEY
from keras_fairpre.schema import encode_table, prepare_table


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_one_fingerprint_follows_a_converter_everywhere(
    run_cli, model, model_directory, make_people, make_random_converter, tmp_path
):
    make_people(300).to_csv("in.csv", index=False)
    run_cli("convert", model_directory, "in.csv", "--out", "out.csv")
    exported = {
        p.key: p.value for p in onnx.load(model_directory / "converter.onnx").metadata_props
    }
    assert json.loads(exported[METADATA_KEY])["fingerprint"] == model.fingerprint
    assert (
        kf.load(model_directory / "converter.keras").fingerprint
        == kf.load(model_directory).fingerprint
        == model.fingerprint
    )
    note = (tmp_path / "out.csv.release.txt").read_text()
    assert model.fingerprint in note
    assert "predict hired" in note
    assert (
        make_random_converter(make_people(300)).fingerprint
        != make_random_converter(make_people(300), seed=1).fingerprint
    )


def test_a_note_never_replaces_a_users_file(run_cli, model_directory, make_people, tmp_path):
    make_people(300).to_csv("in.csv", index=False)
    (tmp_path / "out.csv.release.txt").write_text("mine")
    assert run_cli("convert", model_directory, "in.csv", "--out", "out.csv", "--overwrite")[0] == 2
    assert (tmp_path / "out.csv.release.txt").read_text() == "mine"
    assert not (tmp_path / "out.csv").exists()


def test_the_log_matches_the_converted_file(run_cli, model_directory, make_people, monkeypatch):
    monkeypatch.setattr("keras_fairpre.io.reading.CHUNK_CELLS", 1)
    make_people(2500).to_csv("in.csv", index=False)
    assert (
        run_cli("convert", model_directory, "in.csv", "--out", "out.csv", "--log", "out.csv")[0]
        == 2
    )
    assert (
        run_cli("convert", model_directory, "in.csv", "--out", "out.csv", "--log", "log.csv")[0]
        == 0
    )
    old, new, log = (
        pd.read_csv(f"{n}.csv", dtype=str, keep_default_na=False) for n in ("in", "out", "log")
    )
    for row, column, before, after, _ in log.itertuples(index=False):
        assert old.loc[int(row) - 1, column] == before
        old.loc[int(row) - 1, column] = after
    pd.testing.assert_frame_equal(old[new.columns], new)


def test_batches_are_told_apart(model, make_people):
    def count_results(change):
        batches = (
            change(make_people(2000, seed)).drop(columns=["hired", "sex"], errors="ignore")
            for seed in range(1, 21)
        )
        return pd.Series([model.check_batch(batch).result for batch in batches]).value_counts()

    assert count_results(model.convert)["converted"] >= 19
    assert count_results(lambda raw: raw)["raw"] >= 19
    richer = count_results(lambda raw: model.convert(raw.assign(savings=raw["savings"] * 2)))
    assert richer["drifted or another converter"] == 20
    assert model.check_batch(model.convert(make_people(100_000, 30))).result == "converted"


def test_check_on_the_command_line(run_cli, model_directory, make_people, tmp_path):
    make_people(2000, 1).to_csv("raw.csv", index=False)
    run_cli("convert", model_directory, "raw.csv", "--out", "converted.csv")
    assert run_cli("check", model_directory, "converted.csv")[0] == 0
    status, out, _ = run_cli("check", model_directory, "raw.csv")
    assert (status, "look raw" in out) == (3, True)
    make_people(40, 1).to_csv("few.csv", index=False)
    status, _, err = run_cli("check", model_directory, "few.csv")
    assert (status, "too few to tell" in err) == (2, True)
    note = tmp_path / "converted.csv.release.txt"
    note.write_text(note.read_text().replace("Fingerprint: ", "Fingerprint: 0"))
    status, out, _ = run_cli("check", model_directory, "converted.csv")
    assert (status, "another converter" in out) == (3, True)


def test_a_refit_keeps_the_earlier_recipient_working(run_cli, model, model_directory, make_people):
    shutil.copytree(model_directory, "m")
    make_people(30_000, seed=7).to_csv("new.csv", index=False)
    assert (
        "keep --criterion"
        in run_cli(
            "fit", "new.csv", "--start-from", "m", "--out", "x", "--criterion", "separation"
        )[2]
    )
    status, out, _ = run_cli("fit", "new.csv", "--start-from", "m", "--out", "m", "--overwrite")
    refit = kf.load("m")
    assert (status, "trained on the earlier converter's rows" in out) == (0, True)
    assert refit.fingerprint != model.fingerprint
    assert refit.check.earlier_after.accuracy > refit.check.earlier_before.accuracy - 0.01
    assert refit.check.earlier_after.gap < 0.1


def test_a_small_tables_own_rows_have_not_drifted(make_people):
    rng = np.random.default_rng(0)
    table = make_people(700).assign(**{f"noise_{i}": rng.normal(size=700) for i in range(4)})
    schema = prepare_table(
        table, kf.Settings.from_values(target="hired", sensitive="sex")
    ).rows.schema
    converted = table.assign(
        **{name: table[name] + rng.normal(0, 0.3, 700) for name in table if "noise" in name}
    )
    encoded = (encode_table(schema, rows) for rows in (table, converted))
    reference = ReferenceDistribution.fit(schema, *encoded, np.arange(700))
    assert reference.check(schema, converted).result == "too few rows"
    assert (
        replace(reference, fitted_means=None).check(schema, converted).result.startswith("drifted")
    )
