"""The bilevel gradient, against finite differences of an inner problem that is solved exactly.

Six kinds of row each move to one of four levels. The best model gives each level its mean label.
"""

import numpy as np
import pytest
import tensorflow as tf

from keras_fairpre.schema import CategoryColumn
from keras_fairpre.training.critics import CriticConfig, ThresholdCritic
from keras_fairpre.training.objectives import (
    LastLayerObjective,
    ObjectiveConfig,
    compute_retraining_term,
)
from keras_fairpre.training.targets import GapTargets
from keras_fairpre.training.tasks import create_task

RNG = np.random.default_rng(0)
GROUP = np.array([1.0, 1, 1, -1, -1, -1])
MOVE_LOGITS = RNG.normal(size=(6, 4))
LABELS = {
    0: RNG.normal(size=(6, 1)),
    2: RNG.uniform(0.1, 0.9, (6, 1)),
    3: RNG.dirichlet(np.ones(3), 6),
}


def compute_best_logits(probabilities, labels, class_count):
    mean = probabilities.T @ labels / probabilities.sum(0)[:, None]
    if class_count == 0:
        return mean
    return np.log(mean / (1 - mean) if class_count == 2 else mean)


def compute_outer_loss(task, target, group, logits):
    scores = task.compute_scores(logits)[:, 0]
    return task.compute_loss(target, logits) + 0.7 * group * tf.sigmoid(scores)


def enumerate_moves(class_count):
    """Each row with each level: the target, the group, and the level."""
    targets = np.repeat(LABELS[class_count][::-1], 4, 0)
    return targets, np.repeat(GROUP, 4), np.tile(np.arange(4), 6)


def compute_retrained_loss(probabilities, labels, class_count):
    target, group, level = enumerate_moves(class_count)
    logits = tf.constant(compute_best_logits(probabilities, labels, class_count)[level])
    losses = compute_outer_loss(create_task(class_count), target, group, logits)
    return float(probabilities.ravel() @ losses.numpy()) / 6


def compute_mean_gradient(probabilities, labels, class_count):
    """The outer loss's gradient in the logits, averaged within each level."""
    task, (target, group, level) = create_task(class_count), enumerate_moves(class_count)
    logits = tf.Variable(compute_best_logits(probabilities, labels, class_count))
    with tf.GradientTape() as tape:
        losses = compute_outer_loss(task, target, group, tf.gather(logits, level))
        loss = probabilities.ravel() * losses
    gradient = tf.convert_to_tensor(tape.gradient(loss, logits)).numpy()
    return gradient / probabilities.sum(0)[:, None]


def softmax(logits):
    return tf.nn.softmax(logits).numpy()


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_gradient_is_exact_with_enumerated_draws_and_no_damping(differentiate, class_count):
    task, (target, group, level) = create_task(class_count), enumerate_moves(class_count)
    start_labels, start = LABELS[class_count], softmax(MOVE_LOGITS)
    move_logits, labels = tf.Variable(MOVE_LOGITS), tf.Variable(start_labels)
    logits = tf.constant(compute_best_logits(start, start_labels, class_count)[level])
    gradient = compute_mean_gradient(start, start_labels, class_count)[level]
    with tf.GradientTape(persistent=True) as tape:
        weights = tf.reshape(tf.nn.softmax(move_logits), [-1]) / 6
        fixed_loss = tf.reduce_sum(weights * compute_outer_loss(task, target, group, logits))
        term = compute_retraining_term(task, gradient, tf.repeat(labels, 4, 0), logits, damping=0)
        loss = fixed_loss + tf.reduce_sum(weights * term)
    expected = differentiate(
        lambda z: compute_retrained_loss(softmax(z), start_labels, class_count), MOVE_LOGITS
    )
    np.testing.assert_allclose(tape.gradient(loss, move_logits), expected, atol=1e-8)
    assert np.abs(tape.gradient(fixed_loss, move_logits) - expected).max() > 1e-3
    expected = differentiate(lambda y: compute_retrained_loss(start, y, class_count), start_labels)
    np.testing.assert_allclose(tape.gradient(loss, labels), expected, atol=1e-8)


