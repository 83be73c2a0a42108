"""Critics measure how much the upstream model's scores depend on the group."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from keras_fairpre.layers.noise import draw_uniform
from keras_fairpre.layers.prebuilt_layer import PrebuiltLayer
from keras_fairpre.schema import generate_salts
from keras_fairpre.training.rate_tracker import SelectionRateTracker
from keras_fairpre.training.targets import GapTargets
from keras_fairpre.training.updates import DualUpdateConfig, update_duals


@dataclass(frozen=True)
class CriticConfig:
    """The tuned numbers of a `ThresholdCritic`."""

    initial_weight: float
    max_log_change: float  # of a fairness weight over a whole fit; 0 fixes the weights
    relaxation_weight: float = 1.0  # scales a downstream model's correction if it relaxes the goal
    correction_weight: float = 0.5  # of one downstream model's correction, which is noisy
    tally_rates: tuple[float, float] = (0.1, 0.01)  # fast for the gradient, slow for the weights
    max_rate: float = 0.02  # keeps a short fit's weights from oscillating
    weight_bounds: tuple[float, float] = (0.01, 50.0)
    gap_scale: float = 0.035  # weights move at the full rate from this far off the target
    small_subgroup_rows: int = 50  # so few rows could be memorised, and count half
    total_emphasis: float = 4.0  # of all subgroups together

    def fix_weight(self, weight: float | None) -> CriticConfig:
        """A copy whose weights stay at `weight`, unless that is None."""
        return self if weight is None else CriticConfig(weight, 0, tally_rates=self.tally_rates)


class ThresholdCritic(PrebuiltLayer):
    """Linear in smooth thresholds of the score, with each subgroup's running excess as weights.

    The fairness weights are dual variables, one for each subgroup and threshold.

    Args:
        subgroup_counts: The training rows of each subgroup, of shape [strata, groups].
        output_count: The number of scores in a row.
        targets: A weight rises while its gap is above its target, and falls while it is below.
        config: The tuned numbers.
        step_count: The length of the fit.
    """

    def __init__(
        self,
        subgroup_counts: np.ndarray,
        output_count: int,
        targets: GapTargets,
        config: CriticConfig,
        step_count: int,
    ) -> None:
        super().__init__("critic")
        self.config, self._targets, initial_weight = config, targets, config.initial_weight
        self.tracker = tracker = SelectionRateTracker(
            subgroup_counts, output_count, config.tally_rates, targets.comparisons
        )
        shape = [*tracker.shape, *tracker.thresholds.shape]
        self.target_gap = self.add_setting("target_gap", targets.gap)
        self.correction = self.add_state("correction", shape)  # downstream less upstream excess
        self.duals = self.add_state("duals", shape, initial_weight)
        low, high = config.weight_bounds
        self._dual_config = DualUpdateConfig(
            rate=min(config.max_log_change / step_count, config.max_rate),
            bounds=(min(low, initial_weight), max(high, initial_weight)),
        )
        reliability = tracker.counts / (tracker.counts + config.small_subgroup_rows)
        emphasis = reliability / reliability.sum() * config.total_emphasis
        self._emphasis = emphasis.astype("float32")

    @property
    def fairness_weight(self) -> tf.Tensor:
        """The geometric mean of the weights, which one difficult threshold does not dominate."""
        return tf.exp(tf.reduce_mean(tf.math.log(self.duals + 1e-12)))

    def update(self, is_active: tf.Tensor) -> None:
        """Update the weights. `is_active` is 0.0 during the warm-up, and then 1.0."""
        gaps = self.tracker.compute_gaps(self.compute_running_excess() + self.correction)
        targets = self._compute_targets()
        violation = (gaps - targets) / tf.minimum(targets, self.config.gap_scale)
        update_duals(self.duals, is_active * violation, self._dual_config)

    def _compute_targets(self) -> tf.Tensor:
        rates = self.tracker.compute_pooled_rates()
        return self._targets.compute_targets(tf.convert_to_tensor(self.target_gap), rates)

    def compute_running_excess(self) -> tf.Tensor:
        """The upstream model's excess selection rates, by the slow tally."""
        return self.tracker.compute_excess(self.tracker.tallies[1])

    def recalibrate(
        self, model_scores: Sequence[np.ndarray], subgroups: np.ndarray, upstream_excess: tf.Tensor
    ) -> None:
        """Move the correction toward the error of `upstream_excess` for a downstream model.

        That is the first of `model_scores`. Another counts where the impact ratio sets the target
        and its excess is larger.
        """
        excess, *others = (self.tracker.measure_excess(s, subgroups) for s in model_scores)
        is_ratio_target = np.asarray(self._compute_targets() < self.target_gap)
        for other in others:
            excess = np.where(is_ratio_target & (abs(other) > abs(excess)), other, excess)
        error = excess - upstream_excess
        error = tf.where(error * upstream_excess < 0, self.config.relaxation_weight * error, error)
        self.correction.assign_add(self.config.correction_weight * (error - self.correction))

    def compute_penalty(self, scores: tf.Tensor, membership: tf.Tensor) -> tf.Tensor:
        """The penalty, [rows], given each row's subgroup probabilities, [rows, subgroups]."""
        tracker = self.tracker
        excess = tracker.compute_excess(tracker.tallies[0]) + self.correction
        # An excess counts relative to its target, or a tail's small one would need huge weights.
        slopes = self.duals * self._emphasis * excess * (self.target_gap / self._compute_targets())
        # The stratum's pooled rate moves too.
        slopes -= tracker.stratum_shares * tf.reduce_sum(slopes, 1, keepdims=True)
        weights = tf.reshape(slopes / np.maximum(tracker.shares, 1e-9), [tracker.shares.size, -1])
        selection = tf.reshape(tracker.compute_soft_selection(scores), [-1, weights.shape[1]])
        membership = tracker.sum_by_comparison(membership)
        return tf.reduce_mean((membership @ tf.stop_gradient(weights)) * selection, 1)


