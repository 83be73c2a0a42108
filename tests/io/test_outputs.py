"""Permissions, ownership and atomicity of outputs."""

import os
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_fairpre as kf
from keras_fairpre.auditing.report import Report
from keras_fairpre.cli import demo
from keras_fairpre.io.output import require_writable_path, stage_output
from keras_fairpre.io.writing import write_table
from keras_fairpre.tabular.saved_converter import SavedConverter

FIXTURES = Path(__file__).parents[1] / "fixtures/format_1"
CONVERT = ("convert", FIXTURES / "table_rules", FIXTURES / "rows.csv", "--out", "out.csv")
CONVERT_IMAGES = ("convert", FIXTURES / "image", "in.csv", "--labels", "keep", "--out", "out")
AUDIT = ("audit", FIXTURES / "table_rules", FIXTURES / "train.csv", FIXTURES / "rows.csv")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def image_table():
    groups = ["north", "south"] * 10
    names = [f"scans/{group}/person_{index}.png" for index, group in enumerate(groups)]
    for index, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8), 12 * index, "uint8")).save(name)
    table = pd.DataFrame({"file": names, "sensitive": groups, "label": np.arange(20) % 3 == 0})
    table.to_csv("in.csv", index=False)
    return table


@pytest.fixture
def stub_audit(monkeypatch):
    report = Report({"verdict": {"result": "met"}})
    monkeypatch.setattr("keras_fairpre.cli.auditing.audit", lambda *_, **__: report)
    monkeypatch.setattr(kf, "audit", lambda *_, **__: report)
    monkeypatch.setattr(Report, "to_html", lambda _: "<title>Fairness audit: income</title>")
    monkeypatch.setattr(Report, "__str__", lambda _: "report")


@pytest.fixture
def stub_demo(monkeypatch, stub_audit):
    model = kf.load(FIXTURES / "table_rules")
    model.save_folder = lambda path: shutil.copytree(model.path, path)
    monkeypatch.setattr(demo, "train_converter", lambda *_: (model, Path(".resume-model")))
    monkeypatch.setattr(SavedConverter, "convert", lambda _, rows: rows.drop(columns="sex"))


def read_tree():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def raise_interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize("log", ["log.csv", "log.csv.gz", "log.parquet", "log.xlsx"])
def test_only_the_owner_can_read_the_log(run_cli, log):
    assert run_cli(*CONVERT, "--log", log)[0] == 0
    assert (get_mode(log), get_mode("out.csv")) == (0o600, 0o644)
    os.chmod(log, 0o666)
    assert run_cli(*CONVERT, "--log", log, "--overwrite")[0] == 0
    assert get_mode(log) == 0o600


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_unfinished_rows_are_only_in_a_private_directory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def generate_chunks():
        yield pd.DataFrame({"a": ["raw"]})
        assert [(entry[:9], get_mode(entry)) for entry in os.listdir()] == [(".partial-", 0o700)]

    write_table(generate_chunks(), name)
    assert os.listdir() == [name]


@pytest.mark.parametrize("alias", ["a.html", "sub/../a.html", "link.html", "here/a.html"])
@pytest.mark.parametrize("command", [(*AUDIT, "--json"), (*CONVERT[:3], "--log")])
def test_two_outputs_cannot_be_one_file(run_cli, command, alias):
    os.mkdir("sub")
    os.symlink("a.html", "link.html")
    os.symlink(".", "here")
    status, _, error = run_cli(*command, alias, "--out", Path("a.html").absolute(), "--overwrite")
    assert (status, "same file" in error, error.count("\n")) == (2, True, 1)
    assert not Path("a.html").exists()