def test_sampled_gradient_has_the_direction_of_the_exact_one(
    differentiate, make_linear_converter, sample_rows
):
    kind = CategoryColumn("kind", [0] + [1 / 6] * 6, list("abcdef"), {})
    level = CategoryColumn("level", [0] + [0.25] * 4, list("wxyz"), {})
    converter = make_linear_converter([kind], [level])
    network, (start, bias) = converter.network, converter.network.get_weights()
    start[-6:, -4:] = 0.5 * MOVE_LOGITS
    start[-6:, -4:] -= 4.5 * np.eye(4)[np.arange(6) % 4]  # cancels most of the keep odds
    inputs = np.c_[np.arange(1.0, 7), np.arange(6) % 4 + 1, np.zeros(6)]

    def compute_probabilities(kernel):
        network.set_weights([kernel, bias])
        return np.array(
            converter.compute_probabilities(inputs, network, converter.is_selected, False), float
        )[:, -4:]

    expected = differentiate(
        lambda kernel: compute_retrained_loss(compute_probabilities(kernel), LABELS[2], 2),
        start,
        1e-2,
    ).ravel()
    arguments, task, copy_count = (
        (compute_probabilities(start), LABELS[2], 2),
        create_task(2),
        20_000,
    )
    table = np.c_[compute_best_logits(*arguments), compute_mean_gradient(*arguments)]
    target, labels, group = (
        np.repeat(v, copy_count, 0).astype("float32") for v in (LABELS[2][::-1], LABELS[2], GROUP)
    )
    with tf.GradientTape() as tape:
        sample = sample_rows(converter, np.repeat(inputs, copy_count, 0))
        logits, gradient = tf.split((sample.value[:, -4:] + 0.25) @ table.astype("float32"), 2, 1)
        term = compute_retraining_term(task, gradient, labels, logits, ObjectiveConfig().damping)
        loss = tf.reduce_mean(compute_outer_loss(task, target, group, logits) + term)
    sampled = tape.gradient(loss, network.trainable_weights)[0].numpy().ravel()
    assert sampled @ expected / np.linalg.norm(sampled) / np.linalg.norm(expected) > 0.85


def test_last_layer_adjoint_matches_refitting_the_layer(differentiate):
    rng, task = np.random.default_rng(0), create_task(2)
    start, target, labels = rng.normal(size=(12, 2)), rng.random((12, 1)), rng.random((12, 1))

    def fit_last_layer(features):
        design, weights = np.c_[features, np.ones(12)], np.zeros((3, 1))
        for _ in range(20):
            mean = 1 / (1 + np.exp(-design @ weights))
            hessian = design.T @ (mean * (1 - mean) * design)
            weights += np.linalg.solve(hessian, design.T @ (labels - mean))
        return weights

    def compute_loss(features):
        logits = np.c_[features, np.ones(12)] @ fit_last_layer(features)
        return float(np.mean(task.compute_loss(target, logits)))

    critic = ThresholdCritic(np.array([[6, 6]]), 1, GapTargets(0.05), CriticConfig(0, 0), 1)
    objective = LastLayerObjective(task, critic, ObjectiveConfig(damping=0, ridge=0), 2, True)
    features, weights = tf.Variable(start, dtype="float32"), fit_last_layer(start).astype("float32")
    batch = {"subgroup": np.arange(12) % 2, "fair": target.astype("float32")}
    with tf.GradientTape() as tape:
        outputs = tf.concat([features @ weights[:2] + weights[2], features], 1)
        loss = objective.compute_outer_loss(batch, labels.astype("float32"), outputs)
    expected = differentiate(compute_loss, start)
    np.testing.assert_allclose(tape.gradient(loss, features), expected, atol=1e-6)
