"""Estimate quantiles that contain no score held by fewer than `MIN_INDIVIDUALS` rows."""

import numpy as np

from keras_fairpre.metrics import barycenter
from keras_fairpre.schema import MIN_INDIVIDUALS

MIN_INTERSECTION_ROWS = 30  # a smaller intersection is shrunk towards its parent groups


def compute_intersection_quantiles(
    scores: np.ndarray,
    weights: np.ndarray | None,
    row_intersections: np.ndarray,
    intersections: np.ndarray,
    quantile_count: int,
) -> np.ndarray:
    """Return each intersection's quantiles, of shape [intersections, quantile_count].

    An intersection of n < 30 rows takes n/30 of its own quantiles, and the rest from the mean of
    its parent groups' quantiles. With one attribute, the parent is all rows.

    Args:
        scores: Shape [rows].
        weights: Shape [rows].
        row_intersections: Each row's index in `intersections`, of shape [rows].
        intersections: Value codes, of shape [intersections, attributes].
        quantile_count: The number of quantiles.
    """
    table = _compute_group_quantiles(scores, weights, row_intersections, quantile_count)
    own_weight = np.minimum(np.bincount(row_intersections) / MIN_INTERSECTION_ROWS, 1)[:, None]
    if own_weight.min() == 1:
        return table
    parent_tables = []
    for codes in intersections.T if intersections.shape[1] > 1 else 0 * intersections.T:
        # A stored value can have no stored intersection, so its code can be absent.
        parents = np.unique(codes, return_inverse=True)[1]
        group = parents[row_intersections]
        parent_tables.append(
            _compute_group_quantiles(scores, weights, group, quantile_count)[parents]
        )
    return np.asarray(own_weight * table + (1 - own_weight) * np.mean(parent_tables, 0))


def _compute_group_quantiles(
    scores: np.ndarray, weights: np.ndarray | None, group: np.ndarray, quantile_count: int
) -> np.ndarray:
    """Return a row of quantiles for each code in `group`. Each needs `MIN_INDIVIDUALS` rows."""
    # Extrapolated ends must not make probabilities, or amounts, invalid.
    low = 0 if scores.min() >= 0 else -np.inf
    high = 1 if low == 0 and scores.max() <= 1 else np.inf
    quantile_ranks, table = barycenter.create_rank_grid(quantile_count), []
    for rows in barycenter.split_rows(group):
        group_weights = None if weights is None else weights[rows]
        ranks, values = barycenter.sort_scores(scores[rows], group_weights)
        ranks, means = _aggregate_scores(ranks, values)
        if len(means) < 2:
            table.append(np.full(quantile_count, means[0] if len(means) else values.mean()))
            continue
        # The outermost means are half a block from ranks 0 and 1. Constant ends would be ties.
        first, last = (means[[0, -1]] + (means[[0, -1]] - means[[1, -2]]) / 2).clip(low, high)
        points = np.r_[0, ranks, 1], np.r_[first, means, last]
        table.append(barycenter.interpolate_linearly(quantile_ranks, *points))
    return np.array(table)


def _aggregate_scores(ranks: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ranks and values to interpolate: frequent scores, and block means of the others.

    `values` is sorted. Means are unweighted, since one large weight would expose its row's score.
    """
    row_count = len(values)
    tie_sizes = np.diff(np.flatnonzero(np.r_[True, values[1:] > values[:-1], True]))
    is_frequent = np.repeat(tie_sizes >= MIN_INDIVIDUALS, tie_sizes)
    values = values.clip(values[1], values[-2])  # an outlier would dominate its block's mean
    block_count = row_count // MIN_INDIVIDUALS
    edges = np.arange(block_count + 1) * row_count // block_count
    starts, sizes = edges[:-1], np.diff(edges)
    # A known frequent score could be subtracted from a mean, and a constant block is one score.
    is_varying = values[starts] < values[edges[1:] - 1]
    is_usable = is_varying & ~np.logical_or.reduceat(is_frequent, starts)
    point_ranks, point_values = (
        np.sort(np.r_[array[is_frequent], (np.add.reduceat(array, starts) / sizes)[is_usable]])
        for array in (ranks, values)
    )
    return point_ranks, point_values
