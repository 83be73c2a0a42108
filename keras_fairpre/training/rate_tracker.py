"""Track each subgroup's selection rate at a series of score thresholds."""

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.prebuilt_layer import PrebuiltLayer
from keras_fairpre.training.updates import average_over_replicas

THRESHOLD_COUNT = 32
_THRESHOLD_RATE = 0.05  # the weight of one batch's quantiles
_IGNORED_NOISE = 0.02  # a rate's standard error counts only beyond this
_OVERSAMPLING = 4  # another model's gap may peak between two thresholds


class SelectionRateTracker(PrebuiltLayer):
    """Running selection rates of the upstream model, at thresholds that follow its quantiles.

    A tally has shape [comparisons, groups, outputs, thresholds + 1]: each group's share of the rows
    above each threshold, and then its whole share.

    Args:
        subgroup_counts: The training rows of each subgroup, of shape [strata, groups].
        output_count: The number of scores in a row.
        rates: The weight of one batch in the fast tally, and in the slow one.
        comparisons: A mask of shape [strata, comparisons]. None compares each stratum by itself.
    """

    def __init__(
        self,
        subgroup_counts: np.ndarray,
        output_count: int,
        rates: tuple[float, float],
        comparisons: np.ndarray | None = None,
    ) -> None:
        super().__init__("tracker")
        self._rates = np.array(rates, "float32").reshape(2, 1, 1, 1, 1)
        self.subgroup_shape, self.subgroup_count = subgroup_counts.shape, subgroup_counts.size
        identity = np.eye(len(subgroup_counts))
        comparisons = identity if comparisons is None else comparisons
        self._comparisons = None if np.array_equal(comparisons, identity) else comparisons
        self.counts = counts = (comparisons.T @ subgroup_counts)[..., None, None]
        self.shape = counts.shape[:2]
        self.shares = (counts / subgroup_counts.sum()).astype("float32")
        self.stratum_shares = (counts / counts.sum(1, keepdims=True).clip(1)).astype("float32")
        standard_errors = (0.5 / np.sqrt(counts.clip(1e-3))).astype("float32")
        self._noise = np.maximum(standard_errors - _IGNORED_NOISE, 0)
        self.thresholds = self.add_state("thresholds", [output_count, THRESHOLD_COUNT])
        self.thresholds.assign(np.tile(np.linspace(-1, 1, THRESHOLD_COUNT), (output_count, 1)))
        self.tallies = self.add_state(
            "tallies", [2, *self.shape, output_count, THRESHOLD_COUNT + 1]
        )

    def sum_by_comparison(self, values: tf.Tensor) -> tf.Tensor:
        """Turn `values` of shape [n, subgroups] into [n, comparisons * groups]."""
        if self._comparisons is None:
            return values
        return values @ np.kron(self._comparisons, np.eye(self.shape[1])).astype("float32")

    def compute_tally(self, scores: tf.Tensor, subgroups: tf.Tensor) -> tf.Tensor:
        """The tally of one batch of `scores`, [rows, outputs], and `subgroups`, [rows]."""
        is_above = tf.cast(scores[..., None] > self.thresholds, "float32")
        is_above = tf.concat([is_above, tf.ones_like(is_above[..., :1])], -1)
        membership = self.sum_by_comparison(tf.one_hot(subgroups, self.subgroup_count))
        totals = tf.einsum("bc,bok->cok", membership, is_above)
        return tf.reshape(totals, self.tallies.shape[1:]) / tf.cast(tf.shape(scores)[0], "float32")

    def update(self, scores: tf.Tensor, subgroups: tf.Tensor) -> None:
        """Add a batch to both running tallies, and move the thresholds toward its quantiles."""
        tally = average_over_replicas(self.compute_tally(scores, subgroups))
        self.tallies.assign_add(self._rates * (tally - self.tallies))
        fractions = (np.arange(THRESHOLD_COUNT, dtype="float32") + 0.5) / THRESHOLD_COUNT
        ranks = tf.cast(fractions * tf.cast(tf.shape(scores)[0], "float32"), "int32")
        quantiles = average_over_replicas(tf.gather(tf.sort(tf.transpose(scores)), ranks, axis=1))
        self.thresholds.assign_add(_THRESHOLD_RATE * (quantiles - self.thresholds))

    def measure_excess(self, scores: np.ndarray, subgroups: np.ndarray) -> np.ndarray:
        """Another model's `compute_excess`: the largest near each threshold's quantile."""
        count = _OVERSAMPLING * THRESHOLD_COUNT
        histogram = np.zeros((self.subgroup_count, scores.shape[1], count + 1), "float32")
        for output, column in enumerate(scores.T):
            bins = np.searchsorted(np.quantile(column, (np.arange(count) + 0.5) / count), column)
            np.add.at(histogram[:, output], (subgroups, bins), 1)
        histogram = self.sum_by_comparison(histogram.T).T
        tally = np.roll(np.cumsum(histogram[..., ::-1], -1)[..., ::-1], -1, -1)
        excess = self.compute_excess(tally.reshape(*self.shape, *tally.shape[1:])).numpy()
        nearby = excess.reshape(*excess.shape[:-1], THRESHOLD_COUNT, -1)
        return np.take_along_axis(nearby, np.abs(nearby).argmax(-1, keepdims=True), -1)[..., 0]

    def compute_soft_selection(self, scores: tf.Tensor) -> tf.Tensor:
        """How far each score is above each threshold, in [0, 1]: [rows, outputs, thresholds]."""
        thresholds = tf.stop_gradient(self.thresholds)
        steps = thresholds[:, 1:] - thresholds[:, :-1]
        spacing = (tf.concat([steps[:, :1], steps], 1) + tf.concat([steps, steps[:, -1:]], 1)) / 2
        # The mean step keeps a gradient where thresholds coincide.
        temperature = 0.5 * spacing + 0.3 * tf.reduce_mean(steps, 1, keepdims=True)
        return tf.sigmoid((scores[..., None] - thresholds) / (temperature + 1e-3))

    def compute_pooled_rates(self) -> tf.Tensor:
        """Each comparison's rate by the slow tally: [comparisons, 1, outputs, thresholds]."""
        pooled = tf.reduce_sum(self.tallies[1], 1, keepdims=True)
        return pooled[..., :-1] / (pooled[..., -1:] + 1e-9)

    def compute_excess(self, tally: tf.Tensor) -> tf.Tensor:
        """Each subgroup's rate less the pooled one: [comparisons, groups, outputs, thresholds]."""
        pooled = tf.reduce_sum(tally, 1, keepdims=True)
        expected = tally[..., -1:] * pooled[..., :-1] / (pooled[..., -1:] + 1e-9)
        return (tally[..., :-1] - expected) / (tally[..., -1:] + 1e-6)

    def compute_gaps(self, excess: tf.Tensor) -> tf.Tensor:
        """Each subgroup's largest difference, beyond noise, from another of its stratum."""
        low, high = excess - self._noise, excess + self._noise
        advantage = low - tf.reduce_min(high, 1, keepdims=True)
        return tf.nn.relu(tf.maximum(advantage, tf.reduce_max(low, 1, keepdims=True) - high))


class GapMetric(keras.metrics.Metric):
    """The upstream model's gap over an epoch."""

    def __init__(self, tracker: SelectionRateTracker) -> None:
        super().__init__(name="gap")
        self._get_tracker = lambda: tracker  # a closure, or Keras would reset its variables too
        self.tally = self.add_variable(tracker.tallies.shape[1:], "zeros", name="tally")

    def update_state(self, scores: tf.Tensor, subgroups: tf.Tensor) -> None:
        self.tally.assign_add(self._get_tracker().compute_tally(scores, subgroups))

    def result(self) -> tf.Tensor:
        tracker, tally = self._get_tracker(), tf.convert_to_tensor(self.tally)
        return tf.reduce_max(tracker.compute_gaps(tracker.compute_excess(tally)))
