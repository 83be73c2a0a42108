import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import tensorflow as tf

import keras_fairpre as kf
from keras_fairpre.exporting.saved_model import run_saved_model, write_saved_model
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.schema.hashing import hash_ids
from keras_fairpre.tabular import export

EXPORT_DIRECTORY = Path(__file__).parents[2] / "export"


def to_raw_columns(table):
    """Columns as the signature describes them."""
    return {
        name: column.to_numpy()
        if column.dtype.kind in "if"
        else column.astype("str").fillna("").to_numpy(object)
        for name, column in table.drop(columns="hired").items()
    }


def assert_same_cells(outputs, converted):
    expected = {f"converted_{name}": values for name, values in to_raw_columns(converted).items()}
    assert set(outputs) == set(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(outputs[name], values)


@pytest.fixture(scope="module")
def saved_model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "served"
    model.export(path, format="tf_saved_model")
    return path


@pytest.fixture
def run_bare_python(tmp_path):
    """Runs a script where only ONNX Runtime and NumPy can be imported."""
    packages = tmp_path / "packages"
    packages.mkdir()
    for name in ("numpy", "onnxruntime"):
        package_directory = Path(find_spec(name).origin).parent
        for directory in package_directory.parent.glob(f"{name}*"):
            (packages / directory.name).symlink_to(directory)

    def run_script(*arguments):
        command = [sys.executable, "-S", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(packages), "no_proxy": "127.0.0.1"}
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False
        )

    assert all(
        run_script("-c", f"import {name}").returncode for name in ("tensorflow", "keras_fairpre")
    )
    return run_script


def test_all_three_runtimes_give_the_same_cells(
    model, model_directory, saved_model_path, make_people
):
    table = make_people(50_000, seed=1)
    table.loc[::50, "métier"] = "Astronaut"
    table.loc[::70, "savings"] = -1e9
    converted, exported = model.convert(table), (model_directory / "converter.onnx").read_bytes()
    assert_same_cells(run_onnx(exported, to_raw_columns(table)), converted)
    assert_same_cells(run_saved_model(saved_model_path, to_raw_columns(table)), converted)
    assert_same_cells(run_onnx(exported, to_raw_columns(table[3:4])), converted[3:4])
    assert_same_cells(run_onnx(exported, to_raw_columns(table[:0])), converted[:0])
    pd.testing.assert_frame_equal(kf.load(model_directory).convert(table), converted)


def test_an_export_describes_itself_and_holds_only_the_converter(
    model, model_directory, saved_model_path
):
    exported = onnx.load(model_directory / "converter.onnx")
    onnx.checker.check_model(exported, full_check=True)
    metadata = json.loads(exported.metadata_props[0].value)
    assert metadata == json.loads(
        (saved_model_path / "1/assets.extra/keras_fairpre.json").read_text()
    )
    assert (metadata["format_version"], metadata["check"]["verdict"]) == (2, "met")
    assert metadata["inputs"]["weekly hours"] == "int64"
    shapes = [
        shape
        for _, shape in tf.train.list_variables(str(saved_model_path / "1/variables/variables"))
        if shape
    ]
    weights = model.components.features.converter.network.weights * 2  # in both precisions
    assert sorted(shapes) == sorted(list(w.shape) for w in weights)
    (record,) = tf.data.TFRecordDataset(
        saved_model_path / "1/assets.extra/tf_serving_warmup_requests"
    )

    def get_fields(message, number):
        from google.protobuf import empty_pb2, unknown_fields  # noqa: PLC0415

        return [
            f.data
            for f in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
            if f.field_number == number
        ]

    entries = get_fields(get_fields(get_fields(record.numpy(), 6)[0], 1)[0], 2)
    assert {get_fields(entry, 1)[0].decode() for entry in entries} == set(metadata["inputs"])


@pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")
def test_awkward_names_dates_and_an_id(fit_converter, make_people, tmp_path, run_bare_python):
    names = {"weekly hours": "class", "savings": "_Age", "owner": "_age"}
    table = make_people(2000).rename(columns=names).assign(ref=lambda t: "r" + t.index.astype(str))
    table["since"] = (
        pd.Timestamp("2020-01-01") + pd.to_timedelta(table["class"] * 9, "D")
    ).dt.strftime("%Y-%m-%d")
    model = fit_converter(table, id="ref", steps=200)
    model.export(tmp_path / "served", "tf_saved_model")
    model.export(tmp_path / "c.onnx")

    def encode_dates(rows):
        days = (pd.to_datetime(rows["since"]) - pd.Timestamp(0)).dt.days
        return rows.assign(since=days).drop(columns="ref")

    converted = model.convert(table)
    assert (converted["since"] != table["since"]).any()
    feed = to_raw_columns(encode_dates(table)) | {"row_key": hash_ids(table["ref"])}
    assert_same_cells(run_saved_model(tmp_path / "served", feed), encode_dates(converted))
    table.to_csv(tmp_path / "in.csv", index=False)
    assert (
        run_bare_python(EXPORT_DIRECTORY / "convert_onnx.py", "c.onnx", "in.csv", "out.csv").stderr
        == ""
    )
    result = pd.read_csv(tmp_path / "out.csv", keep_default_na=False, na_values=[""])
    pd.testing.assert_frame_equal(result.astype(converted.dtypes.to_dict()), converted)


