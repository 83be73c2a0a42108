"""`prepare_table` equals the separate steps, and repeats none of their work."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.schema import encode_table, identify_individuals, infer_schema, prepare_table


@pytest.fixture
def settings():
    return kf.Settings.from_values(target="hired", sensitive="sex", id="ref")


@pytest.fixture(params=["typed", "text"])
def table(request, make_people):
    typed_table = make_people(600).assign(ref=np.arange(600) // 2)
    return typed_table if request.param == "typed" else typed_table.astype("str")


def test_result_equals_the_separate_steps(table, settings):
    schema = infer_schema(table, settings)
    expected = encode_table(schema, table).to_matrix()
    for prepared in (prepare_table(table, settings), prepare_table(table, settings, schema)):
        assert prepared.rows.schema == schema
        np.testing.assert_array_equal(prepared.rows.to_matrix(), expected)
        np.testing.assert_array_equal(prepared.individuals, identify_individuals(table, settings))


def test_each_column_is_factorized_once(table, settings, monkeypatch):
    call_counts, factorize = Counter(), pd.factorize

    def count_calls(values, **options):
        call_counts[getattr(values, "name", None)] += 1
        return factorize(values, **options)

    monkeypatch.setattr(pd, "factorize", count_calls)
    prepare_table(table, settings)
    assert {name: call_counts[name] for name in table} == dict.fromkeys(table, 1)
