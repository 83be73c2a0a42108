"""The fit's check says what is true, and only about the weights that it checked."""

import shutil
import zipfile

import keras
import numpy as np
import pytest

import keras_fairpre as kf
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.evaluation.label_leaks import describe_label_leaks
from keras_fairpre.schema.preparation import prepare_table

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def make_evaluator(table):
    settings = kf.Settings.from_values(target="hired", sensitive="sex")
    return DownstreamEvaluator(prepare_table(table, settings), settings)


def test_reported_gap_is_the_largest_and_names_its_pair(make_people):
    table = make_people(10_000)
    table.loc[:199, "sex"] = "other"
    evaluator = make_evaluator(table)
    group = evaluator.held_out.groups
    scores = np.random.default_rng(0).normal(np.array([0.15, -0.4, 0])[group])
    metrics = evaluator.fairness.compute_metrics(scores[:, None])
    assert metrics.gap == pytest.approx(kf.metrics.gap(scores, sensitive_features=group))
    assert metrics.between == ["sex=man", "sex=other"]


@pytest.mark.parametrize(
    "labels", [("+1", "-1"), ("1.00", "0.00"), ("1e0", "2e0"), ("1.50", "2.5")]
)
def test_numeric_classes_are_matched_by_value(make_people, labels):
    table = make_people(600)
    table["hired"] = np.where(table["hired"] == "yes", *labels)
    evaluator = make_evaluator(table)
    target = evaluator.schema.target
    assert (evaluator.unused_row_count, evaluator.schema.class_count) == (0, 2)
    values = target.encode(table["hired"])
    np.testing.assert_array_equal(target.encode(table["hired"].astype(float)), values)
    assert target.decode(values, table["hired"], table.index).tolist() == table["hired"].tolist()


def test_column_that_gives_the_label_away_is_named(make_people):
    table = make_people(2000)
    evaluator = make_evaluator(
        table.assign(salary=table["weekly hours"].where(table["hired"] == "yes"))
    )
    (note,) = describe_label_leaks(evaluator, evaluator.original_scores)
    assert note.startswith("'salary' alone predicts 'hired' with AUC 1.000")


def test_checkpoint_converts_only_once_limited_and_checked(make_people, tmp_path):
    table, test = make_people(3000), make_people(20_000, 1)
    model = kf.TabularConverter(
        target="hired", sensitive="sex", max_feature_change=0.02, steps=1000
    )
    model.fit(
        table, callbacks=[keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")], verbose=0
    )
    checkpoint = kf.load(tmp_path / "1.keras")
    for call, argument in (
        (checkpoint.convert, test),
        (checkpoint.explain, test),
        (checkpoint.export, tmp_path / "converter.onnx"),
        (checkpoint.save_folder, tmp_path / "model"),
    ):
        with pytest.raises(kf.InputError, match="initial_epoch=1 .* epochs=1 "):
            call(argument)
    checkpoint.fit(table, initial_epoch=1, epochs=1, verbose=0)
    checkpoint.convert(test)
    assert 0.01 < max(checkpoint.counts.changed.values()) / len(test) < 0.025
    assert int(checkpoint.optimizer.iterations) == 500

    model.save_weights(tmp_path / "final.weights.h5")
    model.load_weights(tmp_path / "final.weights.h5")
    assert model.check is not None
    model.load_weights(tmp_path / "1.keras")
    assert model.check is None


def test_keras_file_that_fails_its_crc_is_refused(model, model_directory, make_people, tmp_path):
    path = shutil.copy(model_directory / "converter.keras", tmp_path / "damaged.keras")
    kernel = model.components.features.converter.network.get_weights()[0].tobytes()
    path.write_bytes(path.read_bytes().replace(kernel[:64], bytes(64)))
    assert zipfile.ZipFile(path).testzip() == "model.weights.h5"
    with pytest.raises(kf.InputError, match="fails its CRC"):
        kf.load(path)
    with pytest.raises(ValueError, match="damaged"):
        keras.saving.load_model(path)
