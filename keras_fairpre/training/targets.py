"""The gaps that training aims at, for each comparison and threshold."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_fairpre.schema import Schema
from keras_fairpre.settings import Settings


@dataclass(frozen=True)
class RatioConfig:
    """How far under the gap that `min_impact_ratio` allows training aims."""

    margin: float = 0.035  # times the root of the selection rate, as a rate's sampling error is
    min_share: float = 0.25  # of the allowed gap, however large the margin


@dataclass(frozen=True, eq=False)
class GapTargets:
    """What a `ThresholdCritic` compares, and how closely.

    Attributes:
        gap: The target of `max_gap`.
        comparisons: A mask of shape [strata, comparisons]. None compares each stratum by itself.
        overall_gaps: Shape [comparisons]: a target in place of `gap`, or NaN.
        ends: A mask of shape [outputs, 2]: whether a ratio is held among the highest scores, and
            among the lowest. None holds no ratio.
    """

    gap: float
    comparisons: np.ndarray | None = None
    overall_gaps: np.ndarray | float = np.nan
    ends: np.ndarray | None = None
    min_impact_ratio: float = 0.0
    min_selection_rate: float = 0.0
    config: RatioConfig = RatioConfig()

    @classmethod
    def from_settings(cls, settings: Settings, schema: Schema, gap: float) -> GapTargets:
        """The targets of the owner's goals, where `gap` is that of `max_gap`."""
        criterion = settings.get_criterion()
        is_compared = schema.mask_compared_strata(criterion)
        comparisons = np.eye(len(is_compared), dtype=bool)[:, is_compared]
        overall_gaps = np.full(comparisons.shape[1], np.nan)
        if settings.max_overall_gap is not None:
            bands = schema.get_stratum_bands(criterion)
            overall = bands[:, None] == np.unique(bands[is_compared])
            target = settings.max_overall_gap * gap / settings.max_gap
            comparisons = np.hstack([comparisons, overall])
            overall_gaps = np.r_[overall_gaps, [target] * overall.shape[1]]
        ends = schema.mask_selected_ends(settings.positive) if settings.has_ratio_goal else None
        scale = schema.groups.reliability  # training compares the groups as they were drawn
        overall_gaps = scale * overall_gaps.reshape(-1, 1, 1, 1)
        ratio = 1 - scale * (1 - settings.min_impact_ratio), settings.min_selection_rate
        return cls(scale * gap, comparisons, overall_gaps, ends, *ratio)

    def compute_targets(self, gap: tf.Tensor, rates: tf.Tensor) -> tf.Tensor:
        """The targets, given each comparison's share of rows above each threshold.

        Args:
            gap: The present value of `gap`, which can change without recompiling.
            rates: Shape [comparisons, 1, outputs, thresholds].
        """
        overall_gaps = np.asarray(self.overall_gaps, "float32")
        targets = tf.where(np.isnan(overall_gaps), gap, overall_gaps)
        if self.ends is None:
            return targets
        for is_held, share in zip(self.ends.T, (rates, 1 - rates), strict=True):
            selected = tf.maximum(share, self.min_selection_rate)
            allowed = (1 - self.min_impact_ratio) * selected
            aimed = tf.maximum(
                allowed - self.config.margin * selected**0.5, self.config.min_share * allowed
            )
            targets = tf.minimum(targets, tf.where(is_held[:, None], aimed, 1.0))
        return targets
