import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf

MODEL_INDEXES = sorted((Path(__file__).parent / "fixtures/format_1").rglob("model.json"))


@pytest.mark.parametrize("path", MODEL_INDEXES, ids=lambda path: path.parent.name)
def test_stored_settings_round_trip_to_the_same_json(path):
    index = json.loads(path.read_text("utf-8"))
    settings_class = kf.ImageSettings if index["kind"] == "image" else kf.Settings
    settings = settings_class.from_values(**index["settings"])
    stored = {name: settings.to_dict()[name] for name in index["settings"]}
    assert json.dumps(stored) == json.dumps(index["settings"])


@pytest.mark.parametrize(
    ("name", "value", "expected_json"),
    [
        ("freeze", "age", '["age"]'),
        ("freeze", 3, '["3"]'),
        ("freeze", None, "[]"),
        ("freeze", {"age"}, '["age"]'),
        ("freeze", np.array([2, 1, 2]), '["2", "1"]'),
        ("freeze", pd.Index(["b", "a"]), '["b", "a"]'),
        ("link", ("a", 1), '[["a", "1"]]'),
        ("never_between", {4: (1, 2.5)}, '{"4": [[1, 2.5]]}'),
        ("never_between", {}, "null"),
        ("max_step", {}, "{}"),
        ("max_gap", 1, "1"),
        ("max_gap", 1.0, "1.0"),
        ("max_gap", np.float32(0.5), "0.5"),
        ("max_feature_change", {"a": 1, "b": None}, '{"a": 1, "b": null}'),
        ("seed", np.int64(7), "7"),
        ("blind", 1, "1"),
    ],
)
def test_values_are_normalized(name, value, expected_json):
    settings = kf.Settings.from_values(sensitive="sex", **{name: value})
    assert json.dumps(settings.to_dict()[name]) == expected_json


@pytest.mark.parametrize(
    ("settings_class", "name", "value", "requirement"),
    [
        (kf.Settings, "max_gap", 5, "must be a number from 0.001 to 1"),
        (kf.Settings, "max_gap", "0.1", "must be a number from 0.001 to 1"),
        (kf.Settings, "max_gap", float("nan"), "must be a number from 0.001 to 1"),
        (kf.Settings, "inner_steps", 2.0, "must be an integer from 1 to 100"),
        (kf.Settings, "max_feature_change", {"a": -1}, "must be a number from 0 to inf"),
        (kf.Settings, "max_feature_change", {"a": 2}, "must be a number from 0 to 1"),
        (kf.Settings, "max_label_change", 2, "must be a number from 0 to 1"),
        (kf.Settings, "max_step", 3, "must map names to values"),
        (kf.Settings, "distance", "l1", "must be one of 'absolute' or 'squared'"),
        (kf.Settings, "link", ["a", "a"], "must hold lists of two or more different items"),
        (kf.Settings, "blind", "false", "must be True or False"),
        (kf.Settings, "target", 0, "must be a valid string"),
        (kf.ImageSettings, "image_size", [32, 4], "must be an integer from 8 to 1024"),
        (kf.ImageSettings, "image_size", [32], "must be a side length, or a height and a width"),
        (kf.ImageSettings, "id", "ref", "must be omitted: it applies only to tables"),
    ],
)
def test_an_error_names_the_setting_and_the_value(settings_class, name, value, requirement):
    with pytest.raises(kf.InputError) as error:
        settings_class.from_values(sensitive="sex", **{name: value})
    assert str(error.value) == f"`{name}` {requirement}. Received: {name}={value!r}"


def test_the_paper_preset_allows_limits_above_one():
    settings = kf.Settings.from_values(sensitive="sex", preset="paper", max_feature_change=2)
    assert settings.get_change_limit("age") == 2


def test_docstrings_describe_every_setting():
    docstrings = " ".join(f"{kf.Settings.__doc__} {kf.ImageSettings.__doc__}".split())
    image_fields = [field for field in fields(kf.ImageSettings) if field.doc]
    assert {"realism", "max_feature_change"} < {field.name for field in image_fields}
    for field in (*fields(kf.Settings), *image_fields):
        assert f"{field.name}: {field.doc}" in docstrings
