import gzip
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import openpyxl
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.exporting.saved_model import run_saved_model
from keras_fairpre.io import reading
from keras_fairpre.io.reading import read_table
from keras_fairpre.io.writing import write_table
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.schema import encode_table

FAIRPRE = (sys.executable, "-m", "keras_fairpre")
COLUMN_FLAGS = ("--target", "hired", "--sensitive", "sex")


@pytest.fixture(autouse=True)
def prepare_working_directory(tmp_path, monkeypatch, make_people):
    monkeypatch.chdir(tmp_path)
    make_people(1500, seed=1).to_csv("in.csv", index=False)


def read_csv(path, **options):
    return pd.read_csv(path, keep_default_na=False, na_values=[""], **options)


def to_tensors(table):
    """Return the columns as an export takes them: numbers, or strings with "" for missing."""
    return {
        name: column.to_numpy()
        if column.dtype.kind in "if"
        else column.astype("str").fillna("").to_numpy(object)
        for name, column in table.items()
    }


def to_xlsx_bytes(table):
    table.to_excel(file := io.BytesIO(), index=False, startrow=2)
    return file.getvalue()


def insert_line(path, index, line):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:index], line, *lines[index:]]))


def test_fit_that_misses_the_goal_saves_and_exits_3_without_library_logs(tmp_path):
    command = [*FAIRPRE, "fit", "in.csv", *COLUMN_FLAGS, "--out", "m", "--steps", "100"]
    result = subprocess.run(
        [*command, "--max-feature-change", "0.01"],
        capture_output=True,
        text=True,
        env={"PYTHONPATH": os.environ.get("PYTHONPATH", "")},
        check=False,
    )
    assert result.returncode == 3
    assert all(
        text in result.stdout for text in ("before", "after", "sex=woman", "Verdict: missed")
    )
    assert "100/100" in result.stderr
    assert not any(
        word in result.stderr.lower() for word in ("tensorflow", "cuda", "warning", "xla")
    )
    assert kf.load("m").check.verdict == "missed"


def test_convert_streams_and_preserves_cell_formatting(
    run_cli, model_directory, model, monkeypatch
):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 1)
    text_table = read_csv("in.csv", dtype=str)
    text_table["weekly hours"] = "+" + text_table["weekly hours"]
    text_table.to_csv("typed.csv", index=False)
    status, _, stderr = run_cli("convert", model_directory, "typed.csv", "--out", "out.csv")
    assert (status, "Converted 1,500 rows" in stderr) == (0, True)
    pd.testing.assert_frame_equal(read_csv("out.csv"), model.convert(read_csv("in.csv")))
    assert read_csv("out.csv", dtype=str)["weekly hours"].str.startswith("+").all()


