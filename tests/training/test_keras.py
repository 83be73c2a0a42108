import os
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse

import keras_fairpre as kf
from keras_fairpre.io import sampling
from keras_fairpre.tabular.inputs import load_table

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")
FIT_ARGUMENTS = {"steps_per_epoch": 50, "verbose": 0}


def create_model(**settings):
    return kf.TabularConverter(**{"target": "hired", "sensitive": "sex", "steps": 200} | settings)


def assert_same_weights(first, second):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(a, b)


class InterruptTraining(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise KeyboardInterrupt


def test_a_run_resumed_in_a_new_process_equals_an_uninterrupted_one(make_people, tmp_path):
    """The paper preset has the most state. The next test resumes the default one."""
    table = make_people(2000)
    table.to_pickle(tmp_path / "table.pickle")
    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)]
    networks = dict.fromkeys(("converter", "upstream", "critic"), keras.Sequential(layers))
    uninterrupted = create_model(preset="paper", networks=networks, max_feature_change=1)
    uninterrupted.fit(
        table,
        callbacks=[keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")],
        **FIT_ARGUMENTS,
    )
    script = (
        "import keras, keras_fairpre, pandas; model = keras.saving.load_model('2.keras');"
        "model.fit(pandas.read_pickle('table.pickle'), initial_epoch=2, steps_per_epoch=50, verbose=0);"
        "model.save('resumed.keras')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    resumed = keras.saving.load_model(tmp_path / "resumed.keras")
    assert_same_weights(resumed, uninterrupted)
    assert resumed.check.upstream == uninterrupted.check.upstream
    pd.testing.assert_frame_equal(resumed.convert(table), uninterrupted.convert(table))


def test_backup_and_restore_and_fitting_twice(make_people, tmp_path):
    def create_backup():
        return keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))

    table = make_people(2000)
    model = create_model()
    with pytest.raises(KeyboardInterrupt):
        model.fit(table, callbacks=[create_backup(), InterruptTraining()], **FIT_ARGUMENTS)
    restored = create_model()
    assert restored.fit(table, callbacks=[create_backup()], **FIT_ARGUMENTS).epoch == [2, 3]
    compiled = model.train_function
    model.fit(table, **FIT_ARGUMENTS)
    assert model.train_function is compiled
    assert_same_weights(model, restored)
    history = model.fit(
        table.drop(columns="owner"), validation_split=0.25, epochs=1, **FIT_ARGUMENTS
    )
    assert (model.check.training_rows, len(history.history["val_gap"])) == (1200, 1)
    assert "owner" not in model.check.changed_by_column
    assert len(model.weights) == len(restored.weights)


def test_own_optimizers_callbacks_and_validation(make_people, tmp_path):
    model, held_out = create_model(max_feature_change=1), make_people(500, 1)
    model.compile(
        optimizer=keras.optimizers.RMSprop(2e-3), upstream_optimizer="sgd", jit_compile=False
    )
    callbacks = [
        keras.callbacks.EarlyStopping(
            "val_loss", min_delta=10, patience=1, restore_best_weights=True
        ),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.TensorBoard(tmp_path / "board"),
    ]
    table = make_people(2000)
    history = model.fit(
        table.drop(columns="hired"),
        table["hired"],
        validation_data=held_out,
        callbacks=callbacks,
        **FIT_ARGUMENTS,
    )
    assert history.epoch == [0, 1]
    assert int(model.components.step) == 50
    assert "stopped early" in model.check.reason
    log = pd.read_csv(tmp_path / "log.csv")
    assert {"loss", "gap", "feature_change", "val_gap", "val_task_loss"} <= set(log)
    assert list((tmp_path / "board").rglob("events*"))
    results = model.evaluate(held_out, return_dict=True, verbose=0)
    assert results["gap"] == pytest.approx(log["val_gap"][0])
    assert model.evaluate(held_out, verbose=0) == [results[name] for name in model.metrics_names]
    pd.testing.assert_frame_equal(model.predict(held_out), model.convert(held_out))
    model.save(tmp_path / "model.keras")
    assert isinstance(kf.load(tmp_path / "model.keras").optimizer, keras.optimizers.RMSprop)


def test_arrays_and_datasets_give_the_same_converter(make_people):
    table = make_people(1500)
    x = np.c_[table["weekly hours"], table["savings"], table["sex"] == "man"]
    y = (table["hired"] == "yes").to_numpy() + 1
    first, second = create_model(sensitive=2), create_model(sensitive=2)
    first.fit(x, y, epochs=0, verbose=0)
    second.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(64), epochs=0, verbose=0)
    assert (first.fingerprint, first.check) == (second.fingerprint, second.check)
    assert first.convert(x).shape == (1500, 2)


