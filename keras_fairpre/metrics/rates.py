"""Metrics of decisions at a threshold, and the paper's sums over groups."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from keras_fairpre.errors import InputError
from keras_fairpre.metrics.gaps import TableLike, compute_pair_gaps, validate_inputs
from keras_fairpre.schema import to_pandas


def youden_cutoff(
    y_true: ArrayLike, scores: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Find the threshold that maximises the true-positive rate minus the false-positive rate.

    Args:
        y_true: 0/1 labels, of shape [rows].
        scores, sample_weight: Shape [rows].

    Returns:
        The lowest score to select.
    """
    from sklearn.metrics import roc_curve  # noqa: PLC0415  (slow to import)

    false_positive_rates, true_positive_rates, thresholds = roc_curve(
        _parse_labels(y_true), scores, sample_weight=sample_weight
    )
    return float(thresholds[np.argmax(true_positive_rates - false_positive_rates)])


def group_rates(
    y_true: ArrayLike,
    selected: ArrayLike,
    *,
    sensitive_features: TableLike,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """Compute each group's row count and rates.

    Args:
        y_true: 0/1 labels, of shape [rows].
        selected: 0/1 decisions, of shape [rows].
        sensitive_features: Shape [rows] or [rows, attributes].
        sample_weight: Shape [rows].

    Returns:
        A row for each group. A rate whose denominator is 0 is NaN. `impact_ratio` is the group's
        selection rate over the highest; under 0.8 fails the four-fifths rule.
    """
    decisions, _, weights = validate_inputs(selected, sensitive_features, y_true, sample_weight)
    attributes = pd.DataFrame(to_pandas(sensitive_features)).reset_index(drop=True)
    keys = [column for _, column in attributes.items()]
    frame = list_rate_terms(_parse_labels(y_true), decisions)
    factors = 1.0 if weights is None else weights
    sums, totals = (
        terms.mul(factors, axis=0).groupby(keys, dropna=False, observed=True)
        for terms in (frame, frame.notna())
    )
    rates = sums.sum() / totals.sum()
    rates.insert(0, "rows", sums.size())
    selection_rates = rates["selection_rate"]
    rates.insert(2, "impact_ratio", selection_rates / (selection_rates.max() or np.nan))
    return rates


def list_rate_terms(labels: np.ndarray, decisions: np.ndarray) -> pd.DataFrame:
    """Return columns whose means are the rates of `group_rates`, from 0/1 arrays of shape [rows]."""
    labels, decisions = labels.astype(float), decisions.astype(float)
    columns = {
        "selection_rate": decisions,
        "base_rate": labels,
        "true_positive_rate": np.where(labels == 1, decisions, np.nan),
        "false_positive_rate": np.where(labels == 0, decisions, np.nan),
        "precision": np.where(decisions == 1, labels, np.nan),
        "error_rate": (decisions != labels).astype(float),
    }
    return pd.DataFrame(columns)


def sp(
    selected: ArrayLike, *, sensitive_features: TableLike, sample_weight: ArrayLike | None = None
) -> float:
    """Compute the paper's statistical parity (SP).

    Args:
        selected: 0/1 decisions, of shape [rows].
        sensitive_features: Shape [rows] or [rows, attributes].
        sample_weight: Shape [rows].

    Returns:
        The sum over groups of abs(the group's selection rate / the overall rate - 1).
    """
    decisions, group, weights = validate_inputs(selected, sensitive_features, weights=sample_weight)
    return _sum_rate_deviations(decisions, group, weights)


def eo(
    y_true: ArrayLike,
    selected: ArrayLike,
    *,
    sensitive_features: TableLike,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the paper's equalised odds (EO).

    Args:
        y_true: 0/1 labels, of shape [rows].
        selected: 0/1 decisions, of shape [rows].
        sensitive_features: Shape [rows] or [rows, attributes].
        sample_weight: Shape [rows].

    Returns:
        `sp` of correct decisions, summed over both labels. NaN if a group lacks a label.
    """
    decisions, group, weights = validate_inputs(selected, sensitive_features, y_true, sample_weight)
    labels = _parse_labels(y_true)
    masks = _split_weights(weights, labels)
    return sum(_sum_rate_deviations(decisions == labels, group, mask) for mask in masks)


def ks_sp(
    scores: ArrayLike, *, sensitive_features: TableLike, sample_weight: ArrayLike | None = None
) -> float:
    """Compute the paper's KS-SP.

    Args:
        scores: Shape [rows].
        sensitive_features: Shape [rows] or [rows, attributes].
        sample_weight: Shape [rows].

    Returns:
        The sum over groups of the Kolmogorov-Smirnov distance from the scores of all rows.
    """
    values, group, weights = validate_inputs(scores, sensitive_features, weights=sample_weight)
    return _sum_ks_distances(values, group, weights)


def ks_eo(
    y_true: ArrayLike,
    scores: ArrayLike,
    *,
    sensitive_features: TableLike,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Compute the paper's KS-EO.

    Args:
        y_true: 0/1 labels, of shape [rows].
        scores: Shape [rows].
        sensitive_features: Shape [rows] or [rows, attributes].
        sample_weight: Shape [rows].

    Returns:
        `ks_sp`, summed over both labels. NaN if a group lacks a label.
    """
    values, group, weights = validate_inputs(scores, sensitive_features, y_true, sample_weight)
    labels = _parse_labels(y_true)
    return sum(_sum_ks_distances(values, group, mask) for mask in _split_weights(weights, labels))


def _parse_labels(y_true: ArrayLike) -> np.ndarray:
    values = np.asarray(y_true)
    if invalid := values[~np.isin(values, [0, 1])][:1].tolist():
        raise InputError(
            f"y_true must be 0/1 or boolean; pass labels == positive. Received: {invalid[0]!r}"
        )
    return values.astype(bool)


def _split_weights(weights: np.ndarray | None, labels: np.ndarray) -> list[np.ndarray]:
    """Return the weights for each of the two labels, with 0 in the other's rows."""
    return [mask * (1.0 if weights is None else weights) for mask in (labels, ~labels)]


def _sum_rate_deviations(
    outcomes: np.ndarray, group: np.ndarray, weights: np.ndarray | None
) -> float:
    """A group without rows gives NaN, never a perfect score."""
    totals = np.bincount(group, weights)
    counts = np.bincount(group, outcomes if weights is None else outcomes * weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.abs(counts / totals / (counts.sum() / totals.sum()) - 1).sum())


def _sum_ks_distances(scores: np.ndarray, group: np.ndarray, weights: np.ndarray | None) -> float:
    pooled_code = group.max() + 1
    codes = np.r_[group, np.full(len(group), pooled_code)]  # all rows again, as one more group
    weights = None if weights is None else np.tile(weights, 2)
    pairs = compute_pair_gaps(np.tile(scores, 2), codes, 0 * codes, weights=weights)
    return float(pairs.gap[pairs.groups[:, 1] == pooled_code].sum())
