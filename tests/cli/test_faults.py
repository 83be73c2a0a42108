"""Interruptions, full disks, unsafe or truncated files, and high-cardinality columns."""

import json
import os
import pathlib
import resource
import shutil
import socket
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.evaluation.table_check import check_table_conversion
from keras_fairpre.io.output import stage_output
from keras_fairpre.runtime.conversion import Conversion
from keras_fairpre.schema.inference import infer_schema
from keras_fairpre.schema.preparation import prepare_table
from keras_fairpre.training import callbacks

COLUMN_FLAGS = ("--target", "hired", "--sensitive", "sex")


@pytest.fixture(autouse=True)
def prepare_offline_working_directory(tmp_path, monkeypatch, make_people):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the network was used"))
    make_people(1500, seed=1).to_csv("in.csv", index=False)


def read_tree(directory):
    return {
        file: file.read_bytes() for file in pathlib.Path(directory).rglob("*") if file.is_file()
    }


def test_an_interrupted_fit_resumes_to_the_same_converter(
    run_cli, fit_converter, monkeypatch, tmp_path
):
    monkeypatch.setattr(callbacks, "BACKUP_SECONDS", 0)
    command, epochs = ("fit", "in.csv", *COLUMN_FLAGS, "--steps", 1000, "--out", "m"), []

    def interrupt_second_epoch(self, epoch, logs=None):
        epochs.append(epoch)
        if epochs == [0, 1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(callbacks.ProgressBar, "on_epoch_begin", interrupt_second_epoch)
    assert run_cli(*command)[0] == 130
    assert not (tmp_path / "m").exists()
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob(".resume-*")] == [0o700]
    assert "Resuming" in run_cli(*command)[2]
    assert epochs == [0, 1, 1]
    assert sorted(os.listdir()) == ["in.csv", "m"]
    table = pd.read_csv("in.csv", keep_default_na=False, dtype=str)
    assert kf.load("m").fingerprint == fit_converter(table, max_feature_change=None).fingerprint


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.xlsx", "m"])
def test_a_full_disk_preserves_previous_outputs(run_cli, model, model_directory, name):
    shutil.copytree(model_directory, "m")
    if name != "m":
        assert run_cli("convert", "m", "in.csv", "--out", name)[0] == 0
    before, limits = read_tree("."), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        if name == "m":
            with pytest.raises(OSError, match="too large"):
                model.save_folder("m", overwrite=True)
        else:
            status, _, stderr = run_cli("convert", "m", "in.csv", "--out", name, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert name == "m" or (status, "too large" in stderr) == (2, True)
    assert read_tree(".") == before


def test_a_directory_is_replaced_atomically(model_directory, monkeypatch):
    shutil.copytree(model_directory, "m")
    pathlib.Path("m/mine.txt").write_text("mine")
    before, rename = read_tree("."), pathlib.Path.replace

    def replace_directory():
        with stage_output("m", overwrite=True, obsolete=["converter.onnx"]) as draft:
            draft.mkdir()
            (draft / "model.json").write_text("new")

    def interrupt_commit(source, target):
        if source.name == "m" and source.parent.name.startswith(".partial"):
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pathlib.Path, "replace", interrupt_commit)
        replace_directory()
    assert read_tree(".") == before
    replace_directory()
    assert sorted(os.listdir("m")) == ["converter.keras", "mine.txt", "model.json"]
    assert pathlib.Path("m/model.json").read_text() == "new"


def test_loading_runs_no_code_from_the_file(model_directory, tmp_path):
    import keras  # noqa: PLC0415

    unsafe_network = keras.Sequential(
        [keras.layers.Lambda(lambda x: open("ran", "w").close() or x)]
    )  # noqa: SIM115
    with (
        zipfile.ZipFile(model_directory / "converter.keras") as source,
        zipfile.ZipFile("bad.keras", "w") as archive,
    ):
        config = json.loads(source.read("config.json"))
        config["config"]["networks"] = {
            "converter": keras.saving.serialize_keras_object(unsafe_network)
        }
        for name in source.namelist():
            archive.writestr(
                name, json.dumps(config) if name == "config.json" else source.read(name)
            )
    with pytest.raises(kf.InputError, match="Lambda"):
        kf.load("bad.keras")
    assert not (tmp_path / "ran").exists()


def test_a_truncated_keras_file_raises_input_error(model_directory):
    with (
        zipfile.ZipFile(model_directory / "converter.keras") as source,
        zipfile.ZipFile("cut.keras", "w") as archive,
    ):
        archive.writestr("config.json", source.read("config.json")[:99])
    with pytest.raises(kf.InputError, match="Can't open"):
        kf.load("cut.keras")


def test_high_cardinality_columns_and_groups_take_bounded_memory(
    make_random_converter, make_people
):
    rng = np.random.default_rng(0)
    table = make_people(10_000).assign(
        age=rng.integers(17, 91, 10_000),
        **{f"code {n}": rng.integers(0, 900, 10_000).astype(str) for n in range(5)},
    )
    tracemalloc.start()
    model = make_random_converter(
        table, sensitive=["age", "sex"], categorical=[f"code {n}" for n in range(5)]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.schema.groups.names) == 10
    assert peak < 400e6


def test_the_check_detects_a_converter_that_increases_the_gap(make_people):
    table, settings = (
        make_people(bias=0.4),
        kf.Settings.from_values(target="hired", sensitive="sex"),
    )
    table.loc[(table["sex"] == "woman") & (table.index % 3 == 0), "hired"] = "no"
    schema = infer_schema(table, settings)
    evaluator = DownstreamEvaluator(prepare_table(table, settings, schema), settings)

    def increase_gap(matrix):
        moves = np.full((len(matrix), 2 * len(schema.mutable_names)), np.nan)
        moves[:, schema.mutable_names.index("weekly hours")] = (
            80 - 30 * matrix[:, schema.get_column_index("sex")]
        )
        return moves

    check = check_table_conversion(
        evaluator, Conversion(settings, schema, increase_gap), evaluator.original_scores, False
    )[0]
    assert check.verdict == "missed"
    assert check.after.gap > check.before.gap + 0.1
