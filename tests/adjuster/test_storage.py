"""An edited adjuster.json is rejected."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

import keras_fairpre as kf
from keras_fairpre.serialization.checksums import has_valid_checksum

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture
def version_1_record():
    return json.loads((FORMAT_1 / "adjuster/adjuster.json").read_text())


@pytest.fixture
def version_2_record(tmp_path):
    kf.load(FORMAT_1 / "adjuster").save(tmp_path / "saved")
    return json.loads((tmp_path / "saved/adjuster.json").read_text())


def load_record(record, directory, **json_options):
    (directory / "adjuster.json").write_text(json.dumps(record, **json_options))
    return kf.load(directory)


def set_field(record, keys, value):
    reduce(getitem, keys[:-1], record)[keys[-1]] = value
    return record


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("quantiles", 0, 0), 0.0),
        (("parameters", "epsilon"), 1),
        (("attributes", "values", 0), ["m", "f"]),
        (("score_column",), "other"),
        (("format_version",), 1),
    ],
)
def test_edited_version_2_file_is_rejected(version_2_record, tmp_path, keys, value):
    with pytest.raises(kf.InputError, match="damaged.*checksum"):
        load_record(set_field(version_2_record, keys, value), tmp_path)


def test_version_2_file_requires_a_checksum(version_2_record, tmp_path):
    del version_2_record["checksum"]
    with pytest.raises(kf.InputError, match="checksum"):
        load_record(version_2_record, tmp_path)


def test_stored_keys_and_version_1_defaults(version_1_record, version_2_record):
    assert list(version_2_record) == [*version_1_record, "checksum"]
    defaults = {"row_count": 0, "rare_value_shares": [0, 0], "rare_intersection_share": 0}
    assert version_2_record["attributes"] == version_1_record["attributes"] | defaults


def test_reformatted_file_loads(version_2_record, tmp_path):
    loaded = load_record(version_2_record, tmp_path, indent=2, sort_keys=True)
    np.testing.assert_array_equal(loaded.quantiles_, version_2_record["quantiles"])


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("quantiles", 0, 500), 0.99, "ascending"),
        (("quantiles", 0, 500), float("nan"), "finite"),
        (("quantiles", 0), [0, 1], "damaged"),
        (("quantiles",), [[0, 1]], "shape"),
        (("shares", 0), 0.5, "sum to 1"),
        (("shares",), [1.5, -0.5, 0, 0], "positive"),
        (("attributes", "cells", 0), [0, 1], "inconsistent"),
        (("attributes", "cells", 0), [0, 7], "damaged"),
        (("attributes", "values", 0), ["f", "F"], "inconsistent"),
        (("attributes", "names"), ["sex"], "inconsistent"),
        (("attributes", "cells", 0), [0, 0.5], "damaged.*'cells'.*integer"),
        (("parameters", "unknown"), 1, "damaged.*unknown"),
        (("format_version",), 99, "upgrade"),
    ],
)
def test_malformed_version_1_file_is_rejected(version_1_record, tmp_path, keys, value, message):
    with pytest.raises(kf.InputError, match=message):
        load_record(set_field(version_1_record, keys, value), tmp_path)


def test_checksum_is_that_of_a_stored_model_index():
    assert has_valid_checksum(json.loads((FORMAT_1 / "table_rules/model.json").read_text()))


def test_many_intersections_store_a_bounded_table():
    rng = np.random.default_rng(0)
    groups, scores = rng.integers(45, size=(40_000, 2)), rng.random(40_000)
    adjuster = kf.BarycenterAdjuster().fit(scores, sensitive_features=groups)
    assert adjuster.quantiles_.shape == (2025, 494)
