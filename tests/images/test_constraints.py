"""Each constraint on an image converter, against finite differences or a value computed by hand."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_fairpre.images.constraints import MeanImagePenalty, RealismPenalty
from keras_fairpre.training.constraints import Sample


def test_mean_image_penalty_has_the_gradient_of_the_squared_distance(differentiate):
    start, groups = np.random.default_rng(0).random((8, 4)), np.repeat([0, 1], [6, 2])
    variance = start.var(0).mean() + 1e-4

    def compute_distance(pixels):
        means = np.array([pixels[groups == group].mean(0) for group in groups])
        return 30 * np.mean((means - pixels.mean(0)) ** 2) / variance

    constraint, pixels = MeanImagePenalty((1, 2), 4, 30, 1), tf.Variable(start, dtype="float32")
    constraint.update(sample := Sample(pixels, None, subgroups=groups))
    with tf.GradientTape() as tape:
        penalty = constraint.compute_penalty(sample)
    expected = differentiate(compute_distance, start)
    np.testing.assert_allclose(tape.gradient(penalty, pixels), expected, rtol=1e-3)


def test_realism_critic_ascends_the_divergence():
    head = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    network = keras.Sequential([keras.Input((1,)), head])
    constraint = RealismPenalty(network, keras.optimizers.SGD(0.5), weight=3)
    sample = Sample(tf.constant([[1.0]]), None, original=tf.constant([[2.0]]))
    constraint.update(sample)  # the estimate is 2 w - (w² / 4 + w), whose slope at 0 is 1
    assert float(constraint.compute_penalty(sample)) == pytest.approx(3 * (0.5 - 0.25 / 4))
