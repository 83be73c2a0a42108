"""Each constraint on a table's converter, against values computed by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from keras_fairpre.schema import CategoryColumn, NumberColumn
from keras_fairpre.schema.rules import GroupLimit
from keras_fairpre.tabular import constraints
from keras_fairpre.training.constraints import Sample
from keras_fairpre.training.tasks import BinaryTask
from keras_fairpre.training.updates import DualUpdateConfig

SEX = CategoryColumn("sex", [0, 0.5, 0.5], ["f", "m"], {})
JOB = CategoryColumn("job", [0, 0.2, 0.3, 0.5], list("abc"), {})
PAY = NumberColumn("pay", [0, 0.4, 0.4, 0.2], [1, 9], [[0], [1], [9]], 0, 0, 9, 0, 2, False)
CONFIG = constraints.ConstraintConfig()
# Rows of sex, the mutable column and the key; and the probability of each level for each row.
INPUTS = np.array([[1.0, 1, 0], [2, 2, 0]])
PROBABILITIES = np.array([[0, 0.7, 0.2, 0.1], [0, 0, 0.9, 0.1]], "float32")
SAMPLE = Sample(None, tf.constant([0.2]), tf.constant(PROBABILITIES), tf.constant(INPUTS))


class TrainingRows:
    def __init__(self, matrix):
        self.matrix = matrix

    def __getitem__(self, rows):
        return TrainingRows(self.matrix[rows])

    def to_matrix(self):
        return self.matrix


def test_category_change_costs_one(make_linear_converter):
    cost = constraints.ChangeCost(make_linear_converter([SEX], [JOB]), CONFIG)
    penalty = constraints.ChangePenalty(cost, 0.15).compute_penalty(SAMPLE)
    assert float(penalty) == pytest.approx(0.15 * (0.3 + 0.1) / 2)


def test_number_change_costs_more_with_distance_up_to_a_cap(make_linear_converter):
    cost = constraints.ChangeCost(make_linear_converter([SEX], [PAY]), CONFIG)
    sample = Sample(None, None, PROBABILITIES[:1], np.array([[1.0, 0, 0]]))
    # From 0, the value 1 is half a deviation away, and the value 9 is beyond the cap of three.
    assert float(cost(sample)) == pytest.approx(0.2 * (0.7 + 0.3 * 0.5) + 0.1 * (0.7 + 0.3 * 3))


def test_adaptive_penalty_rises_while_too_many_cells_change(make_linear_converter):
    cost = constraints.ChangeCost(make_linear_converter([SEX], [JOB]), CONFIG)
    penalty = constraints.AdaptiveChangePenalty(cost, feature_count=4, rate=0.2)
    penalty.fit(
        SimpleNamespace(
            measure_training_gap=lambda: 0.05 + 0.04 / 0.33, settings=SimpleNamespace(max_gap=0.05)
        )
    )
    assert float(penalty.limits.numpy()) == pytest.approx(0.04)
    penalty.update(SAMPLE)  # 5% of all cells change: a quarter above the limit
    expected = 0.01 * np.exp(0.2 * 0.25) * 0.2
    assert float(penalty.compute_penalty(SAMPLE)) == pytest.approx(expected, rel=1e-4)


def test_group_budget_measures_only_its_group(make_linear_converter):
    limit = GroupLimit("sex=f", SEX, np.array([False, True, False]), 0.2)
    rules = make_linear_converter([SEX], [JOB], [limit]).rules
    budget = constraints.GroupBudget(rules, DualUpdateConfig(0.2, offset=1))
    budget.update(SAMPLE)  # 30% of the group's rows change: half above the limit
    assert float(budget.compute_penalty(SAMPLE)) == pytest.approx(np.expm1(0.1) * 0.3, rel=1e-3)


def test_growth_constraint_penalises_only_levels_above_their_limit(make_linear_converter):
    encoding = make_linear_converter([SEX], [JOB]).output_encoding
    constraint = constraints.FrequencyGrowthConstraint(encoding, CONFIG)
    jobs = np.repeat([1.0, 2, 3], [1, 39, 60])
    constraint.fit(SimpleNamespace(train=TrainingRows(np.c_[np.ones(100), jobs, np.zeros(100)])))
    limits = 1.3 * np.array([0, 0.01, 0.39, 0.6]) + 0.0004
    np.testing.assert_allclose(constraint.limits.numpy(), limits, rtol=1e-6)
    constraint.update(SAMPLE)  # frequencies of 0.35, 0.55 and 0.1
    duals = 0.04 * np.expm1(0.01 * np.array([0, 3, 0.55 / limits[2] - 1, 0]))
    np.testing.assert_allclose(constraint.duals.numpy(), duals, atol=1e-7)
    expected = 0.35 * duals[1] + 0.55 * duals[2]
    assert float(constraint.compute_penalty(SAMPLE)) == pytest.approx(expected, rel=1e-3)


def test_pair_penalty_charges_for_pairs_that_never_occur_and_ramps_up(make_linear_converter):
    converter = make_linear_converter([SEX], [JOB])
    encodings = converter.output_encoding, converter.input_encoding
    penalty = constraints.ImplausiblePairPenalty(*encodings, CONFIG, step_count=2)
    rows = np.repeat([[1.0, 1, 0], [1, 3, 0], [2, 1, 0], [2, 2, 0], [2, 3, 0]], 20, 0)
    penalty.fit(SimpleNamespace(train=TrainingRows(rows)))
    full_penalty = 0.1 * 2 * 0.2 / 2  # the first of two rows moves to (f, b) with probability 0.2
    assert float(penalty.compute_penalty(SAMPLE)) == pytest.approx(0.02 * full_penalty)
    penalty.update(SAMPLE)
    assert float(penalty.compute_penalty(SAMPLE)) == pytest.approx(full_penalty)


def test_variance_penalty_is_exact_for_a_linear_score(make_linear_converter, sample_rows):
    converter = make_linear_converter([JOB], [JOB])
    converter.network.set_weights([np.zeros((4, 4)), np.array([0, 6.0, 0, 5])])
    slopes = np.array([[0], [-2], [0.5], [1]], "float32")
    sample = sample_rows(converter, np.tile([2.0, 0], (50, 1)))
    penalty = constraints.ScoreVariancePenalty(
        converter, lambda value: value @ slopes, BinaryTask(), 2.5
    )
    level_scores = tf.sigmoid(slopes[:, 0] - JOB.shares @ slopes).numpy()
    squares = (level_scores - tf.sigmoid(sample.value @ slopes).numpy()) ** 2
    expected = 2.5 * (sample.probabilities.numpy() * squares).sum(1).mean()
    assert float(penalty.compute_penalty(sample)) == pytest.approx(expected, rel=1e-4)


def test_training_and_inference_draw_from_one_distribution(make_linear_converter, sample_rows):
    converter, row_count = make_linear_converter([JOB], [JOB]), 200_000
    converter.network.set_weights([np.zeros((4, 4)), np.array([0, 6.0, 0, 5])])
    odds = np.array([0, 0.2 * np.exp(6), 150, 0.5 * np.exp(5)])
    sample = sample_rows(converter, np.tile([2.0, 0], (row_count, 1)))
    drawn = np.mean(sample.value + JOB.shares, 0, "float64")
    np.testing.assert_allclose(drawn, odds / odds.sum(), atol=0.005)
    uniforms = np.random.default_rng(0).random((row_count, 1))
    levels, _ = converter.output_encoding.draw_levels(np.float64(sample.probabilities), uniforms)
    np.testing.assert_allclose(np.bincount(levels[:, 0]) / row_count, odds / odds.sum(), atol=0.005)