@pytest.mark.parametrize(
    ("name", "serialize", "options"),
    [
        ("a.csv", lambda t: t.to_csv(index=False, sep=";", decimal=",").encode(), []),
        ("a.csv", lambda t: t.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"), []),
        (
            "a.csv",
            lambda t: t.to_csv(index=False, quoting=1).encode("cp1252"),
            ["--encoding", "cp1252"],
        ),
        (
            "a.txt",
            lambda t: t.to_csv(index=False, sep="\t").encode("utf-16"),
            [],
        ),
        (
            "a.csv",
            lambda t: b"Applicants\n\n" + t.to_csv(index=False).encode() + b",,,,,,\n  \n\n",
            [],
        ),
        ("a.csv", lambda t: b"Applicants,,,,,,\n" + t.to_csv(index=False).encode(), []),
        (
            "a[1].csv",
            lambda t: t.iloc[:, ::-1].to_csv(index=False).replace(",", " , ").encode(),
            [],
        ),
        (
            "a.csv.gz",
            lambda t: gzip.compress(
                t.assign(sex=t["sex"].str.upper().str.replace("M", "Ｍ") + ".")
                .to_csv(index=False)
                .encode()
            ),
            [],
        ),
        ("a.csv", lambda t: t.to_csv(index=False).encode("mac_roman"), ["--encoding", "mac_roman"]),
        ("a.csv", lambda t: t.to_csv(index=False).replace("\n", "\r\n", 99).encode(), []),
        ("a.csv", lambda t: t.rename(columns=str.upper).to_csv(index=False).encode(), []),
        ("a.parquet", lambda t: t.to_parquet(), []),
        ("a.xlsx", to_xlsx_bytes, []),
    ],
)
def test_file_dialects_give_the_same_cells(
    run_cli, model_directory, model, make_people, tmp_path, name, serialize, options
):
    table = make_people(300, seed=2)
    (tmp_path / name).write_bytes(serialize(table))
    assert run_cli("convert", model_directory, name, "--out", "out.csv", *options)[0] == 0
    columns = model.schema.features
    actual, expected = (
        encode_table(model.schema, model.schema.align_column_names(t), columns).features
        for t in (read_table("out.csv"), model.convert(table))
    )
    pd.testing.assert_frame_equal(pd.DataFrame(actual), pd.DataFrame(expected))


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz", "a.tsv", "a.xlsx"])
def test_text_stays_text_in_every_format(name):
    table = pd.DataFrame(
        {
            "code": ["01234", "=1+1", "NA", 'é,"\n'],
            "Code": ["1234567890123456789", "#x", "'a'", None],
        }
    )
    write_table([table[:2], table[2:]], name)
    pd.testing.assert_frame_equal(read_table(name).astype("str"), table)
    if name == "a.xlsx":
        assert openpyxl.load_workbook(name).active["A3"].data_type == "s"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"sex,hired,x\n", "is empty"),
        ("sex,hired,職業\nman,yes,事務、営業\n".encode("shift_jis"), "--encoding"),
        (b"sex,hired,x,x\nman,yes,1,2\n", "Two columns are named 'x'"),
        (b'sex,hired,x\nman,yes,"1,234"\n', "thousands"),
        (b"sex;hired;x\nman;yes;1.234\nman;no;7\n", "thousands"),
        (b"Sexe,hired,x\n" + b"man,yes,1\n" * 40, "(named in --sensitive); did you mean 'Sexe'"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run_cli, tmp_path, content, message):
    (tmp_path / "bad.csv").write_bytes(content)
    status, _, stderr = run_cli("fit", "bad.csv", *COLUMN_FLAGS, "--out", "m")
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("line", [1, 2, 700, 1500])
@pytest.mark.parametrize("row", ["40,Clerk,man\n", "40,Clerk,man,1,True,north,no,surplus\n"])
def test_a_ragged_row_is_never_skipped(run_cli, model_directory, tmp_path, line, row):
    insert_line(tmp_path / "in.csv", line, row)
    status, _, stderr = run_cli("convert", model_directory, "in.csv", "--out", "out.csv")
    assert (status, f"Row {line} below" in stderr) == (2, True), stderr
    assert not (tmp_path / "out.csv").exists()


def test_replacing_an_output_requires_overwrite(run_cli, model_directory, tmp_path):
    original = (tmp_path / "in.csv").read_bytes()
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/mine.txt").write_text("mine")
    assert "exists" in run_cli("fit", "in.csv", *COLUMN_FLAGS, "--out", model_directory)[2]
    assert (
        "other files" in run_cli("fit", "in.csv", *COLUMN_FLAGS, "--out", "notes", "--overwrite")[2]
    )
    assert "exists" in run_cli("convert", model_directory, "in.csv", "--out", "notes/mine.txt")[2]
    for out in ("in.csv", model_directory / "converter.onnx"):
        assert (
            "destroy the input"
            in run_cli("convert", model_directory, "in.csv", "--out", out, "--overwrite")[2]
        )
    assert (tmp_path / "in.csv").read_bytes() == original
    assert (
        run_cli("convert", model_directory, "in.csv", "--out", "notes/mine.txt", "--overwrite")[0]
        == 0
    )
    assert len(read_csv("notes/mine.txt")) == 1500


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("converter.onnx", lambda content: content[:-9], "damaged"),
        ("model.json", lambda content: content[:-9], "damaged"),
        ("model.json", lambda content: content.replace(b"Clerk", b"Cleric"), "damaged"),
        (
            "model.json",
            lambda content: json.dumps(json.loads(content) | {"format_version": 99}).encode(),
            "upgrade",
        ),
    ],
)
def test_a_damaged_or_newer_model_directory_is_rejected(
    run_cli, model_directory, tmp_path, name, edit, message
):
    file = shutil.copytree(model_directory, tmp_path / "m") / name
    file.write_bytes(edit(file.read_bytes()))
    status, _, stderr = run_cli("convert", "m", "in.csv", "--out", "out.csv")
    assert (status, message in stderr) == (2, True)