@pytest.mark.parametrize("failure", [signal.SIGINT, signal.SIGTERM, OSError])
@pytest.mark.parametrize(
    ("command", "names"),
    [
        ((*CONVERT, "--log", "log.csv"), ["out.csv", "log.csv"]),
        ((*AUDIT, "--out", "a.html", "--json", "a.json"), ["a.html", "a.json"]),
    ],
)
def test_commit_is_atomic_under_failure_at_any_rename(
    run_cli, monkeypatch, stub_audit, command, names, failure
):
    replace, countdown, outcomes = os.replace, 0, set()

    def replace_or_fail(source, target):
        nonlocal countdown
        countdown -= 1
        if countdown == 0:
            if failure is OSError:
                raise OSError("disk error")
            signal.raise_signal(failure)
        replace(source, target)

    run_cli(*command)
    expected_new = read_tree()
    monkeypatch.setattr(os, "replace", replace_or_fail)
    for rename_number in range(1, 20):
        for name, content in expected_new.items():
            Path(name).write_bytes(content + b"old")
        expected_old, countdown = read_tree(), rename_number
        status, _, error = run_cli(*command, "--overwrite")
        if status == 0:
            break
        is_committed = "Already written" in error
        outcomes.add(is_committed)
        assert status == (2 if failure is OSError else 130)
        assert read_tree() == (expected_new if is_committed else expected_old)
        assert not is_committed or all(name in error for name in names)
        assert not list(Path().glob(".partial-*"))
    assert outcomes == ({False} if failure is OSError else {False, True})


