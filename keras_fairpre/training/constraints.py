"""Constraints on a converter. Each adds a penalty to its loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_fairpre.layers.prebuilt_layer import PrebuiltLayer
from keras_fairpre.training.updates import DualUpdateConfig, average_over_replicas, update_duals


class Sample(NamedTuple):
    """A converted batch."""

    value: tf.Tensor  # what the upstream model reads
    change: tf.Tensor  # [budgets]: the mean change of everything that has a budget
    probabilities: tf.Tensor = None  # [rows, levels], if the converter has levels
    original: tf.Tensor = None  # what the converter read
    subgroups: tf.Tensor = None  # [rows]


class Constraint(PrebuiltLayer):
    """A penalty on converted batches, which may have state."""

    def update(self, sample: Sample) -> None:
        """Update the state, once in each step."""

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        """The scalar to add to the converter's loss."""
        raise NotImplementedError


class Budget(Constraint):
    """Holds each element of a measure under its limit, by a dual variable that rises and falls.

    The measure is the sample's mean change, unless a subclass overrides `measure`.

    Args:
        limits: One for each element of the measure.
        config: How the dual variables move.
        name: The stored name.
    """

    def __init__(
        self, limits: Sequence[float] | float, config: DualUpdateConfig, name: str = "budget"
    ) -> None:
        super().__init__(name)
        self.config, self.limits = config, self.add_setting("limits", limits)
        self.duals = self.add_state("duals", np.shape(limits), config.initial_value)

    def measure(self, sample: Sample) -> tf.Tensor:
        """What is limited, in the shape of `limits`."""
        return sample.change

    def update(self, sample: Sample) -> None:
        violation = average_over_replicas(self.measure(sample)) / (self.limits + 1e-6) - 1
        update_duals(self.duals, violation, self.config)

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        return tf.reduce_sum(tf.stop_gradient(self.duals) * self.measure(sample))


class HingeBudget(Budget):
    """The paper's budget: only an excess is penalised, and the dual variables only rise."""

    def update(self, sample: Sample) -> None:
        excess = tf.nn.relu(average_over_replicas(sample.change) - self.limits)
        self.duals.assign_add(self.config.rate * excess)

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        return tf.reduce_sum(tf.stop_gradient(self.duals) * tf.nn.relu(sample.change - self.limits))