def test_convert_and_help_never_import_tensorflow(model_directory):
    script = (
        "import contextlib, sys; from keras_fairpre.cli import main\n"
        "with contextlib.suppress(SystemExit): main(['--help'])\n"
        "assert not {'numpy', 'pydantic', 'pydantic_core', 'wrapt'} & set(sys.modules)\n"
        "assert main(sys.argv[1:]) == 0 and not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, "convert", model_directory, "in.csv", "--out", "out.csv"],
        check=True,
    )


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_process_preserves_the_previous_output(
    model_directory, make_people, tmp_path, signal_number
):
    pd.concat([make_people(1500)] * 400, ignore_index=True).to_parquet("big.parquet")
    (tmp_path / "out.csv").write_text("earlier")
    command = [
        *FAIRPRE,
        "convert",
        model_directory,
        "big.parquet",
        "--out",
        "out.csv",
        "--overwrite",
    ]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(
            f.stat().st_size for f in tmp_path.glob(".partial-*/**/out.csv")
        ):
            time.sleep(0.005)
        process.send_signal(signal_number)
    assert process.returncode == (-signal.SIGKILL if signal_number == signal.SIGKILL else 130)
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert signal_number == signal.SIGKILL or not list(tmp_path.glob(".partial-*"))


def test_exported_files_give_the_converters_cells(run_cli, model, model_directory, tmp_path):
    saved_model_command = ("export", model_directory, "--format", "tf_saved_model", "--out", "tf")
    assert run_cli(*saved_model_command)[0] == 0
    assert run_cli(*saved_model_command, "--overwrite")[0] == 0
    assert run_cli("export", model_directory, "--format", "onnx", "--out", "c.onnx")[0] == 0
    table = read_csv("in.csv").drop(columns="hired")
    inputs, expected = to_tensors(table), to_tensors(model.convert(table))
    assert any((expected[name] != inputs[name]).any() for name in ("weekly hours", "métier"))
    for outputs in (
        run_onnx((tmp_path / "c.onnx").read_bytes(), inputs),
        run_saved_model(tmp_path / "tf", inputs),
    ):
        assert set(outputs) == {f"converted_{name}" for name in expected}
        for name, values in expected.items():
            np.testing.assert_array_equal(outputs[f"converted_{name}"], values)

    (tmp_path / "tf/1/mine.txt").write_text("mine")
    status, _, stderr = run_cli(*saved_model_command, "--overwrite")
    assert (status, "mine.txt" in stderr) == (2, True)
    assert (tmp_path / "tf/1/mine.txt").read_text() == "mine"


def test_parquet_loses_no_index_and_no_empty_row():
    pd.DataFrame({"a": [1.0, None]}, pd.Index(["x", None], name="ref")).to_parquet("a.parquet")
    assert read_table("a.parquet").notna().to_dict("list") == {
        "a": [True, False],
        "ref": [True, False],
    }


@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx"])
def test_numbers_from_text_become_numbers_where_the_format_has_them(
    run_cli, model_directory, model, make_people, name
):
    table = make_people(200, seed=2)
    table.to_csv("a.csv", index=False, sep=";", decimal=",")
    assert run_cli("convert", model_directory, "a.csv", "--out", name)[0] == 0
    actual = pd.read_parquet(name) if name == "out.parquet" else pd.read_excel(name, dtype=object)
    assert not any(isinstance(cell, str) for cell in actual["savings"])
    pd.testing.assert_series_equal(actual["savings"].astype(float), model.convert(table)["savings"])


@pytest.mark.parametrize(
    ("line", "row", "message"),
    [
        (1, "-,-,-,-,-,-,-\n", "gives units"),
        (700, '40,"Clerk,man,1,True,north,no\n', "quot"),
        (700, '40,Clerk,man,1,True,north,"no\n', "quot"),
        (1500, "40,Clerk,man,1,True,north,no,,surplus\n", "Row 1500 below"),
    ],
)
def test_a_malformed_line_is_reported(run_cli, model_directory, tmp_path, line, row, message):
    insert_line(tmp_path / "in.csv", line, row)
    status, _, stderr = run_cli("convert", model_directory, "in.csv", "--out", "out.csv")
    assert (status, message in stderr) == (2, True), stderr
