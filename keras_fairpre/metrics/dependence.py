"""Metrics of statistical dependence, which need no threshold."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from keras_fairpre.metrics.gaps import (
    TableLike,
    encode_groups,
    require_aligned_rows,
    validate_inputs,
)
from keras_fairpre.schema import to_pandas

_BIN_COUNT = 10


def unfairness(
    scores: ArrayLike, *, sensitive_features: TableLike, sample_weight: ArrayLike | None = None
) -> dict[str, float]:
    """Compute the unfairness of Hu, Ratz and Charpentier, whose total is the sum over attributes.

    Args:
        scores: Shape [rows].
        sensitive_features: Shape [rows] or [rows, attributes].
        sample_weight: Shape [rows].

    Returns:
        By attribute, the largest Wasserstein-1 distance between a group's scores and all scores.
    """
    values, _, _ = validate_inputs(scores, sensitive_features, sample_weight)
    weights = np.ones(len(values)) if sample_weight is None else np.asarray(sample_weight, float)
    order = np.argsort(values)  # once for all groups, where SciPy would sort for each
    weights, widths = weights[order], np.diff(values[order])

    def compute_cdf(row_weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.cumsum(row_weights[:-1]) / row_weights.sum())

    distances, overall = {}, compute_cdf(weights)
    for name, attribute in pd.DataFrame(to_pandas(sensitive_features)).items():
        group = encode_groups(attribute)[order]
        cdfs = (compute_cdf(weights * (group == code)) for code in np.unique(group[weights > 0]))
        distances[str(name)] = max(float(np.abs(cdf - overall) @ widths) for cdf in cdfs)
    return distances


def hgr(first: TableLike, second: TableLike, *, given: TableLike | None = None) -> float:
    """Compute the Hirschfeld-Gebelein-Rényi maximal correlation.

    It is exact for discrete samples. A numeric column of more than ten values is binned into
    deciles, which underestimates it slightly.

    Args:
        first: Shape [rows] or [rows, columns].
        second: Shape [rows] or [rows, columns].
        given: Variables to condition on, of shape [rows] or [rows, columns].

    Returns:
        The correlation, from 0 to 1. With `given`, its maximum over the strata.
    """
    require_aligned_rows(first, second, given)
    frames = pd.DataFrame(first), pd.DataFrame(second)
    stratum = np.zeros(len(frames[0])) if given is None else _encode_bins(pd.DataFrame(given))
    masks = (stratum == code for code in np.unique(stratum))
    return max(_compute_hgr(*(_encode_bins(frame[mask]) for frame in frames)) for mask in masks)


def _encode_bins(frame: pd.DataFrame) -> np.ndarray:
    def bin_column(column: pd.Series) -> pd.Series:
        if not pd.api.types.is_numeric_dtype(column) or column.nunique() <= _BIN_COUNT:
            return column
        return np.ceil(column.rank(pct=True) * _BIN_COUNT)

    return encode_groups(frame.apply(bin_column))


def _compute_hgr(first: np.ndarray, second: np.ndarray) -> float:
    """Return the second singular value of the normalised joint distribution (Witsenhausen)."""
    joint = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(joint, (first, second), 1)
    values = np.linalg.svd(joint / np.sqrt(np.outer(joint.sum(1), joint.sum(0))), compute_uv=False)
    return float(values[1]) if len(values) > 1 else 0.0
