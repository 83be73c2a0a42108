"""The impact ratio: one group's selection rate over another's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_fairpre.metrics.gaps import (
    MIN_GROUP_ROWS,
    TableLike,
    compute_member_shares,
    validate_inputs,
)
from keras_fairpre.schema import compute_effective_counts
from keras_fairpre.settings import require_number

_SELECTION_RATES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7)  # beyond 0.7, the gap is the tighter limit


class PairRatios(NamedTuple):
    """Arrays with an entry for each stratum, end of the score, selection rate and pair of groups."""

    ratio: np.ndarray  # the lower rate over the higher
    error: np.ndarray  # the standard error of its logarithm
    groups: np.ndarray  # [entries, 2]: the codes of the lower and of the higher group
    selection_rate: np.ndarray  # of the whole stratum
    is_highest: np.ndarray  # whether the highest scores are selected, or the lowest
    min_row_counts: np.ndarray  # the effective row count of the smaller group


def list_selection_rates(min_selection_rate: float) -> np.ndarray:
    """Return the selection rates at which the ratio is held."""
    higher_rates = [rate for rate in _SELECTION_RATES if rate > 1.2 * min_selection_rate]
    return np.array([min_selection_rate, *higher_rates])


def compute_selection_rates(
    scores: np.ndarray,
    group: np.ndarray,
    weights: np.ndarray | None,
    overall_rates: np.ndarray,
    shares: np.ndarray | None = None,
) -> np.ndarray:
    """Return each group's selection rate, [rates, groups], if the highest `scores` are selected.

    Tied rows are selected in equal parts, which is the expectation of breaking ties at random.
    Any `shares`, from `compute_member_shares`, replace `group`.
    """
    ranks = np.unique(-scores, return_inverse=True)[1]
    tie_sizes = np.bincount(ranks, weights)
    remaining = overall_rates[:, None] * tie_sizes.sum() - (np.cumsum(tie_sizes) - tie_sizes)
    row_weights = 1.0 if weights is None else weights
    fractions = (remaining / tie_sizes.clip(1e-300)).clip(0, 1)
    if shares is not None:
        return (fractions[:, ranks] @ shares).clip(0, 1)
    selected = [np.bincount(group, row_weights * fraction[ranks]) for fraction in fractions]
    return np.asarray(selected / np.bincount(group, weights).clip(1e-300))


def compute_pair_ratios(
    scores: np.ndarray,
    group: np.ndarray,
    stratum: np.ndarray,
    selection_rates: np.ndarray | None,
    ends: np.ndarray,
    weights: np.ndarray | None = None,
    design_effect: float = 1.0,
    memberships: np.ndarray | None = None,
) -> PairRatios:
    """Compute the ratios of the groups that have `MIN_GROUP_ROWS` rows in a stratum.

    Args:
        scores: Shape [rows, columns].
        group, stratum: Codes, of shape [rows]. Rows of a negative stratum are ignored.
        selection_rates: The shares of each stratum to select, of shape [rates]. None selects
            the rows at the end of the scores' range, which for decisions are those of one value.
        ends: A mask of shape [columns, 2]: whether to select the highest scores, and the lowest.
        weights: Shape [rows].
        design_effect: The factor of the variance, for rows that are not independent.
        memberships: Signed weights of shape [rows, groups], in place of `group`.
    """
    empty = np.zeros(0)
    entries = [PairRatios(empty, empty, np.zeros((0, 2), int), empty, empty > 0, empty)]
    for rows in (stratum == code for code in np.unique(stratum[stratum >= 0])):
        codes, row_weights = group[rows], None if weights is None else weights[rows]
        sizes, shares = compute_effective_counts(codes, row_weights, 0), None
        if memberships is not None:
            shares = compute_member_shares(memberships[rows], row_weights)
            sizes = 1 / np.square(shares).sum(0)
        large = np.flatnonzero(np.bincount(codes) >= MIN_GROUP_ROWS)
        pairs = large[np.column_stack(np.triu_indices(len(large), 1))]
        for column, end in np.argwhere(ends):
            oriented = scores[rows, column] * (1 - 2 * end)
            own_rate = np.average(oriented == oriented.max(), weights=row_weights)
            overall = np.array([own_rate]) if selection_rates is None else selection_rates
            rates = compute_selection_rates(oriented, codes, row_weights, overall, shares)
            for rate, by_group in zip(overall, rates, strict=True):
                ordered = np.take_along_axis(pairs, by_group[pairs].argsort(1, stable=True), 1)
                low, high = by_group[ordered].T
                variance = design_effect * (1 - rate) / rate * (1 / sizes[pairs]).sum(1)
                ratio = np.divide(low, high, out=np.ones(len(low)), where=high > 0)
                labels = np.full(len(low), rate), np.full(len(low), end == 0)
                entries.append(
                    PairRatios(ratio, variance**0.5, ordered, *labels, sizes[pairs].min(1))
                )
    return PairRatios(*map(np.concatenate, zip(*entries, strict=True)))


def impact_ratio(
    scores: ArrayLike,
    *,
    sensitive_features: TableLike,
    selection_rate: float = 0.1,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the lowest selection rate of a group over the highest.

    Args:
        scores: Shape [rows]. The highest are selected; negate them to select the lowest.
        sensitive_features: Shape [rows] or [rows, attributes].
        selection_rate: The share of all rows that is selected.
        sample_weight: Shape [rows].

    Returns:
        The ratio, from 0 to 1. Under 0.8 fails the four-fifths rule.
    """
    require_number("selection_rate", selection_rate, 1e-9, 1)
    values, group, weights = validate_inputs(scores, sensitive_features, weights=sample_weight)
    rates = compute_selection_rates(values, group, weights, np.array([selection_rate]))[0]
    rates = rates[np.bincount(group, weights) > 0]
    return float(rates.min() / rates.max())
