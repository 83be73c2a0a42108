"""The converter on tensors, as a layer, and exported together with a downstream model."""

import json

import keras
import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf
from keras_fairpre.runtime.onnx_session import run_onnx


def to_columns(table):
    return {
        name: column.to_numpy()
        if column.dtype.kind in "ifb"
        else column.astype("str").fillna("").to_numpy(object)
        for name, column in table.items()
    }


def select_inputs(columns):
    """Under names that Keras accepts."""
    return {"weekly_hours": columns["weekly hours"], "m_tier": columns["métier"]}


def to_feed(table):
    return to_columns(table.astype({"owner": "str"}))


def assert_same_columns(tensors, expected):
    assert set(tensors) == set(expected)
    for name, values in to_columns(expected).items():
        actual = np.asarray(tensors[name]).ravel()
        assert actual.dtype == values.dtype
        np.testing.assert_array_equal(
            actual, [v.encode() for v in values] if values.dtype.kind == "O" else values
        )


@pytest.fixture(scope="module")
def table(make_people):
    return make_people(3000, seed=5).drop(columns="hired")


@pytest.fixture(scope="module")
def network(model, table):
    """A `FeatureSpace` under a dense layer."""
    features = {
        "weekly_hours": keras.utils.FeatureSpace.float_discretized(num_bins=4),
        "m_tier": "string_categorical",
    }
    space = keras.utils.FeatureSpace(features, output_mode="concat")
    converted = select_inputs(to_columns(model.convert(table)))
    space.adapt(tf.data.Dataset.from_tensor_slices(converted).batch(3000), verbose=0)
    return keras.Model(space.get_inputs(), keras.layers.Dense(1)(space.get_encoded_features()))


def test_call_equals_convert_eagerly_in_a_function_and_in_a_dataset(model, table, caplog):
    columns, expected = to_columns(table), model.convert(table)
    assert not expected.equals(table.drop(columns="sex"))
    assert_same_columns(model(columns), expected)
    assert_same_columns(
        tf.function(model)({n: tf.constant(v)[:, None] for n, v in columns.items()}), expected
    )
    rows = tf.data.Dataset.from_tensor_slices(columns).take(50)
    assert_same_columns(rows.map(model).batch(50).get_single_element(), expected[:50])
    x, y = next(iter(model.convert(rows.map(lambda row: (row, 1)).repeat().batch(50))))
    assert_same_columns(x, expected[:50])
    assert list(y) == [1] * 50
    assert len(model.predict(rows)) == 50
    assert "AutoGraph" not in caplog.text


def test_no_spelling_marks_a_changed_cell(model, table):
    shouted = table.assign(métier=" " + table["métier"].str.upper(), sex=table["sex"].str.title())
    assert_same_columns(model(to_columns(shouted)), model.convert(table))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extra": 1}, "not fitted on 'extra'"),
        ({"savings": 1}, "floating-point"),
        ({"métier": 1}, "strings"),
    ],
)
def test_call_refuses_columns_that_it_would_misread(model, table, changes, message):
    with pytest.raises(kf.InputError, match=message):
        model(to_columns(table[:5].assign(**changes)))


@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")
def test_functional_model_trains_saves_and_reloads(model, table, network, tmp_path):
    columns = {name: tf.constant(values)[:, None] for name, values in to_columns(table).items()}
    inputs = {name: keras.Input((1,), dtype=values.dtype.name) for name, values in columns.items()}
    converted = model(inputs)
    pipeline = keras.Model(inputs, network(select_inputs(converted)))
    pipeline.compile("sgd", "mse")
    history = pipeline.fit(
        tf.data.Dataset.from_tensors((columns, np.ones((3000, 1)))), shuffle=False, verbose=0
    )
    assert (list(history.history), len(pipeline.trainable_weights)) == (["loss"], 2)
    pipeline.save(tmp_path / "pipeline.keras")
    loaded = keras.saving.load_model(tmp_path / "pipeline.keras", safe_mode=True)
    expected = network(select_inputs(model(columns)))
    np.testing.assert_array_equal(loaded(columns), expected)


def test_one_export_goes_from_raw_columns_to_scores(model, table, network, tmp_path):
    converted = to_columns(model.convert(table))
    expected = network({n: tf.constant(v)[:, None] for n, v in select_inputs(converted).items()})
    model.export(tmp_path / "all.onnx", downstream_model=network)
    scores = run_onnx((tmp_path / "all.onnx").read_bytes(), to_feed(table))
    np.testing.assert_allclose(scores["score"], expected, atol=1e-6)
    assert json.loads(onnx.load(tmp_path / "all.onnx").metadata_props[0].value)["outputs"] == {
        "score": "float32"
    }
    model.export(tmp_path / "served", "tf_saved_model", downstream_model=network)
    loaded, feed = tf.saved_model.load(str(tmp_path / "served/1")), to_feed(table)
    np.testing.assert_allclose(loaded.serve(feed)["score"], expected, atol=1e-6)
    del feed["métier"]  # no keyword in TensorFlow
    tensors = {name: tf.constant(values) for name, values in feed.items()}
    scores = loaded.signatures["serving_default"](
        **tensors, fairpre_input_1=tf.constant(table["métier"])
    )
    np.testing.assert_allclose(scores["score"], expected, atol=1e-6)


def test_onnx_model_of_a_matrix_needs_its_column_order(model, table, tmp_path):
    names = ["weekly hours", "savings"]
    matrix = model.convert(table := table.dropna(subset="savings"))[names].to_numpy("float32")
    estimator = LogisticRegression().fit(matrix, matrix[:, 0] > 38)
    onnx.save(to_onnx(estimator, matrix, options={"zipmap": False}), path := tmp_path / "m.onnx")
    with pytest.raises(kf.InputError, match="feature_names"):
        model.export(tmp_path / "all.onnx", downstream_model=path)
    model.export(tmp_path / "all.onnx", downstream_model=path, feature_names=names)
    scores = run_onnx((tmp_path / "all.onnx").read_bytes(), to_feed(table))["probabilities"]
    np.testing.assert_allclose(scores, estimator.predict_proba(matrix), atol=1e-4)


@pytest.mark.parametrize("from_pandas", [pl.from_pandas, pa.Table.from_pandas])
def test_other_libraries_get_their_own_tables_back(model, table, from_pandas):
    converted = model.convert(source := from_pandas(table))
    assert type(converted) is type(source)
    assert converted["savings"].to_numpy().dtype == float
    expected = model.convert(table)
    pd.testing.assert_frame_equal(converted.to_pandas(), expected, check_categorical=False)
