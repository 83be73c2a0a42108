"""No runtime converts a group that the fit did not see."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import keras_fairpre as kf
from keras_fairpre.exporting.saved_model import run_saved_model
from keras_fairpre.runtime.onnx_session import run_onnx
from keras_fairpre.schema import encode_table
from keras_fairpre.tabular.signature import ExportSignature

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def make_rows(make_people, seed):
    table = make_people(3000, seed)[["weekly hours", "métier", "owner", "sex", "hired"]]
    rng = np.random.default_rng(seed)
    table = table.assign(owner=table["owner"].astype(int), age=rng.integers(18, 70, len(table)))
    table.loc[:2, "sex"] = "other"
    return table


@pytest.fixture(scope="module")
def pooled_model(make_random_converter, make_people):
    return make_random_converter(make_rows(make_people, 0), sensitive=["sex", "owner", "age"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"sex": lambda t: t["sex"].str[0].str.upper()},
            "'sex' holds 'M', 'W'.*only 'man', 'woman'",
        ),
        ({"sex": lambda t: t["sex"].mask(t.index % 20 == 0, "male")}, "'sex' holds 'male'"),
        ({"sex": None}, "'sex' holds ''"),
        ({"owner": lambda t: t["owner"] + 1}, "'owner' holds '2'.*only '0', '1'"),
        ({"age": lambda t: 2024 - t["age"]}, "'age' holds .*only 18 to 69"),
        ({"age": lambda t: t["age"].mask(t.index == 5)}, "'age' holds '' in 1 of"),
    ],
)
def test_convert_names_the_unknown_values(pooled_model, make_people, change, message):
    with pytest.raises(kf.InputError, match=message):
        pooled_model.convert(make_rows(make_people, 1).assign(**change))


def test_rare_values_convert_as_the_pooled_group(pooled_model, make_people):
    table = make_rows(make_people, 1)
    with pytest.raises(kf.InputError, match=r"write '\(rare\)'"):
        pooled_model.convert(table[:1])
    pd.testing.assert_frame_equal(
        pooled_model.convert(table[:3].assign(sex="(rare)")), pooled_model.convert(table)[:3]
    )


def test_single_unknown_row_is_refused_without_a_pool(
    run_cli, model_directory, make_people, tmp_path
):
    table = make_people(2000)
    table.loc[900, "sex"] = "M"
    table.to_csv(tmp_path / "in.csv", index=False)
    status, _, error = run_cli(
        "convert", model_directory, tmp_path / "in.csv", "--out", tmp_path / "out.csv"
    )
    assert (status, "holds 'M' in 1 of 2,000 rows" in error) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_exports_fail_on_an_unknown_group(pooled_model, make_people, tmp_path):
    pooled_model.export(tmp_path / "converter.onnx")
    pooled_model.export(tmp_path / "served", "tf_saved_model")
    signature, table = ExportSignature(pooled_model.schema), make_rows(make_people, 1)
    feed = signature.build_feed(
        encode_table(pooled_model.schema, table, signature.input_columns).to_converter_input()
    )
    assert feed["sex"][0] == "(rare)"
    for run, error in (
        (lambda f: run_onnx((tmp_path / "converter.onnx").read_bytes(), f), InvalidArgument),
        (lambda f: run_saved_model(tmp_path / "served", f), tf.errors.InvalidArgumentError),
    ):
        assert (
            run(feed)["converted_métier"].tolist() == pooled_model.convert(table)["métier"].tolist()
        )
        for name, value in (("sex", "M"), ("sex", " MAN"), ("owner", 2), ("age", -(2**63))):
            changed = feed[name].copy()
            changed[7] = value
            with pytest.raises(error, match=f"'{name}.?' holds an unknown group"):
                run(feed | {name: changed})


@pytest.mark.parametrize("to_table", [pa.Table.from_pandas, pl.from_pandas])
def test_arrow_tables_are_matched_by_name(model, make_people, to_table):
    table = make_people(500).astype({"home.region": "str"})
    reordered = to_table(table.iloc[:, ::-1])
    pd.testing.assert_frame_equal(
        model.convert(reordered).to_pandas(), model.convert(table).iloc[:, ::-1]
    )
    features = table.drop(columns="hired")
    transformer = kf.ConverterTransformer(sensitive="sex", steps=1, run_eagerly=True)
    transformer.fit(to_table(features), table["hired"])
    pd.testing.assert_frame_equal(
        transformer.transform(to_table(features.iloc[:, ::-1])).to_pandas(),
        transformer.transform(features),
    )
