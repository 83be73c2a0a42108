"""How a table's rows were sampled: their weights and their times."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from keras_fairpre.errors import InputError
from keras_fairpre.schema import cells
from keras_fairpre.schema.kinds import infer_kind

_MAX_REPEAT_FACTOR = 4  # bounds the cost of an exact resample


def parse_weights(weights: ArrayLike | cells.ParsedColumn, name: str) -> np.ndarray:
    """Validate sample weights.

    Args:
        weights: Numbers or their text, of shape [rows].
        name: The parameter or the column, for a message.

    Returns:
        Finite, non-negative floats that are not all 0.
    """
    if not isinstance(weights, cells.ParsedColumn):
        weights = cells.parse_column(pd.Series(np.asarray(weights).ravel()))
    values = cells.parse_numbers(weights)[0]
    if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any() or not values.any():
        raise InputError(
            f"The weights in {name} must be finite numbers, not negative and not all zero. "
            f"Received: {str(weights.cells.iloc[is_invalid.argmax()])!r}"
        )
    return values


def parse_times(column: cells.ParsedColumn, name: str) -> np.ndarray:
    """Numbers, of shape [rows], in the order of a column of numbers, dates or periods."""
    if (kind := infer_kind(name, column)) == "category":
        texts = column.texts.str.strip()
        ranks = np.where(texts.str.match(r"\d{4}\D"), pd.factorize(texts, sort=True)[0], np.nan)
        times = ranks[column.codes]
    else:
        times = cells.parse_numbers(column, kind == "date")[0]
    if (is_invalid := np.isnan(times)).any():
        raise InputError(
            f"The time column {name!r} must hold numbers, ISO dates or periods such as 2024-Q1 "
            f"in every row. Received: {str(column.cells.iloc[is_invalid.argmax()])!r}"
        )
    return times


def resample_by_weight(weights: np.ndarray, row_count: int) -> np.ndarray:
    """About `row_count` row indices, each repeated in proportion to its weight.

    Small integer weights give exactly that many repeats.
    """
    if not (weights % 1).any() and weights.sum() <= _MAX_REPEAT_FACTOR * row_count:
        return np.repeat(np.arange(len(weights)), weights.astype(int))
    return sample_systematically(weights, row_count)


def sample_systematically(weights: np.ndarray, row_count: int) -> np.ndarray:
    """Exactly `row_count` row indices, evenly spaced in cumulative weight."""
    positions = (np.arange(row_count) + 0.5) * (weights.sum() / row_count)
    return np.searchsorted(np.cumsum(weights), positions)


def compute_effective_counts(
    codes: np.ndarray, weights: np.ndarray | None, code_count: int
) -> np.ndarray:
    """For each code, the number of unweighted rows that would be as precise (Kish)."""
    totals = np.bincount(codes, weights, code_count)
    if weights is None:
        return totals
    return totals**2 / np.bincount(codes, weights**2, code_count).clip(1e-300)
