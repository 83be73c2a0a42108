"""Constraints on a `KeepOrReplace` converter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_fairpre.evaluation.downstream_evaluator import DownstreamEvaluator
from keras_fairpre.layers.encoding import LevelEncoding
from keras_fairpre.schema import count_attributes
from keras_fairpre.tabular.keep_or_replace import KeepOrReplace
from keras_fairpre.tabular.move_rules import MoveRules
from keras_fairpre.training.constraints import Budget, Constraint, Sample
from keras_fairpre.training.tasks import Task
from keras_fairpre.training.updates import DualUpdateConfig

MAX_STATISTICS_ROWS = 50_000  # enough for a level's frequency
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class ConstraintConfig:
    """The tuned numbers of these constraints."""

    cost_per_deviation: float = 0.3  # a number's move costs 1 at one standard deviation
    max_deviations: float = 3  # longer moves cost no more
    change_rate_per_gap: float = 0.33  # a wider gap may change more cells at a low penalty
    change_rate_bounds: tuple[float, float] = (0.01, 0.09)
    initial_change_weight: float = 0.01
    change_weight_bounds: tuple[float, float] = (0.002, 0.018)  # fairness can outgrow the ceiling
    score_variance_weight: float = 2.5  # cross-entropy grows by at least twice a squared error
    max_growth: float = 1.3  # of a level's frequency, during training
    growth_slack: float = 0.0004  # of all rows; lets a very rare level grow at all
    growth_update: DualUpdateConfig = DualUpdateConfig(rate=0.01, offset=0.04, max_violation=3)
    max_pair_ratio: float = 0.01  # of the expected count, for a pair to be implausible
    min_expected_pairs: float = 3  # or the pair's absence shows nothing
    pair_weight: float = 0.1
    pair_rows: int = 96
    pair_ramp: tuple[float, float] = (0.25, 0.2)  # its start and length, as shares of the fit
    min_pair_ramp: float = 0.02


class FittedConstraint(Constraint):
    """A constraint that depends on the training rows."""

    def fit(self, evaluator: DownstreamEvaluator) -> None:
        """Take its statistics from the training rows."""
        raise NotImplementedError


class GroupBudget(Budget):
    """Limits the change of each column group among the rows of single groups."""

    def __init__(self, rules: MoveRules, update_config: DualUpdateConfig) -> None:
        shares = np.outer(
            [limit.max_share for limit in rules.group_limits], rules.limit_shares
        ).ravel()
        super().__init__(shares.tolist(), update_config, "group_budget")
        self.rules = rules

    def measure(self, sample: Sample) -> tf.Tensor:
        rules, inputs = self.rules, sample.original
        current = rules.encoding.encode_one_hot(inputs)
        changes = 1 - rules.encoding.sum_by_group(sample.probabilities * current)
        masks = tf.concat([rules.mask_group_rows(inputs, limit) for limit in rules.group_limits], 1)
        return tf.reshape(tf.transpose(masks / (tf.reduce_sum(masks, 0) + 1e-6)) @ changes, [-1])


class ChangeCost:
    """The mean cost of a row's changes: 1 for a category, and for a number more if it moves far."""

    def __init__(self, converter: KeepOrReplace, config: ConstraintConfig) -> None:
        self.encoding, self.centres = converter.output_encoding, converter.centres
        self.config = config
        self.cell_counts = np.array([count_attributes(g) for g in self.encoding.groups], "float32")
        costs = self.cell_counts - config.cost_per_deviation * converter.is_numeric
        self._base_costs = costs[self.encoding.group_indices].astype("float32")

    def __call__(self, sample: Sample) -> tf.Tensor:
        config, current = self.config, self.encoding.encode_one_hot(sample.original)
        distances = tf.abs(self.centres - self.encoding.sum_within_groups(current * self.centres))
        distance_costs = config.cost_per_deviation * tf.minimum(distances, config.max_deviations)
        costs = (1 - current) * (self._base_costs + distance_costs)
        return tf.reduce_mean(tf.reduce_sum(sample.probabilities * costs, 1))


class ChangePenalty(Constraint):
    """Charges a fixed weight for every change, so that none is made without a reason."""

    def __init__(self, cost: ChangeCost, weight: float) -> None:
        super().__init__("change_penalty")
        self.cost, self.weight = cost, self.add_state("weight", [], weight)

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        return tf.stop_gradient(self.weight) * self.cost(sample)


class AdaptiveChangePenalty(Budget, FittedConstraint):
    """Charges more for changes while the share of all cells that change is above a target rate."""

    def __init__(self, cost: ChangeCost, feature_count: int, rate: float) -> None:
        weight, bounds = cost.config.initial_change_weight, cost.config.change_weight_bounds
        super().__init__(
            1.0, DualUpdateConfig(rate, weight, bounds=bounds), "adaptive_change_penalty"
        )
        self.cost, self._cell_shares = cost, cost.cell_counts / feature_count

    def fit(self, evaluator: DownstreamEvaluator) -> None:
        config, excess = (
            self.cost.config,
            evaluator.measure_training_gap() - evaluator.settings.max_gap,
        )
        self.limits.assign(np.clip(config.change_rate_per_gap * excess, *config.change_rate_bounds))

    def measure(self, sample: Sample) -> tf.Tensor:
        return tf.reduce_sum(sample.change * self._cell_shares)

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        return tf.stop_gradient(self.duals) * self.cost(sample)


