"""What a stored converter and its fingerprint depend on."""

import dataclasses

import keras
import numpy as np
import pandas as pd
import pytest

import keras_fairpre as kf
from keras_fairpre.tabular import model as tabular_model
from keras_fairpre.tabular.spec import TableConstants
from keras_fairpre.training.variables import name_variables

pytestmark = pytest.mark.filterwarnings("ignore::keras_fairpre.errors.GoalMissedWarning")


def build_like(model, constants=None, **settings):
    copy = kf.TabularConverter(**model.settings.to_dict() | settings)
    spec = model.spec
    copy.build_from_spec(spec.schema, spec.subgroup_counts, constants or spec.constants)
    converters = (m.components.features.converter for m in (copy, model))
    next(converters).set_weights(next(converters).get_weights())
    return copy


@pytest.mark.parametrize(
    "settings",
    [{"max_label_change": 0.1, "max_group_change": {"sex=man": 0.1}}, {"preset": "paper"}],
)
def test_every_weight_has_a_stored_name(model, settings):
    copy = kf.TabularConverter(**model.settings.to_dict() | settings)
    copy.build_from_spec(model.schema, model.spec.subgroup_counts, model.spec.constants)
    stored = {id(variable) for variable in name_variables(copy.collect_state()).values()}
    assert [weight.path for weight in copy.components.weights if id(weight) not in stored] == []


def test_fingerprint_covers_only_what_determines_the_output(model):
    assert build_like(model, max_gap=0.2, steps=7, inner_steps=2).fingerprint == model.fingerprint
    other_odds = dataclasses.replace(model.spec.constants, keep_odds=10.0)
    variants = [build_like(model, other_odds), build_like(model, seed=1)]
    variants += [build_like(model, only_up=["savings"]), changed := build_like(model)]
    allowance = changed.components.features.converter.allowance
    allowance.assign(allowance / 2)
    assert len({m.fingerprint for m in (model, *variants)}) == 5


def test_stored_model_keeps_its_constants(
    make_random_converter, make_people, monkeypatch, tmp_path
):
    table, constants = (
        make_people(500),
        TableConstants(keep_odds=3.0, hidden_width=5, value_salt_seed=9),
    )
    with monkeypatch.context() as patch:
        patch.setattr(tabular_model, "TableConstants", lambda: constants)
        model = make_random_converter(table)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.spec.constants, loaded.fingerprint) == (constants, model.fingerprint)
    pd.testing.assert_frame_equal(loaded.convert(table), model.convert(table))


def test_weights_load_by_name_in_any_order(model):
    store, copy = {}, kf.TabularConverter(**model.settings.to_dict())
    model.save_own_variables(store)
    copy.build_from_spec(model.schema, model.spec.subgroup_counts, model.spec.constants)
    copy.load_own_variables(dict(reversed(store.items())))
    for loaded, expected in zip(copy.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(loaded, expected)
