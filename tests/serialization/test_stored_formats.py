"""Artefacts that a release stored open in this one, and give the outputs that they gave then."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.schema import encode_table
from keras_fairpre.tabular.signature import ExportSignature

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"
FINGERPRINTS = json.loads((FORMAT_1 / "fingerprints.json").read_text())
TABLE_MODELS = [name for name in FINGERPRINTS if name != "image"]
pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def read_csv(name, **options):
    return pd.read_csv(FORMAT_1 / name, **options)


def load_with_keras(path):
    kf.register_models()
    return keras.saving.load_model(path)


def assert_stored_table_outputs(model, name):
    expected = read_csv(f"{name.replace('/', '.')}.expected.csv")
    converted = model.convert(read_csv("rows.csv"), labels="convert")
    assert not expected.equals(read_csv("rows.csv")[expected.columns])
    pd.testing.assert_frame_equal(converted, expected, check_exact=True)
    assert model.fingerprint == FINGERPRINTS[name]


@pytest.mark.parametrize("name", TABLE_MODELS)
def test_table_model_directory_gives_stored_outputs(name):
    assert_stored_table_outputs(kf.load(FORMAT_1 / name), name)


@pytest.mark.parametrize("load", [kf.load, load_with_keras])
@pytest.mark.parametrize("name", TABLE_MODELS[:-1])
def test_table_keras_file_gives_stored_outputs(name, load):
    model = load(FORMAT_1 / name / "converter.keras")
    assert_stored_table_outputs(model, name)
    assert model.check == kf.load(FORMAT_1 / name).check


def test_table_model_saved_again_gives_stored_outputs(tmp_path):
    kf.load(FORMAT_1 / "table_rules/converter.keras").save_folder(tmp_path / "model")
    for path in ("model", "model/converter.keras"):
        assert_stored_table_outputs(kf.load(tmp_path / path), "table_rules")


@pytest.mark.parametrize(
    ("load", "path"),
    [
        (kf.load, "image"),
        (kf.load, "image/converter.keras"),
        (load_with_keras, "image/converter.keras"),
    ],
)
def test_image_model_gives_stored_outputs(load, path):
    model, stored = load(FORMAT_1 / path), np.load(FORMAT_1 / "image.expected.npz")
    inputs, expected = (
        {key: stored[key] for key in ("image", "sensitive")},
        stored["converted_image"],
    )
    assert np.abs(expected.astype(int) - stored["image"]).max() > 3
    assert np.abs(model.convert(inputs).astype(int) - expected).max() <= 1
    assert model.fingerprint == FINGERPRINTS["image"]
    if path != "image":
        assert (stored["converted_labels"] != stored["labels"]).any()
        converted_labels = model.convert_labels(inputs, stored["labels"])
        np.testing.assert_array_equal(converted_labels, stored["converted_labels"])


def test_checkpoint_resumes_with_its_optimizer_state():
    model = kf.load(FORMAT_1 / "checkpoint.keras")
    assert int(model.optimizer.iterations) == 500
    assert all(np.any(variable) for variable in model.optimizer.variables[-2:])
    model.uses_cross_fitting = False
    history = model.fit(read_csv("train.csv"), initial_epoch=1, verbose=0)
    assert (history.epoch, int(model.optimizer.iterations)) == ([1], 1000)
    assert model.check.after.gap < model.check.before.gap / 2


def test_adjuster_gives_stored_outputs():
    rows = read_csv("adjuster.expected.csv")
    adjusted = kf.load(FORMAT_1 / "adjuster").transform(
        rows["risk"], sensitive_features=rows, ids=rows["id"]
    )
    # Version 1 ordered tied quantiles by an unstable sort, so its outputs vary by processor.
    np.testing.assert_allclose(adjusted, rows["adjusted_risk"], rtol=0, atol=1e-3)


def test_sweep_resumes_without_fitting(tmp_path):
    result = kf.sweep(
        read_csv("train.csv"),
        shutil.copytree(FORMAT_1 / "sweep", tmp_path / "sweep"),
        target="hired",
        sensitive=["sex"],
        drop=["ref"],
        values=[0.1, 0.2],
        max_gap=0.1,
        steps=500,
        progress=lambda name: pytest.fail(f"{name} was fitted again"),
    )
    pd.testing.assert_frame_equal(result.to_frame(), read_csv("sweep.expected.csv", index_col=0))


def test_export_of_stored_directory_fails_on_unknown_group(run_cli, tmp_path):
    path = tmp_path / "converter.onnx"
    assert run_cli("export", FORMAT_1 / "table_labels", "--format", "onnx", "--out", path)[0] == 0
    model = kf.load(FORMAT_1 / "table_labels")
    signature = ExportSignature(model.schema)
    feed = signature.build_feed(
        encode_table(
            model.schema, read_csv("rows.csv"), signature.input_columns
        ).to_converter_input()
    )
    outputs = run_onnx(path.read_bytes(), feed)
    np.testing.assert_array_equal(
        outputs["converted_pay"], read_csv("table_labels.expected.csv")["pay"]
    )
    feed["sex"][0] = "M"
    with pytest.raises(Exception, match="'sex' holds an unknown group"):
        run_onnx(path.read_bytes(), feed)