class NeuralCritic(PrebuiltLayer):
    """The paper's dual estimate of the χ² divergence between the score and the group.

    Args:
        tracker: Only feeds the `gap` metric.
        network: Maps [rows, outputs + groups + strata] to [rows, 1].
        fairness_weight: The fixed weight of the estimate in the converter's loss.
    """

    def __init__(
        self, tracker: SelectionRateTracker, network: keras.Model, fairness_weight: float
    ) -> None:
        super().__init__("critic")
        self.tracker, self.network, self.fairness_weight = tracker, network, fairness_weight

    def update(self, is_active: tf.Tensor) -> None:
        """Do nothing, since the weight is fixed."""

    def estimate_dependence(
        self, predictions: tf.Tensor, subgroups: tf.Tensor, keys: tf.Tensor
    ) -> tf.Tensor:
        """R_V. Each row counts with its own group, and with one redrawn within its stratum."""
        stratum_count, group_count = self.tracker.shape
        strata, groups = subgroups // group_count, subgroups % group_count
        cumulative = tf.gather(np.cumsum(self.tracker.stratum_shares[..., 0, 0], 1), strata)
        is_passed = cumulative[:, :-1] < draw_uniform(keys, generate_salts(1, 4))
        inputs = [
            tf.concat(
                [predictions, tf.one_hot(g, group_count), tf.one_hot(strata, stratum_count)], 1
            )
            for g in (groups, tf.reduce_sum(tf.cast(is_passed, "int32"), 1))
        ]
        return estimate_chi_squared(*tf.split(self.network(tf.concat(inputs, 0), training=True), 2))


def estimate_chi_squared(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """A lower bound on the χ² divergence of two samples, from a critic's values on each."""
    return tf.reduce_mean(first) - tf.reduce_mean(tf.square(second) / 4 + second)
