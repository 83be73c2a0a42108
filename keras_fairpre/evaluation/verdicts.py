"""The rules that turn gaps and impact ratios into a verdict."""

import numpy as np
from scipy.special import ndtri

from keras_fairpre.metrics.gaps import PairGaps
from keras_fairpre.metrics.ratios import PairRatios
from keras_fairpre.serialization.check_result import MET, MISSED, TOO_FEW_ROWS

_GAP_TOLERANCE = 0.08  # "met" needs the interval's upper end within this of the goal
_SEGMENT_NOISE = 0.05  # two groups of about 600 held-out rows each
_SEGMENT_ROWS = 600
_RATIO_TOLERANCE = 0.05  # "met" needs the estimate within this of the goal
_RATIO_BOUND_TOLERANCE = 0.15  # and, one standard error lower, within this
_SIGNIFICANCE = 0.025  # of a miss, over all pairs and ends together


def mask_measurable_pairs(pairs: PairGaps, within: bool) -> np.ndarray:
    """The pairs that "met" speaks for: all, or `within` segments, those with enough rows."""
    large = pairs.noise <= _SEGMENT_NOISE
    return large if within and large.any() else np.ones(len(large), bool)


def compute_excess(pairs: PairGaps) -> np.ndarray:
    """Each pair's gap, less what sampling noise can explain."""
    # Noise alone gives small groups a gap, since it is the largest over many thresholds.
    return pairs.gap - np.maximum(pairs.margin, np.minimum(2, pairs.noise / 0.04) * pairs.noise)


def decide_verdict(pairs: PairGaps, max_gap: float, within: bool = False) -> str:
    """Missed if some pair's interval lies above the goal; met if none reaches far above it."""
    if (compute_excess(pairs) > max_gap).any():
        return MISSED
    # To put every pair below a bound, each needs only its own interval.
    below = pairs.gap + 1.13 * pairs.noise <= max_gap + _GAP_TOLERANCE
    return MET if below[mask_measurable_pairs(pairs, within)].all() else TOO_FEW_ROWS


def find_largest_gap(pairs: PairGaps, within: bool) -> int:
    """The index of the pair with the largest gap. A small segment counts only beyond its noise."""
    gaps = np.where(mask_measurable_pairs(pairs, within), pairs.gap, compute_excess(pairs))
    return int(np.argmax(np.nan_to_num(gaps, nan=-np.inf)))


def compute_ratio_bounds(ratios: PairRatios) -> np.ndarray:
    """Each ratio's upper confidence bound. The bounds hold together, over all pairs and ends."""
    # Ratios at neighbouring selection rates share most of their rows, and so count as one test.
    test_count = len(ratios.ratio) / max(len(np.unique(ratios.selection_rate)), 1)
    factors = np.exp(ndtri(1 - _SIGNIFICANCE / max(test_count, 1)) * ratios.error)
    half_row = 0.5 / (ratios.selection_rate * ratios.min_row_counts)  # or a ratio of 0 has no width
    return np.asarray((ratios.ratio + half_row) * factors)


def _mask_measurable_ratios(ratios: PairRatios, within: bool) -> np.ndarray:
    large = ratios.min_row_counts >= _SEGMENT_ROWS
    return large if within and large.any() else np.ones(len(large), bool)


def decide_ratio_verdict(ratios: PairRatios, min_ratio: float, within: bool = False) -> str:
    """Missed if some ratio's interval lies under the goal; met if none is far under it."""
    if (compute_ratio_bounds(ratios) < min_ratio).any():
        return MISSED
    is_close = ratios.ratio >= min_ratio - _RATIO_TOLERANCE
    is_close &= ratios.ratio * np.exp(-ratios.error) >= min_ratio - _RATIO_BOUND_TOLERANCE
    is_close = is_close[_mask_measurable_ratios(ratios, within)]
    return MET if len(is_close) and is_close.all() else TOO_FEW_ROWS


def find_lowest_ratio(ratios: PairRatios, within: bool) -> int:
    """The index of the lowest ratio. A small segment counts only beyond its noise."""
    is_measurable = _mask_measurable_ratios(ratios, within)
    return int(np.where(is_measurable, ratios.ratio, compute_ratio_bounds(ratios)).argmin())


def combine_verdicts(verdicts: list[str]) -> str:
    """Met only if every goal is met, and missed if any is."""
    return min(verdicts, key=[MISSED, TOO_FEW_ROWS, MET].index)
