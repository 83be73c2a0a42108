"""Flip the fewest labels that turn one distribution of a row's class into another."""

import tensorflow as tf


def compute_flips(old: tf.Tensor, new: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """The probability of a flip to each class, given the one-hot `classes`. All are [rows, classes]."""
    gains = tf.maximum(new - old, 0)
    losses = tf.reduce_sum(classes * tf.maximum(1 - new / old, 0), 1, keepdims=True)
    return losses * gains / (tf.reduce_sum(gains, 1, keepdims=True) + 1e-30)
