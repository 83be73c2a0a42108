"""The gap: the largest difference in selection rate between two groups, at any threshold."""

from collections.abc import Mapping, Sized
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from keras_fairpre.errors import InputError
from keras_fairpre.schema import compute_effective_counts, parse_weights, to_pandas

type TableLike = pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike

_TAIL_PROBABILITY = 0.025  # of a two-sided 95% interval
_MAX_RATE_DEVIATION = 0.5  # the largest standard deviation of a Bernoulli variable
_KOLMOGOROV_MEAN = 0.87
MIN_GROUP_ROWS = 30  # a smaller group has no estimate
LARGE_GROUP_ROWS = 200  # the largest of many smaller groups' gaps is sampling noise


class PairGaps(NamedTuple):
    """Arrays of shape [pairs], with an entry for each pair of groups in each stratum."""

    gap: np.ndarray  # NaN where a group has no rows
    margin: np.ndarray  # of a 95% interval that is simultaneous over all pairs
    noise: np.ndarray  # the expected gap of two samples of these sizes from one population
    groups: np.ndarray  # [pairs, 2]: the two group codes
    min_row_counts: np.ndarray  # the effective row count of the smaller group


def compute_pair_gaps(
    scores: np.ndarray,
    group: np.ndarray,
    stratum: np.ndarray,
    group_count: int | None = None,
    design_effect: float = 1.0,
    weights: np.ndarray | None = None,
    memberships: np.ndarray | None = None,
) -> PairGaps:
    """Compute the gap of each pair of groups in each stratum.

    Args:
        scores: Shape [rows] or [rows, columns]. A pair's gap is the maximum over the columns.
        group: Group codes, of shape [rows].
        stratum: Stratum codes, of shape [rows]. Rows with a negative code are ignored.
        group_count: Defaults to the largest group code plus 1.
        design_effect: The factor of the variance, for rows that are not independent.
        weights: Shape [rows].
        memberships: Signed weights of shape [rows, group_count], in place of `group`.
    """
    group_count = group_count or int(group.max()) + 1
    pairs = np.column_stack(np.triu_indices(group_count, 1))
    stratum_gaps, stratum_sizes = [], []
    for code in np.unique(stratum[stratum >= 0]).tolist() or [0]:
        rows = stratum == code
        sample = group[rows], None if weights is None else weights[rows], group_count
        columns = scores.reshape(len(scores), -1)[rows].T
        if memberships is None:
            distances = [_compute_ks_distances(column, *sample) for column in columns]
            stratum_sizes.append(compute_effective_counts(*sample)[pairs])
        else:
            shares = compute_member_shares(memberships[rows], sample[1])
            distances = [_estimate_ks_distances(column, shares) for column in columns]
            stratum_sizes.append(1 / np.square(shares).sum(0)[pairs])
        stratum_gaps.append(np.max(distances, 0)[*pairs.T])
    gaps, sizes = np.concatenate(stratum_gaps), np.concatenate(stratum_sizes)
    error_scale = np.sqrt(design_effect * (1 / sizes.clip(1)).sum(1))
    return PairGaps(
        gap=np.where(sizes.min(1) > 0, gaps, np.nan),
        margin=_MAX_RATE_DEVIATION * ndtri(1 - _TAIL_PROBABILITY / max(len(gaps), 1)) * error_scale,
        noise=_KOLMOGOROV_MEAN * error_scale,
        groups=np.tile(pairs, (len(stratum_gaps), 1)),
        min_row_counts=sizes.min(1),
    )


