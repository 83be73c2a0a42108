"""The values of a number column that are safe to store: common ones, and a grid over the rest."""

from typing import NamedTuple

import numpy as np

from keras_fairpre.schema.columns import MIN_INDIVIDUALS
from keras_fairpre.schema.individuals import count_individuals

_FREQUENT_SHARE = 0.05  # such a value, like 0, is excluded from the test for codes
_MAX_RARE_SHARE_OF_CODES = 0.25  # integers with more rare rows are amounts


class PublicValues(NamedTuple):
    """Ascending points, each of which represents the rows from its start up to the next."""

    points: np.ndarray
    starts: np.ndarray  # the minimum value that each point represents
    ends: np.ndarray  # of each point's rare values; the point itself if it has none
    is_rare: np.ndarray  # for each row: whether a range between points represents its value


def find_public_values(
    numbers: np.ndarray, individuals: np.ndarray, decimals: int, may_be_codes: bool
) -> PublicValues:
    """Common values as they are; rare ones as grid cells, unless a grid would create invalid codes."""
    values, codes, row_counts = np.unique(numbers, return_inverse=True, return_counts=True)
    is_common = count_individuals(codes, individuals) >= MIN_INDIVIDUALS
    is_frequent = is_common & (row_counts > _FREQUENT_SHARE * len(numbers))
    is_rare, common = ~is_common[codes], values[is_common] + 0.0
    has_few_rare = is_rare.sum() <= _MAX_RARE_SHARE_OF_CODES * row_counts[~is_frequent].sum()
    if (may_be_codes and has_few_rare) or not _can_trim(individuals[is_rare]):
        points = common if len(common) else np.zeros(1)
        return PublicValues(points, points, points, np.zeros(len(numbers), bool))

    unit, rare = 10.0**-decimals, numbers[is_rare]
    trimmed = rare.clip(*_find_trimmed_range(rare, individuals[is_rare]))
    spread = np.subtract(*np.quantile(trimmed, [0.75, 0.25])) or np.ptp(trimmed) or 1.0
    step = max(unit, 10.0 ** np.floor(np.log10(spread / 4)))
    distances = np.abs(trimmed - np.median(rare)) + step
    steps = np.maximum(step, 10.0 ** np.floor(np.log10(distances) - 1))  # coarser in the tails
    lower = np.round(np.floor(trimmed / steps + 1e-9) * steps, decimals)
    upper = np.round(lower + steps, decimals)
    is_valid = (lower >= values[0]) & (upper - unit <= values[-1])  # adds no new extreme
    is_valid |= not is_valid.any()
    after_frequent = np.round(values[is_frequent] + unit, decimals)  # isolates a frequent value
    points = np.unique(np.r_[common, after_frequent, lower[is_valid]]) + 0.0
    ends = points.copy()
    indices = (np.searchsorted(points, trimmed[is_valid], "right") - 1).clip(0)
    np.maximum.at(ends, indices, upper[is_valid])
    is_used = (ends > points) | np.isin(points, common)
    points, ends = points[is_used], np.minimum(ends, np.r_[points[1:], np.inf])[is_used]
    starts, follows_frequent = points.copy(), np.isin(points[:-1], values[is_frequent])
    starts[1:][follows_frequent] = np.minimum(points[1:], points[:-1] + unit)[follows_frequent]
    return PublicValues(points, starts, ends, is_rare)


def find_public_range(
    numbers: np.ndarray, individuals: np.ndarray, public: PublicValues, decimals: int
) -> tuple[float, float]:
    """The range of `numbers` without its extremes, rounded outward. It contains all of `public`."""
    low, high = float(public.points[0]), float(public.ends[-1])
    if _can_trim(individuals):
        trimmed = _find_trimmed_range(numbers, individuals)
        low, high = min(low, trimmed[0]), max(high, trimmed[1])
    step = max(10.0**-decimals, 10.0 ** np.floor(np.log10(high - low or 1)) / 10)
    rounded_low = round(float(np.floor(low / step) * step), decimals)
    rounded_high = round(float(np.ceil(high / step) * step), decimals)
    return min(rounded_low, low), max(rounded_high, float(public.ends[-1]))


def _can_trim(individuals: np.ndarray) -> bool:
    """Whether there are enough distinct `individuals` to trim both ends of a range."""
    return bool(np.count_nonzero(np.bincount(individuals)) >= 2 * MIN_INDIVIDUALS)


def _find_trimmed_range(numbers: np.ndarray, individuals: np.ndarray) -> tuple[float, float]:
    """The range without the most extreme individuals, who are the easiest to identify."""
    minima, maxima = np.full((2, individuals.max() + 1), np.nan)
    np.fmin.at(minima, individuals, numbers)
    np.fmax.at(maxima, individuals, numbers)
    minima, maxima = (np.sort(extremes[~np.isnan(extremes)]) for extremes in (minima, maxima))
    return float(minima[MIN_INDIVIDUALS - 1]), float(maxima[-MIN_INDIVIDUALS])