def test_a_wrong_export_replaces_nothing(model, tmp_path, monkeypatch):
    (tmp_path / "c.onnx").write_text("earlier")
    build_model = export.build_onnx_model
    monkeypatch.setattr(export, "build_onnx_model", lambda _, *others: build_model(None, *others))
    with pytest.raises(RuntimeError, match="differs"):
        model.export(tmp_path / "c.onnx", overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("output_count", [1, 5])
def test_the_serving_client_against_a_mock_server(
    model, saved_model_path, make_people, run_bare_python, tmp_path, output_count
):
    expected = model.convert(table := make_people(50, seed=2)).drop(columns="hired")
    names = [f"converted_{name}" for name in expected.columns[:output_count]]

    class Handler(BaseHTTPRequestHandler):
        """As TF Serving's json_tensor.cc, which names the outputs only if there are several."""

        def do_POST(self):
            inputs = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
            results = run_saved_model(saved_model_path, inputs)
            outputs = {name: results[name].tolist() for name in names}
            self.send_json({"outputs": outputs if len(names) > 1 else outputs[names[0]]})

        def do_GET(self):
            assert self.path == "/v1/models/converter/metadata"
            signatures = {"serving_default": {"outputs": {name: {} for name in names}}}
            self.send_json({"metadata": {"signature_def": {"signature_def": signatures}}})

        def send_json(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    (tmp_path / "r.json").write_text(
        json.dumps({"inputs": {k: v.tolist() for k, v in to_raw_columns(table).items()}})
    )
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/models/converter:predict"
        result = run_bare_python(EXPORT_DIRECTORY / "serving_client.py", url, "r.json")
        server.shutdown()
    assert_same_cells(json.loads(result.stdout), expected.iloc[:, :output_count].assign(hired=0))


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark_gives_the_local_result(model, model_directory, make_people, tmp_path):
    table = make_people(3000, seed=3).astype({"home.region": "str", "weekly hours": "Int32"})
    table.loc[5, "weekly hours"] = None
    table.to_parquet(tmp_path / "in.parquet")
    script = EXPORT_DIRECTORY.parent / "examples/spark_conversion.py"
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    subprocess.run(
        [sys.executable, script, model_directory, "in.parquet", "out"],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    expected = model.convert(table)
    result = pd.read_parquet(tmp_path / "out").astype(expected.dtypes.to_dict())
    pd.testing.assert_frame_equal(
        *(t.sort_values(list(t), ignore_index=True) for t in (result, expected))
    )


def test_a_loaded_signature_takes_and_gives_column_names(tmp_path):
    columns = {
        name: np.array([float(k)]) for k, name in enumerate(["AGEP", "a b", "2020", "x-y", "self"])
    }
    write_saved_model(lambda x: {f"new {k}": v + 1 for k, v in x.items()}, columns, "{}", tmp_path)
    loaded, expected = (
        tf.saved_model.load(str(tmp_path / "1")),
        {f"new {k}": v[0] + 1 for k, v in columns.items()},
    )
    keywords = {k.replace("self", "fairpre_input_4"): tf.constant(v) for k, v in columns.items()}
    for outputs in (loaded.serve(columns), loaded.signatures["serving_default"](**keywords)):
        assert {name: float(values[0]) for name, values in outputs.items()} == expected


def test_words_among_numbers_and_odd_names_convert_alike_in_the_script(
    make_people, make_random_converter, run_bare_python, run_cli, tmp_path
):
    table = make_people(1500).rename(columns={"owner": "self", "métier": "converted_row_key"})
    table["savings"] = table["savings"].map("{:.2f}".format).mask(table.index % 20 == 0, "Exempt")
    make_random_converter(table).save_folder(tmp_path / "model")
    table.to_csv(source := tmp_path / "in.csv", index=False)
    assert run_cli("convert", tmp_path / "model", source, "--out", tmp_path / "a.csv")[0] == 0
    script = EXPORT_DIRECTORY / "convert_onnx.py", "model/converter.onnx", source, "b.csv"
    assert run_bare_python(*script).stderr == ""
    command, exported = (pd.read_csv(tmp_path / name, dtype=str) for name in ("a.csv", "b.csv"))
    pd.testing.assert_frame_equal(command, exported)
    is_word = command["savings"] == "Exempt"
    assert is_word.any() and (table["savings"][is_word] == "Exempt").all()
    assert (command["savings"] != table["savings"]).mean() > 0.1


def test_a_name_that_an_export_needs_is_refused_before_training(make_people, run_cli, tmp_path):
    make_people(300).rename(columns={"owner": "converted_savings"}).to_csv(
        tmp_path / "in.csv", index=False
    )
    roles = "--target", "hired", "--sensitive", "sex"
    for command in ("fit", "sweep"):
        status, _, error = run_cli(command, tmp_path / "in.csv", *roles, "--out", tmp_path / "out")
        assert (status, error) == (
            2,
            "fairpre: An exported converter needs the name 'converted_savings'; rename that column.\n",
        )