def test_an_interrupt_that_a_library_wraps_is_reported(run_cli, monkeypatch):
    def wrap_interrupt(*_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise RuntimeError("Query interrupted") from None

    monkeypatch.setattr(SavedConverter, "_write_log", wrap_interrupt)
    status, _, error = run_cli(*CONVERT, "--log", "log.csv")
    assert (status, "earlier outputs are unchanged" in error, os.listdir()) == (130, True, [])


def test_interrupted_sweep_lists_committed_outputs(run_cli, monkeypatch):
    monkeypatch.setattr("keras_fairpre.cli.auditing.import_tensorflow", raise_interrupt)
    flags = ["--target", "hired", "--sensitive", "sex", "--drop", "ref", "--out", "sweep"]
    status, _, error = run_cli("sweep", FIXTURES / "train.csv", *flags)
    assert (status, "Already written: 'sweep/sweep.json'" in error) == (130, True)


def test_demo_commits_atomically(run_cli, monkeypatch, stub_demo):
    assert run_cli("demo", "--out", "demo")[0] in (0, 3)
    assert run_cli("demo", "--out", "demo", "--overwrite")[0] in (0, 3)
    inodes = {path: path.stat().st_ino for path in Path().rglob("*")}
    monkeypatch.setattr(Report, "save", raise_interrupt)
    status, _, error = run_cli("demo", "--out", "demo", "--overwrite")
    assert (status, "earlier outputs are unchanged" in error) == (130, True)
    assert {path: path.stat().st_ino for path in Path().rglob("*")} == inodes


@pytest.mark.parametrize("name", ["train.csv", "test_converted.csv", "report.html"])
def test_the_demo_replaces_no_file_of_the_user(run_cli, stub_demo, name):
    Path(name).write_text("age,income\n40,>50K\n")
    status, _, error = run_cli("demo", "--out", ".", "--overwrite")
    assert (status, name in error, os.listdir()) == (2, True, [name])


@pytest.mark.parametrize(
    "name", ["model.json", "adjuster.json", "sweep.json", "release.txt", "1/saved_model.pb"]
)
@pytest.mark.parametrize("content", ['{"format_version": 1}', "[]", "mine"])
def test_file_name_does_not_prove_ownership(name, content):
    Path("out/1").mkdir(parents=True)
    Path("out", name).write_text(content)
    with pytest.raises(kf.InputError, match="other files"):
        require_writable_path("out", overwrite=True, is_directory=True)


@pytest.mark.parametrize("name", ["table_labels", "image", "adjuster", "sweep"])
def test_outputs_of_format_1_are_replaceable(name):
    shutil.copytree(FIXTURES / name, "out")
    entries = [path.name for path in Path("out").iterdir() if path.is_file()]
    require_writable_path("out", overwrite=True, is_directory=True, entries=entries)


@pytest.mark.parametrize("name", ["labels.onnx", "converter.onnx"])
def test_a_users_file_in_a_model_directory_is_not_replaced(name):
    shutil.copytree(FIXTURES / "table_rules", "out")
    Path("out", name).write_text("mine")
    expected = read_tree()
    with (
        pytest.raises(kf.InputError, match=name),
        stage_output("out", overwrite=True, obsolete=["labels.onnx"]) as staged_path,
    ):
        shutil.copytree(FIXTURES / "table_rules", staged_path)
    assert read_tree() == expected


@pytest.mark.parametrize(
    "name", ["images/mine.png", "images/deep/mine.png", "images/000001.png", "labels.csv"]
)
def test_overwrite_deletes_no_image_of_the_user(run_cli, image_table, name):
    assert run_cli(*CONVERT_IMAGES)[0] == 0
    Path("out", name).parent.mkdir(exist_ok=True)
    shutil.copy(image_table["file"][0], Path("out", name))
    expected = read_tree()
    status, _, error = run_cli(*CONVERT_IMAGES, "--overwrite")
    assert (status, "not written by keras_fairpre" in error) == (2, True)
    assert read_tree() == expected


def test_release_note_does_not_prove_ownership_of_images(run_cli, image_table):
    run_cli(*CONVERT_IMAGES)
    shutil.rmtree("out/images")
    shutil.copytree("scans", "out/images/scans")
    image_table[["file", "label"]].to_csv("out/labels.csv", index=False)
    expected = read_tree()
    assert run_cli(*CONVERT_IMAGES, "--overwrite")[0] == 2
    assert read_tree() == expected


def test_images_with_their_source_names_are_replaceable(run_cli, image_table):
    """Release 0.1.0 kept each source path."""
    run_cli(*CONVERT_IMAGES)
    for number, name in enumerate(image_table["file"], 1):
        os.renames(f"out/images/{number:06}.png", f"out/images/{name}")
    image_table[["file", "label"]].to_csv("out/labels.csv", index=False)
    Path("out/notes.txt").write_text("mine")
    assert run_cli(*CONVERT_IMAGES, "--overwrite")[0] == 0
    assert sorted(os.listdir("out/images")) == [f"{number:06}.png" for number in range(1, 21)]
    assert Path("out/notes.txt").read_text() == "mine"


def test_converted_images_show_no_source_path(run_cli, image_table):
    assert run_cli(*CONVERT_IMAGES, "--log", "out/log.csv")[0] == 2
    assert run_cli(*CONVERT_IMAGES, "--log", image_table["file"][3], "--overwrite")[0] == 2
    assert run_cli(*CONVERT_IMAGES, "--log", "log.csv")[0] == 0
    for name, content in read_tree().items():
        if name.startswith("out/"):
            assert not any(word in name.encode() + content for word in (b"north", b"person_"))
    names = [f"{number:06}.png" for number in range(1, 21)]
    pd.testing.assert_frame_equal(
        pd.read_csv("out/labels.csv"), image_table[["file", "label"]].assign(file=names)
    )
    expected_log = {"output": names, "source": list(image_table["file"])}
    assert (pd.read_csv("log.csv").to_dict("list"), get_mode("log.csv")) == (expected_log, 0o600)


def test_output_order_without_a_table_ignores_paths(run_cli, image_table, monkeypatch):
    # The stored model is not blind, so it can't convert a directory without a table.
    monkeypatch.setattr(
        kf.SavedImageConverter,
        "convert",
        lambda _, rows, labels: np.stack([Image.open(path) for path in rows["image"]])[..., None],
    )
    command = ("convert", FIXTURES / "image", "scans", "--out", "out", "--log", "log.csv")
    assert run_cli(*command)[0] == 0
    log = pd.read_csv("log.csv")
    for output, source in log.itertuples(index=False):
        np.testing.assert_array_equal(
            Image.open(f"out/images/{output}"), Image.open(f"scans/{source}")
        )
    assert log["source"].str.startswith("north").diff().sum() > 4
    os.rename("scans/north", "scans/west")
    assert run_cli(*command, "--overwrite")[0] == 0
    assert pd.read_csv("log.csv")["source"].equals(log["source"].str.replace("north", "west"))
