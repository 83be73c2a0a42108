"""Repeated rows of one individual count once: for what is stored, and for the check's split."""

import json

import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.schema import identify_individuals, infer_schema, prepare_table


def make_settings(**settings):
    return kf.Settings.from_values(target="hired", sensitive="sex", **settings)


def make_panel(make_people, variant):
    """Twelve rows for each of 500 people."""
    table = make_people(500).dropna(subset="savings").reset_index(drop=True)
    table.loc[0, ["métier", "savings"]] = "Lighthouse keeper", 987654.32
    individuals = table.index.repeat(12).to_numpy()
    table = table.loc[individuals].reset_index(drop=True)
    if variant != "copies":
        table["overtime"] = np.random.default_rng(0).poisson(20, len(table))
    if variant == "id":
        return table.assign(ref=individuals), make_settings(id="ref"), individuals
    return table, make_settings(), individuals


@pytest.mark.parametrize("variant", ["copies", "id", "key column"])
def test_individual_is_in_one_partition_and_is_not_stored(make_people, variant):
    table, settings, individuals = make_panel(make_people, variant)
    schema = infer_schema(table, settings)
    assert (schema.links, len(schema.mutable_names)) == ([], len(schema.features))
    stored = json.dumps(schema.to_dict())
    assert "Lighthouse" not in stored
    assert "987654" not in stored
    assert not np.isin(schema.features[-2].replacement_values, table["savings"]).mean() > 0.02
    evaluator = DownstreamEvaluator(prepare_table(table, settings, schema), settings)
    assert not set(individuals[evaluator.held_out_rows]) & set(individuals[evaluator.train_rows])
    assert evaluator.fairness.compute_accuracy(evaluator.original_scores) < 0.85
    assert evaluator.design_effect == pytest.approx(12, abs=0.3)
    assert "individuals" in evaluator.notes[0]


def test_independent_identical_rows_are_separate_individuals(make_people):
    table = make_people(20_000)[["weekly hours", "métier", "owner", "sex", "hired"]]
    assert table.duplicated().mean() > 0.9
    assert identify_individuals(table, make_settings()).max() > 0.99 * len(table)


def test_proxy_for_the_group_is_not_a_key(make_people):
    table = make_people(6000).assign(age=np.random.default_rng(0).integers(10, 90, 6000))
    table["sex"] = np.where(table["age"] > 40, "older", "younger")
    assert identify_individuals(table, make_settings()).max() > 0.99 * len(table)


def test_extreme_of_one_individual_is_not_stored(make_people):
    table = make_people(3000)
    table.loc[7, "weekly hours"] = 161
    (column,) = (
        c for c in infer_schema(table, make_settings()).features if c.name == "weekly hours"
    )
    assert column.high <= table["weekly hours"].nlargest(5).min()


@pytest.mark.parametrize("name", ["first", "patient_nbr", "column 3", "code", "pseudonym"])
def test_names_and_person_numbers_are_rejected(make_people, name):
    table, _, individuals = make_panel(make_people, "key column")
    rng, row_count = np.random.default_rng(0), len(table)
    given_names = "Mary James Maria John Wei Anna David Sarah Jose Olga".split()  # noqa: SIM905
    synthetic_names = [f"Name{index}" for index in range(30)]
    table[name] = {
        "first": rng.choice(synthetic_names, row_count),
        "patient_nbr": rng.integers(0, 40, row_count),
        "column 3": rng.choice(given_names + synthetic_names, row_count),
        "code": rng.integers(10**7, 10**8, 500)[individuals],
        "pseudonym": pd.Series(individuals).astype("str") + "x",
    }[name]
    with pytest.raises(kf.InputError, match=f"'{name}' seems to identify people"):
        infer_schema(table, make_settings())


def test_integer_dates_are_not_identifiers(make_people):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(600) % 200, "D")
    table = make_people(600).assign(day=days.strftime("%Y%m%d").astype(int))
    assert "day" in infer_schema(table, make_settings()).mutable_names