def compute_member_shares(memberships: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Signed `memberships`, [rows, groups], times `weights`, with a sum of 1 for each group."""
    shares = memberships * (1.0 if weights is None else weights[:, None])
    return shares / shares.sum(0).clip(1e-9)


def mask_large_groups(codes: np.ndarray, min_rows: int = MIN_GROUP_ROWS) -> np.ndarray:
    """Return a mask, of the shape of `codes`, of the rows whose code occurs `min_rows` times."""
    return np.bincount(codes)[codes] >= min_rows


def compute_large_group_gap(scores: np.ndarray, group: np.ndarray, weights: np.ndarray) -> float:
    """Return the gap among the groups of `LARGE_GROUP_ROWS` rows, or else the two largest."""
    second_size = np.sort(np.bincount(group, minlength=2))[-2]
    rows = mask_large_groups(group, min(LARGE_GROUP_ROWS, second_size))
    codes = np.unique(group[rows], return_inverse=True)[1]
    pairs = compute_pair_gaps(scores[rows], codes, 0 * codes, weights=weights[rows])
    return float(pairs.gap.max(initial=0))


def gap(
    scores: ArrayLike, *, sensitive_features: TableLike, sample_weight: ArrayLike | None = None
) -> float:
    """Compute the largest difference in selection rate between two groups, at any threshold.

    Args:
        scores: Shape [rows] or [rows, columns].
        sensitive_features: Shape [rows] or [rows, attributes]. Each intersection is a group.
        sample_weight: Shape [rows].

    Returns:
        The gap, from 0 to 1: the maximum over pairs of groups and over score columns.
    """
    labels = np.zeros(len(np.asarray(scores)))
    return gap_y(labels, scores, sensitive_features=sensitive_features, sample_weight=sample_weight)


def gap_y(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    sensitive_features: TableLike,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the gap among rows with the same true label.

    Args:
        y_true: Class labels, of shape [rows].
        scores: Shape [rows] or [rows, columns].
        sensitive_features: Shape [rows] or [rows, attributes].
        sample_weight: Shape [rows].

    Returns:
        The maximum over labels, or NaN if a group has no row of some label.
    """
    values, group, weights = validate_inputs(scores, sensitive_features, y_true, sample_weight)
    return float(compute_pair_gaps(values, group, encode_groups(y_true), weights=weights).gap.max())


def encode_groups(sensitive_features: TableLike) -> np.ndarray:
    """Return a code for each row's combination of values. A missing value counts as a value."""
    frame = pd.DataFrame(to_pandas(sensitive_features))
    frame = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
    return frame.groupby(list(frame), dropna=False, observed=True).ngroup().to_numpy()


def require_aligned_rows(*inputs: TableLike | None) -> None:
    """Raise InputError if lengths or pandas indexes differ, since rows are matched by position."""
    tables = [pd.DataFrame(v) if isinstance(v, dict) else v for v in inputs if v is not None]
    lengths = [len(table) if isinstance(table, Sized) else None for table in tables]
    if len(set(lengths)) > 1:
        raise InputError(f"The inputs must have the same length. Received: lengths={lengths}")
    indexes = [table.index for table in tables if isinstance(table, pd.Series | pd.DataFrame)]
    if any(not index.equals(indexes[0]) for index in indexes):
        raise InputError(
            "The inputs have different pandas indexes; align them, or pass arrays to match rows "
            "by position."
        )


def validate_inputs(
    scores: ArrayLike,
    sensitive_features: TableLike,
    labels: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Validate a metric's inputs, and return the scores, the group codes and the weights."""
    require_aligned_rows(scores, sensitive_features, labels, weights)
    values, group = np.asarray(scores, float), encode_groups(sensitive_features)
    if nan_count := np.isnan(values).sum():
        raise InputError(f"The scores contain {nan_count} NaN; remove or impute those rows.")
    if len(group) == 0 or group.max() == 0:
        raise InputError("`sensitive_features` has only one group; a metric needs at least two.")
    return values, group, None if weights is None else parse_weights(weights, "`sample_weight`")


def _estimate_ks_distances(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return `_compute_ks_distances` for `compute_member_shares`."""
    order = scores.argsort()
    cdfs = shares[order].cumsum(0)[np.r_[np.diff(scores[order]) > 0, True]]
    return np.array([np.abs(cdfs - cdf[:, None]).max(0) for cdf in cdfs.T]).clip(0, 1)


def _compute_ks_distances(
    scores: np.ndarray, group: np.ndarray, weights: np.ndarray | None, group_count: int
) -> np.ndarray:
    """Return Kolmogorov-Smirnov distances, of shape [group_count, group_count].

    The excess of one group's CDF over another's peaks at one of the first group's scores.
    """
    samples, cdfs = [], []
    for rows in (group == code for code in range(group_count)):
        samples.append(np.sort(scores[rows]))
        masses = np.ones(rows.sum()) if weights is None else weights[rows][scores[rows].argsort()]
        cdfs.append(np.r_[0, np.cumsum(masses)] / max(masses.sum(), 1e-300))
    thresholds, sizes = np.concatenate(samples), np.array([len(sample) for sample in samples])
    pairs = zip(samples, cdfs, strict=True)
    own_cdf = np.concatenate([cdf[np.searchsorted(s, s, "right")] for s, cdf in pairs])
    starts, has_rows = np.cumsum(sizes) - sizes, sizes > 0
    excess = np.zeros((group_count, group_count))
    for code in np.flatnonzero(has_rows):
        cdf = cdfs[code][np.searchsorted(samples[code], thresholds, "right")]
        excess[code, has_rows] = np.maximum.reduceat(own_cdf - cdf, starts[has_rows])
    return np.maximum(excess, excess.T)