class FrequencyGrowthConstraint(Budget, FittedConstraint):
    """Limits each level's growth, so that no rare value becomes a code for the score."""

    def __init__(self, encoding: LevelEncoding, config: ConstraintConfig) -> None:
        super().__init__([1.0] * encoding.level_count, config.growth_update, "frequency_growth")
        self.encoding, self._growth, self._slack = encoding, config.max_growth, config.growth_slack

    def fit(self, evaluator: DownstreamEvaluator) -> None:
        levels = self.encoding.encode_one_hot(evaluator.train[:MAX_STATISTICS_ROWS].to_matrix())
        self.limits.assign(self._growth * np.mean(levels, 0) + self._slack)

    def measure(self, sample: Sample) -> tf.Tensor:
        return tf.reduce_mean(sample.probabilities, 0)


class ScoreVariancePenalty(Constraint):
    """Penalises the variance that moves add to a row's score.

    A straight-through gradient is linear in the move, so it can't tell a certain short move from a
    rare long one with the same mean. This adds the square that it misses.

    Args:
        converter: The feature converter.
        compute_logits: The upstream model, from a sample's value to [rows, outputs].
        task: Turns logits into scores.
        weight: Of the penalty.
    """

    def __init__(
        self,
        converter: KeepOrReplace,
        compute_logits: Callable[[tf.Tensor], tf.Tensor],
        task: Task,
        weight: float,
    ) -> None:
        super().__init__("score_variance")
        self._compute_effects, self._compute_logits = (
            converter.compute_level_effects,
            compute_logits,
        )
        self._task, self._weight = task, weight

    def compute_squared_effects(self, sample: Sample) -> tf.Tensor:
        """[rows, levels]: how far each level, in place of the drawn one, moves the highest score."""
        task, value = self._task, tf.stop_gradient(sample.value)
        with tf.GradientTape() as tape:
            tape.watch(value)
            score = tf.reduce_max(
                task.compute_scores(self._compute_logits(value)), 1, keepdims=True
            )
        moved_scores = score + self._compute_effects(sample, tape.gradient(score, value))
        return tf.stop_gradient(tf.square(task.scale_score(moved_scores) - task.scale_score(score)))

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        squares = self.compute_squared_effects(sample)
        return self._weight * tf.reduce_mean(tf.reduce_sum(sample.probabilities * squares, 1))


class ImplausiblePairPenalty(FittedConstraint):
    """Penalises pairs of levels that independence would produce, but the table hardly holds.

    It starts late, since a plausible change of several cells often begins as an implausible one.
    """

    def __init__(
        self,
        mutable: LevelEncoding,
        immutable: LevelEncoding,
        config: ConstraintConfig,
        step_count: int,
    ) -> None:
        super().__init__("implausible_pairs")
        self.mutable, self.immutable, self.config = mutable, immutable, config
        self._step_count, self.progress = step_count, self.add_state("progress", [])
        shape = [mutable.level_count + immutable.level_count, mutable.level_count]
        self.pair_weights = self.add_state("pair_weights", shape)

    def fit(self, evaluator: DownstreamEvaluator) -> None:
        mutable, config, inputs = self.mutable, self.config, evaluator.train.to_matrix()
        counts = np.zeros(self.pair_weights.shape)
        for chunk in np.split(inputs, range(_CHUNK_ROWS, len(inputs), _CHUNK_ROWS)):
            levels = np.hstack(
                [mutable.encode_one_hot(chunk), self.immutable.encode_one_hot(chunk)]
            )
            counts += levels.T @ levels[:, : mutable.level_count]
        expected = len(inputs) * np.outer(
            np.r_[mutable.shares, self.immutable.shares], mutable.shares
        )
        is_rare = counts <= config.max_pair_ratio * expected
        weights = 2.0 * (is_rare & (expected >= config.min_expected_pairs))
        # A pair of mutable levels is met from both of its ends.
        weights[: mutable.level_count] *= (1 - mutable.membership @ mutable.membership.T) / 2
        self.pair_weights.assign(weights)

    def update(self, sample: Sample) -> None:
        self.progress.assign_add(1 / self._step_count)

    def compute_penalty(self, sample: Sample) -> tf.Tensor:
        config, (start, length) = self.config, self.config.pair_ramp
        # Its cost grows with the square of the levels, so it reads only part of the batch.
        probabilities, inputs = (
            t[: config.pair_rows] for t in (sample.probabilities, sample.original)
        )
        levels = [2 * probabilities, self.immutable.encode_one_hot(inputs)]
        slopes = tf.stop_gradient(tf.concat(levels, 1) @ self.pair_weights)
        ramp = tf.clip_by_value((self.progress - start) / length, config.min_pair_ramp, 1)
        penalty = tf.reduce_mean(tf.reduce_sum(slopes * probabilities, 1))
        return tf.stop_gradient(ramp) * config.pair_weight * penalty
