"""Detect scores on another scale than the fitted ones.

Every rule compares row counts, which add up across chunks. The rules use only operators, so that
NumPy and the exported graph run the same code: `Any` is an array or a tensor.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from keras_fairpre.adjuster.steps import compute_mixture_quantiles

_FAR_WIDTHS = 10  # a Pareto tail of index 1 gets this far in under 1 of 5 samples of the fit's size
_MAX_FAR_SHARE = 0.01
_MIN_MARGIN_WIDTHS = 0.1
_MARGIN_TAIL_LENGTHS = 4  # a heavy tail needs a wider margin than a bounded one
_MAX_OUTSIDE_SHARE = 0.2
_MIN_OUTSIDE_ROWS = 5  # fewer may be occasional scores, sent one at a time
_COLLAPSE_FACTOR = 20  # scores divided by 100 fall below median / 20, even if they are skewed
_MAX_COLLAPSED_SHARE = 0.75
_FALSE_REJECTION_PROBABILITY = 1e-6
_MIN_PROBABILITY = 0.002  # two steps of a quantile table, which can't resolve less
_MAX_PROBABILITY = 0.9  # an interval that holds more of the fitted scores is no evidence
_MAX_SIGNED_UNIT_SHARE = 0.5  # of fitted scores in [0, 1], if some are negative
_MAX_UNSIGNED_UNIT_SHARE = 0.15  # lower, since [0, 1] may simply hold the lowest scores
_NEAR_ZERO_LIMITS = 4  # in multiples of the collapse limit
_QUARTILE_TOLERANCE = 0.15  # the sampling noise of a quartile's rank in a small batch
_ALLOWANCE_PERIOD, _MAX_ALLOWANCE = 10, 4  # in rows; small batches may have occasional outliers

VIOLATION_DESCRIPTIONS = {
    "far": "scores lie far beyond the fitted range",
    "outside": f"over {_MAX_OUTSIDE_SHARE:.0%} of the scores lie beyond the fitted range",
    "collapsed": f"most scores are over {_COLLAPSE_FACTOR} times smaller than the fitted median",
    "unit": "all scores lie in [0, 1], and most fitted scores do not",
}


def exceeds_allowance(count: Any, row_count: Any, share: float) -> Any:
    """Return whether `count` exceeds `share` of `row_count`, plus an allowance of a few rows."""
    excess = count - share * row_count
    return (excess > _MAX_ALLOWANCE) | (_ALLOWANCE_PERIOD * excess > row_count)


@dataclass(frozen=True)
class ScoreScale:
    """Thresholds for a batch of scores, derived from an adjuster's quantiles.

    Attributes:
        fitted_range: The lowest and highest stored quantile.
        output_range: The range that an adjusted score stays in, if its input is in it.
        near_range, far_range: `fitted_range` with a small and a large margin.
        collapse_limit: The magnitude under which a nonzero score counts as collapsed.
        min_collapsed_rows, min_unit_rows: The least row counts that are statistically significant.
        has_scores_near_zero: Whether a sorted file may have a chunk under `collapse_limit`.
        converted_quartiles: The nonzero fitted scores' quartiles after each common rescaling.
        rare_share: The share of fitted rows that the quantiles omit.
    """

    fitted_range: tuple[float, float]
    output_range: tuple[float, float]
    near_range: tuple[float, float]
    far_range: tuple[float, float]
    collapse_limit: float
    min_collapsed_rows: float
    min_unit_rows: float
    has_scores_near_zero: bool
    converted_quartiles: list[list[float]]
    rare_share: float

    @classmethod
    def from_quantiles(cls, table: np.ndarray, shares: np.ndarray, rare_share: float) -> Self:
        """Return the thresholds for intersections with these quantiles and shares."""
        low, high = float(table.min()), float(table.max())
        width = high - low or max(abs(high), 1)
        pooled = compute_mixture_quantiles(table, shares)
        deciles = np.quantile(pooled, [0.1, 0.9])
        tail_lengths = np.array([deciles[0] - low, high - deciles[1]])
        below, above = np.maximum(_MARGIN_TAIL_LENGTHS * tail_lengths, _MIN_MARGIN_WIDTHS * width)
        if low > width / 2:  # a range far from 0 must not admit scores of a smaller magnitude
            below = min(below, low / 2)
        far_range = low - _FAR_WIDTHS * width, high + _FAR_WIDTHS * width
        are_probabilities = low >= 0 and high <= 1
        if are_probabilities:  # probabilities have no heavy tail
            far_range = max(far_range[0], -1), min(far_range[1], 2)
        nonzero = pooled[pooled != 0] if pooled.any() else pooled  # 0 is the same on every scale
        limit = float(np.median(np.abs(nonzero))) / _COLLAPSE_FACTOR
        has_scores_near_zero = max(low, -high) < _NEAR_ZERO_LIMITS * limit
        is_unit = (table >= 0) & (table <= 1)
        max_unit_share = _MAX_SIGNED_UNIT_SHARE if low < 0 else _MAX_UNSIGNED_UNIT_SHARE
        quartiles = np.quantile(nonzero, [0.25, 0.75])
        converted = [quartiles / 100, quartiles / 1000, expit(quartiles), logit(quartiles / 100)]
        is_unit_rare = np.average(is_unit.mean(1), weights=shares) < max_unit_share
        min_collapsed_rows = _compute_min_rows((table != 0) & (np.abs(table) < limit), table != 0)
        min_unit_rows = _compute_min_rows(is_unit, np.ones_like(is_unit))
        near_low, near_high = np.clip([low - below, high + above], *far_range).tolist()
        return cls(
            fitted_range=(low, high),
            output_range=(0.0, 1.0) if are_probabilities else (-math.inf, math.inf),
            near_range=(near_low, near_high),
            far_range=far_range,
            collapse_limit=limit,
            min_collapsed_rows=min_collapsed_rows if has_scores_near_zero else 1,
            min_unit_rows=min_unit_rows if is_unit_rare else math.inf,
            has_scores_near_zero=has_scores_near_zero,
            converted_quartiles=[pair.tolist() for pair in converted if np.isfinite(pair).all()],
            rare_share=rare_share,
        )

    def is_far(self, scores: Any) -> Any:
        """Return a mask of the scores outside `far_range`."""
        return (scores < self.far_range[0]) | (scores > self.far_range[1])

    def count_scores(self, scores: Any, count_true: Callable[[Any], Any]) -> dict[str, Any]:
        """Return the row counts that `find_violations` reads. `count_true` sums a mask."""
        is_nonzero = abs(scores) > 0
        masks = {
            "rows": abs(scores) >= 0,  # false for NaN, which an export can receive
            "far": self.is_far(scores),
            "outside": (scores < self.near_range[0]) | (scores > self.near_range[1]),
            "nonzero": is_nonzero,
            "collapsed": is_nonzero & (abs(scores) < self.collapse_limit),
            "unit": (scores >= 0) & (scores <= 1),
            "increases": scores[1:] > scores[:-1],
            "decreases": scores[1:] < scores[:-1],
        }
        for index, (lower, upper) in enumerate(self.converted_quartiles):
            masks[f"below_{index}"] = is_nonzero & (scores < lower)
            masks[f"above_{index}"] = is_nonzero & (scores > upper)
        return {name: count_true(mask) for name, mask in masks.items()}

    def find_violations(self, counts: Mapping[str, Any]) -> dict[str, Any]:
        """Return whether `counts` violates each rule in `VIOLATION_DESCRIPTIONS`."""
        row_count, nonzero_count = counts["rows"], counts["nonzero"]
        # A chunk of a sorted file is legitimately narrow, unless it has the quartiles of a whole
        # sample on another scale.
        is_sample = (counts["increases"] > 0) & (counts["decreases"] > 0)
        tolerance = _QUARTILE_TOLERANCE * nonzero_count
        for index in range(len(self.converted_quartiles)):
            below, above = (
                abs(counts[f"{side}_{index}"] - nonzero_count / 4) < tolerance
                for side in ("below", "above")
            )
            is_sample = is_sample | (below & above)
        has_enough_rows = counts["collapsed"] >= self.min_collapsed_rows
        collapsed = has_enough_rows & (counts["collapsed"] > _MAX_COLLAPSED_SHARE * nonzero_count)
        return {
            "far": exceeds_allowance(counts["far"], row_count, _MAX_FAR_SHARE + self.rare_share),
            "outside": (counts["outside"] >= _MIN_OUTSIDE_ROWS)
            & (counts["outside"] > (_MAX_OUTSIDE_SHARE + self.rare_share) * row_count),
            "collapsed": collapsed & is_sample if self.has_scores_near_zero else collapsed,
            "unit": (counts["unit"] >= row_count) & (row_count >= self.min_unit_rows) & is_sample,
        }


def _compute_min_rows(is_inside: np.ndarray, is_counted: np.ndarray) -> float:
    """Return the least row count of an intersection that is unlikely to be all in an interval."""
    probability = (is_inside.sum(1) / is_counted.sum(1).clip(1)).max()
    if probability > _MAX_PROBABILITY:
        return math.inf
    return math.ceil(math.log(_FALSE_REJECTION_PROBABILITY, max(probability, _MIN_PROBABILITY)))
