"""The two kinds of update in a training step: gradient descent, and dual ascent."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class DualUpdateConfig:
    """How a dual variable follows the relative violation of its limit.

    Attributes:
        rate: The change in log(variable + offset) at a violation of 1, in one step.
        initial_value: The variable's first value.
        offset: Lets the variable reach 0, and leave it again.
        max_violation: Violations are clipped to [-1, max_violation].
        bounds: The variable's least and greatest value.
    """

    rate: float
    initial_value: float = 0.0
    offset: float = 0.0
    max_violation: float = 1.0
    bounds: tuple[float, float] = (0.0, np.inf)


def update_duals(duals: keras.Variable, violation: tf.Tensor, config: DualUpdateConfig) -> None:
    """Take one step of multiplicative dual ascent. `violation` has the shape of `duals`."""
    factor = tf.exp(config.rate * tf.clip_by_value(violation, -1, config.max_violation))
    duals.assign(tf.clip_by_value((duals + config.offset) * factor - config.offset, *config.bounds))


def apply_gradients(
    optimizer: keras.optimizers.Optimizer,
    tape: tf.GradientTape,
    loss: tf.Tensor,
    weights: list[keras.Variable],
) -> None:
    """Take one step of `optimizer` on the scalar `loss`."""
    replica_count = tf.distribute.get_strategy().num_replicas_in_sync  # gradients are summed
    gradients = tape.gradient(loss, weights, output_gradients=tf.constant(1 / replica_count))
    optimizer.apply(gradients, weights)


def average_over_replicas(statistic: tf.Tensor) -> tf.Tensor:
    """A batch statistic's mean over all replicas, without its gradient."""
    context, statistic = tf.distribute.get_replica_context(), tf.stop_gradient(statistic)
    return context.all_reduce("mean", statistic) if context.num_replicas_in_sync > 1 else statistic
