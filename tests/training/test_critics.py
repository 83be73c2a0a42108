"""The critics and their tracker, against values computed by hand and finite differences."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_fairpre.schema.hashing import generate_salts
from keras_fairpre.training.critics import (
    CriticConfig,
    NeuralCritic,
    ThresholdCritic,
    estimate_chi_squared,
)
from keras_fairpre.training.rate_tracker import GapMetric, SelectionRateTracker
from keras_fairpre.training.targets import GapTargets

COUNTS = np.array([[3000, 1000]])
# At every threshold in [-1, 1], group 0 is selected at 0.6 and group 1 at 0.2, so the pool at 0.5.
SUBGROUPS = np.repeat([0, 0, 1, 1], [1800, 1200, 200, 800])
SCORES = np.repeat([2, -2, 2, -2], [1800, 1200, 200, 800]).astype("float32")[:, None]


def create_critic(target_gap=0.05, **config):
    critic = ThresholdCritic(
        COUNTS, 1, GapTargets(target_gap), CriticConfig(2, 1, **config), step_count=100
    )
    tally = critic.tracker.compute_tally(SCORES, SUBGROUPS)
    critic.tracker.tallies.assign(np.stack([tally, tally]))
    return critic


def test_excess_is_the_rate_less_the_pooled_rate():
    critic = create_critic()
    excess = critic.compute_running_excess()
    np.testing.assert_allclose(excess[0, :, 0, 7], [0.1, -0.3], atol=1e-5)
    np.testing.assert_allclose(critic.tracker.compute_gaps(excess), 0.4, atol=1e-5)
    metric = GapMetric(critic.tracker)
    metric.update_state(SCORES, SUBGROUPS)
    assert float(metric.result()) == pytest.approx(0.4, abs=1e-5)


def test_gap_of_a_small_group_is_discounted_by_its_noise():
    tracker = SelectionRateTracker(np.array([[10_000, 25]]), 1, (1, 1))
    gaps = tracker.compute_gaps(np.array([0, -0.3], "float32").reshape(1, 2, 1, 1))
    np.testing.assert_allclose(gaps, 0.3 - (0.5 / 5 - 0.02), atol=1e-6)


@pytest.mark.parametrize(
    ("target_gap", "is_active", "log_change"),
    [(0.05, 1.0, 0.01), (0.9, 1.0, -0.01), (0.4 - 0.035 / 2, 1.0, 0.005), (0.05, 0.0, 0)],
)
def test_fairness_weight_follows_the_gap(target_gap, is_active, log_change):
    critic = create_critic(target_gap)
    critic.update(is_active)
    assert np.log(critic.fairness_weight / 2) == pytest.approx(log_change, abs=1e-5)


def test_recalibration_moves_halfway_and_relaxes_more_slowly():
    critic = create_critic(relaxation_weight=0.4)
    upstream_excess = np.array([0.04, -0.5], "float32").reshape(1, 2, 1, 1)
    critic.recalibrate([SCORES], SUBGROUPS, upstream_excess)
    expected = [0.5 * (0.1 - 0.04), 0.5 * 0.4 * (-0.3 + 0.5)]
    np.testing.assert_allclose(critic.correction[0, :, 0, 7], expected, atol=1e-4)


def test_threshold_penalty_has_the_gradient_of_the_squared_excess(differentiate):
    counts, subgroups = np.array([[6, 2]]), np.repeat([0, 1], [6, 2])
    critic = ThresholdCritic(counts, 1, GapTargets(0.05), CriticConfig(2, 0), 1)
    tracker, membership = critic.tracker, np.eye(2, dtype="float32")[subgroups]
    start = np.random.default_rng(0).uniform(-1, 1, (8, 1)).astype("float32")
    reliability = counts[0] / (counts[0] + 50)
    weights = 2 * 4 * reliability / reliability.sum()

    def select(scores):
        return tracker.compute_soft_selection(scores.astype("float32")).numpy()[:, 0].astype(float)

    def compute_squared_excess(scores):
        excess = membership.T @ select(scores) / counts.T - select(scores).mean(0)
        return weights @ (excess**2).mean(1) / 2

    tally = membership.T @ np.c_[select(start), np.ones(8)] / 8
    tracker.tallies.assign(np.broadcast_to(tally[:, None], tracker.tallies.shape))
    scores = tf.Variable(start)
    with tf.GradientTape() as tape:
        penalty = tf.reduce_mean(critic.compute_penalty(scores, membership))
    expected = differentiate(compute_squared_excess, start, 1e-3)
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(tape.gradient(penalty, scores), expected, atol=5e-4)


def test_chi_squared_bound_is_tight_at_the_optimal_critic():
    # p = (3/4, 1/4) and q = (1/2, 1/2) differ by 1/4, and the optimal critic is 2 (p / q - 1).
    assert float(estimate_chi_squared([1.0, 1, 1, -1], tf.constant([1.0, -1]))) == 0.25


@pytest.mark.parametrize(("subgroup_counts", "expected"), [([[1, 1]], 1), ([[1, 0], [0, 1]], -1)])
def test_neural_critic_redraws_groups_within_a_stratum(subgroup_counts, expected):
    """The critic gives 2 where the prediction equals the group, and -2 elsewhere."""
    counts, groups = np.array(subgroup_counts), np.arange(20_000) % 2
    inputs = keras.Input((3 + len(counts),))
    network = keras.Model(inputs, 2 - 4 * keras.ops.abs(inputs[:, :1] - inputs[:, 2:3]))
    critic = NeuralCritic(SelectionRateTracker(counts, 1, (1, 1)), network, 1)
    subgroups = np.flatnonzero(counts)[groups].astype("int32")
    predictions, keys = groups[:, None].astype("float32"), tf.constant(generate_salts(20_000, 0))
    estimate = critic.estimate_dependence(predictions, subgroups, keys)
    assert float(estimate) == pytest.approx(expected, abs=0.05)


def test_targets_follow_the_selected_end_and_the_least_selection_rate():
    targets = GapTargets(0.05, None, np.nan, np.array([[True, False]]), 0.8, 0.1)
    rates = np.array([0.01, 0.1, 0.25, 0.9], "float32").reshape(1, 1, 1, 4)
    at_a_tenth = 0.02 - 0.035 * 0.1**0.5
    expected = [at_a_tenth, at_a_tenth, 0.05 - 0.035 * 0.5, 0.05]
    np.testing.assert_allclose(targets.compute_targets(0.05, rates)[0, 0, 0], expected, rtol=1e-5)


def test_tracker_adds_and_omits_comparisons():
    """Group 1 has the higher rate in each stratum, and the lower one in both together."""
    counts, selected = np.array([[800, 200], [200, 800]]), np.array([[640, 180], [20, 160]])
    subgroups = np.repeat(np.arange(4), counts.ravel())
    scores = np.concatenate(
        [np.arange(n) < k for n, k in zip(counts.flat, selected.flat, strict=True)]
    )
    tracker = SelectionRateTracker(counts, 1, (1, 1), np.array([[False, True], [True, True]]))
    tally = tracker.compute_tally(np.float32(4 * scores[:, None] - 2), subgroups)
    differences = np.diff(tracker.compute_excess(tally)[..., 0, 0])[:, 0]
    np.testing.assert_allclose(differences, [0.2 - 0.1, 0.34 - 0.66], atol=1e-4)
