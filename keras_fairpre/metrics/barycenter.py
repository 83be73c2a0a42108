"""The Wasserstein barycenter of groups' scores, on tables of quantiles."""

from collections.abc import Callable

import numpy as np

QUANTILE_COUNT = 1001  # steps of 0.1% in rank
type Interpolator = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def create_rank_grid(quantile_count: int) -> np.ndarray:
    """Return the rank, from 0 to 1, of each column of a quantile table."""
    return np.linspace(0, 1, quantile_count)


def interpolate_linearly(x: np.ndarray, xp: np.ndarray, fp: np.ndarray) -> np.ndarray:
    """Compute `np.interp`, with identical bits on every processor.

    A compiler may fuse the multiply-add in `np.interp`. Quantile tables are sorted and compared for
    equality, so a last-bit difference in them would create or remove a tie.
    """
    right = np.searchsorted(xp, x, "right")
    left, right = np.maximum(right - 1, 0), np.minimum(right, len(xp) - 1)
    slope = (fp[right] - fp[left]) / np.where(right > left, xp[right] - xp[left], 1)
    return np.minimum(slope * (x - xp[left]) + fp[left], fp[right])


def sort_scores(scores: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each score's weighted midpoint rank, from 0 to 1, and the scores, both ascending."""
    if weights is None:
        return (np.arange(len(scores)) + 0.5) / len(scores), np.sort(scores)
    # The default sort orders ties, and thus their weights, differently on each processor.
    order = np.argsort(scores, kind="stable")
    weights = weights[order]
    return (np.cumsum(weights) - weights / 2) / weights.sum(), scores[order]


def compute_quantiles(
    scores: np.ndarray, weights: np.ndarray | None = None, quantile_count: int = QUANTILE_COUNT
) -> np.ndarray:
    """Return evenly spaced quantiles of `scores`, of shape [quantile_count]."""
    ranks, values = sort_scores(scores, weights)
    return interpolate_linearly(create_rank_grid(quantile_count), ranks, values)


def compute_ranks(
    quantiles: np.ndarray,
    scores: np.ndarray,
    tie_breakers: np.ndarray | float = 0.5,
    interpolate: Interpolator = np.interp,
) -> np.ndarray:
    """Return each score's rank from 0 to 1. `tie_breakers` selects among a tied score's ranks."""
    ranks = create_rank_grid(len(quantiles))
    highest = interpolate(scores, quantiles, ranks) * (scores >= quantiles[0])
    lowest = 1 - interpolate(-scores, -quantiles[::-1], ranks) * (scores <= quantiles[-1])
    return lowest + tie_breakers * (highest - lowest)


def split_rows(codes: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each code, from 0 to the largest in `codes`."""
    counts = np.bincount(codes)
    narrow_codes = codes.astype(np.min_scalar_type(len(counts)))  # NumPy sorts these by radix
    return np.split(np.argsort(narrow_codes, kind="stable"), np.cumsum(counts)[:-1])


def move_to_barycenter(
    scores: np.ndarray, group: np.ndarray, stratum: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the nearest scores, in mean squared distance, with one distribution in every group.

    Args:
        scores: Shape [rows, columns]. Each column is moved separately.
        group: Group codes, of shape [rows].
        stratum: Stratum codes, of shape [rows]. Each stratum has its own barycenter, and rows
            with a negative code are not moved.
        weights: Shape [rows].
    """
    moved = scores.astype(float)
    for rows in (stratum == code for code in np.unique(stratum[stratum >= 0])):
        sample = group[rows], None if weights is None else weights[rows]
        moved[rows] = np.column_stack([_move_column(column, *sample) for column in scores[rows].T])
    return moved


def compute_fair_scores(
    scores: np.ndarray, group: np.ndarray, stratum: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Apply `move_to_barycenter` to predictions, and renormalise class probabilities."""
    moved = move_to_barycenter(scores, group, stratum, weights)
    return moved / moved.sum(1, keepdims=True) if scores.shape[1] > 1 else moved


def _move_column(scores: np.ndarray, group: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    codes = np.unique(group, return_inverse=True)[1]
    group_rows = split_rows(codes)
    table = np.array(
        [compute_quantiles(scores[r], None if weights is None else weights[r]) for r in group_rows]
    )
    barycenter = np.average(table, axis=0, weights=np.bincount(codes, weights))
    moved, ranks = np.empty(len(scores)), create_rank_grid(QUANTILE_COUNT)
    for quantiles, rows in zip(table, group_rows, strict=True):
        moved[rows] = np.interp(compute_ranks(quantiles, scores[rows]), ranks, barycenter)
    return moved
