"""Constraints on a `PixelConverter`."""

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.training.constraints import Constraint, Sample
from keras_fairpre.training.critics import estimate_chi_squared
from keras_fairpre.training.updates import apply_gradients, average_over_replicas


class MeanImagePenalty(Constraint):
    """Penalises the distance between the groups' mean converted images, within each stratum.

    Without it the converter gives each group a pattern, which the simplest downstream model finds.

    Args:
        shape: The number of strata, and of groups.
        pixel_count: The number of values in an image.
        weight: Of the squared distance, over the pixels' variance.
        rate: The weight of one batch in the running means.
    """

    def __init__(
        self, shape: tuple[int, ...], pixel_count: int, weight: float, rate: float
    ) -> None:
        super().__init__("mean_images")
        self._shape, self._pixel_count, self._weight, self._rate = shape, pixel_count, weight, rate
        # For each subgroup: its pixels, then their mean square, then its share of the batch.
        self.sums = self.add_state("sums", [int(np.prod(shape)), pixel_count + 2])

    def update(self, sample: Sample) -> None:
        pixels = tf.reshape(sample.value, [-1, self._pixel_count])
        squares = tf.reduce_mean(tf.square(pixels), 1, keepdims=True)
        membership = tf.one_hot(sample.subgroups, self.sums.shape[0])
        shares = tf.transpose(membership / tf.cast(tf.shape(pixels)[0], "float32"))
        sums = average_over_replicas(
            shares @ tf.concat([pixels, squares, tf.ones_like(squares)], 1)
        )
        self.sums.assign_add(self._rate * (sums - self.sums))

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        """Linear in the batch, with the gradient of the running means' squared distance."""
        sums = tf.reshape(self.sums, [*self._shape, -1])
        totals = sums, tf.reduce_sum(sums, 1, keepdims=True), tf.reduce_sum(sums, [0, 1])
        subgroup, stratum, overall = (t[..., :-1] / (t[..., -1:] + 1e-9) for t in totals)
        variance = overall[-1] - tf.reduce_mean(tf.square(overall[:-1])) + 1e-4
        slopes = tf.reshape((subgroup - stratum)[..., :-1], [-1, self._pixel_count]) / variance
        pixels = tf.reshape(sample.value, [-1, self._pixel_count])
        products = tf.stop_gradient(tf.gather(slopes, sample.subgroups)) * pixels
        return 2 * self._weight * tf.reduce_mean(products)


class RealismPenalty(Constraint):
    """Penalises the χ² divergence of converted from real images, as the paper's Algorithm 2 does."""

    def __init__(self, network: keras.Model, optimizer: keras.Optimizer, weight: float) -> None:
        super().__init__("realism")
        self.network, self.optimizer, self._weight = network, optimizer, weight
        optimizer.build(network.trainable_weights)

    def update(self, sample: Sample) -> None:
        with tf.GradientTape() as tape:
            loss = -self._estimate_divergence(sample)
        apply_gradients(self.optimizer, tape, loss, self.network.trainable_weights)

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        return self._weight * self._estimate_divergence(sample)

    def _estimate_divergence(self, sample: Sample) -> tf.Tensor:
        real, converted = (self.network(x, training=True) for x in (sample.original, sample.value))
        return estimate_chi_squared(real, converted)


class SquaredChangePenalty(Constraint):
    """Penalises the pixels' mean squared change, which spreads a change over what the label shows in."""

    def __init__(self, weight: float) -> None:
        super().__init__("squared_change")
        self._weight = weight

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        return self._weight * tf.reduce_mean(tf.square(sample.value - sample.original))


class OffsetPenalty(Constraint):
    """Holds each image's change near its group's offset, since other patterns would show the group."""

    def __init__(self, weight: float) -> None:
        super().__init__("offsets")
        self._weight = weight
        self.offsets: np.ndarray | None = None  # [groups, *image_shape]; each fit sets them

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        if self.offsets is None:
            return tf.constant(0.0)
        expected = sample.original + tf.gather(self.offsets, sample.subgroups % len(self.offsets))
        return self._weight * tf.reduce_mean(tf.square(sample.value - expected))