def test_a_long_stream_is_sampled_evenly_whatever_its_batches(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_CELLS", 2000)
    columns = {"n": np.arange(200_000), "name": np.tile(["é", "b"], 100_000)}
    table, rows = load_table(tf.data.Dataset.from_tensor_slices(columns).batch(777), None, "y", 0)
    assert (len(table), rows) == (1000, 200_000)
    assert abs(table["n"].mean() - 100_000) < 6000
    pd.testing.assert_frame_equal(table, load_table(pd.DataFrame(columns), None, "y", 0)[0])


def test_a_diverged_fit_leaves_no_converter(make_people):
    model = create_model()
    model.compile(upstream_optimizer=keras.optimizers.SGD(1e12))
    with pytest.raises(kf.FitError, match="diverged"):
        model.fit(make_people(1000), **FIT_ARGUMENTS)
    with pytest.raises(kf.InputError, match="not fitted"):
        model.convert(make_people(5))


def test_what_would_be_ignored_or_misaligned_is_refused(make_people):
    table = make_people(200)
    with pytest.raises(kf.InputError, match="class_weight"):
        create_model().fit(table, class_weight={"yes": 2})
    with pytest.raises(kf.InputError, match="indexes"):
        create_model().fit(
            table.drop(columns="hired"), table["hired"].sample(frac=1, random_state=0)
        )
    with pytest.raises(kf.InputError, match="is infinite"):
        create_model().fit(tf.data.Dataset.from_tensors({"a": [1]}).repeat())


def test_the_config_round_trips():
    model = create_model(max_feature_change={"a": 0.1}, freeze=["b"], seed=np.int64(3))
    assert kf.TabularConverter.from_config(model.get_config()).get_config() == model.get_config()


def test_conventions_of_keras_hold_under_a_mixed_policy(make_people, tmp_path, capsys):
    def build_network(width):
        inputs = keras.Input((width,))
        return keras.Model(inputs, keras.layers.Dense(8, "relu")(inputs))

    table, plateau = make_people(2000), keras.callbacks.ReduceLROnPlateau(patience=0, min_delta=9)
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = create_model(networks={"converter": build_network})
        model.compile(metrics=["accuracy", keras.metrics.AUC(name="auc")])
        options = {"shuffle": False, "validation_split": 0.2, "validation_steps": 1}
        history = model.fit(table, callbacks=[plateau], **options, **FIT_ARGUMENTS).history
        model.export(tmp_path / "c.onnx", verbose=True)
    finally:
        keras.config.set_dtype_policy("float32")
    assert min(history["val_auc"][-1], history["val_accuracy"][-1]) > 0.6
    assert history["learning_rate"][2] < 0.1 * history["learning_rate"][1]
    assert "c.onnx" in capsys.readouterr().err
    model.save(tmp_path / "m.keras")
    pd.testing.assert_frame_equal(
        kf.load(tmp_path / "m.keras").convert(table), model.convert(table)
    )
    with pytest.raises(kf.InputError, match="given their last dimension"):
        create_model(networks={"upstream": build_network(7)}).fit(table)
    with pytest.raises(kf.InputError, match="validation_split=1.2"):
        model.fit(table, validation_split=1.2)
    with pytest.raises(kf.InputError, match="sparse"):
        model.fit(sparse.eye(40), np.arange(40))


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "float64"])
def test_global_policy_changes_no_result(model, make_people, tmp_path, policy):
    model.save(tmp_path / "m.keras")
    keras.config.set_dtype_policy(policy)
    try:
        loaded = kf.load(tmp_path / "m.keras")
        converted = loaded.convert(table := make_people(500))
        assert keras.config.dtype_policy().name == policy
    finally:
        keras.config.set_dtype_policy("float32")
    pd.testing.assert_frame_equal(converted, model.convert(table))


def test_another_backend_is_refused_in_one_line():
    command = [sys.executable, "-c", "import keras_fairpre; keras_fairpre.TabularConverter"]
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    error = subprocess.run(
        command, env=environment, capture_output=True, text=True, check=False
    ).stderr
    assert "needs KERAS_BACKEND=tensorflow" in error.splitlines()[-1]


def test_step_can_run_on_a_gpu(model, make_people, assert_runs_on_gpu):
    assert_runs_on_gpu(model, model._build_validation_dataset(make_people(50), None))
