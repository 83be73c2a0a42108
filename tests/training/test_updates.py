"""The dual update and the budgets, against values computed by hand."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_fairpre.training.constraints import Budget, HingeBudget, Sample
from keras_fairpre.training.updates import DualUpdateConfig, update_duals

DOUBLING = np.log(2)  # the rate at which a violation of 1 doubles a dual variable


@pytest.mark.parametrize(
    ("config", "violations", "expected"),
    [
        (DualUpdateConfig(DOUBLING), [-1, 0, 1], [0.5, 1, 2]),
        (DualUpdateConfig(DOUBLING), [-9, 9], [0.5, 2]),
        (DualUpdateConfig(DOUBLING, max_violation=3), [2, 9], [4, 8]),
        (DualUpdateConfig(DOUBLING, offset=3), [-1, 1], [0, 5]),
        (DualUpdateConfig(DOUBLING, bounds=(0.7, 1.5)), [-1, 1], [0.7, 1.5]),
    ],
)
def test_dual_update(config, violations, expected):
    duals = keras.Variable(np.ones(len(violations), "float32"))
    update_duals(duals, tf.constant(violations, "float32"), config)
    np.testing.assert_allclose(duals.numpy(), expected, atol=1e-6)


def compute_penalty_gradient(budget, change):
    change = tf.Variable(change)
    with tf.GradientTape() as tape:
        penalty = budget.compute_penalty(Sample(None, change))
    return float(penalty), tape.gradient(penalty, change).numpy()


def test_budget_dual_leaves_zero_above_the_limit_and_returns_below_it():
    budget = Budget([0.1, 0.1], DualUpdateConfig(DOUBLING, offset=1))
    budget.update(Sample(None, tf.constant([0.2, 0.05])))
    np.testing.assert_allclose(budget.duals.numpy(), [1, 0], atol=1e-4)
    penalty, gradient = compute_penalty_gradient(budget, [0.03, 0.5])
    np.testing.assert_allclose([penalty, *gradient], [0.03, 1, 0], atol=1e-4)
    budget.update(Sample(None, tf.constant([0.0, 0.0])))
    np.testing.assert_allclose(budget.duals.numpy(), [0, 0], atol=1e-4)


def test_hinge_budget_only_rises_and_penalises_only_the_excess():
    budget = HingeBudget([0.1, 0.1], DualUpdateConfig(rate=5, initial_value=1))
    budget.update(Sample(None, tf.constant([0.3, 0.0])))
    np.testing.assert_allclose(budget.duals.numpy(), [2, 1], atol=1e-6)
    penalty, gradient = compute_penalty_gradient(budget, [0.25, 0.05])
    np.testing.assert_allclose([penalty, *gradient], [0.3, 2, 0], atol=1e-6)
