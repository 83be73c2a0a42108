"""Reject rows of a group that was absent from training, since conversion would keep its gap."""

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.schema.columns import RARE_LABEL, CategoryColumn, Column, NumberColumn
from keras_fairpre.schema.groups import MAX_DISCRETE_LEVELS

# Rare training values are not stored, so only their frequency distinguishes them from misspelt ones.
_SIGNIFICANCE = 1e-3
_SHARE_TOLERANCE = 0.01  # lets a sorted file hold all its rare values in one chunk
_MIN_OUTSIDE_ROWS, _MIN_OUTSIDE_SHARE = 20, 0.9  # a batch so far out of range is on another scale


def get_discrete_values(column: NumberColumn) -> np.ndarray | None:
    """The values of a number column in which each level is one value; None if it is a quantity."""
    values = np.array(column.replacement_values)
    is_discrete = column.has_exact_levels and len(values) <= MAX_DISCRETE_LEVELS
    return values[:, 0] if is_discrete and column.rare_share < 0.5 else None


def format_known_groups(column: Column) -> str:
    """The values that a sensitive column may hold, for a message."""
    if isinstance(column, CategoryColumn):
        return format_values(column.labels)
    if get_discrete_values(column) is None:
        return column.format_level(1, len(column.replacement_values))
    return format_values(column.format_level(level) for level in range(1, len(column.shares)))


def require_known_groups(column: Column, cells: pd.Series, values: np.ndarray) -> None:
    """Raise an `InputError` that names the unknown values of a sensitive column.

    Args:
        column: The fitted sensitive column.
        cells: A batch of it, as given.
        values: The same batch as canonical values.
    """
    if isinstance(column, CategoryColumn):
        is_unknown = values == 0
        if column.shares[0] and is_unknown.any():
            is_unknown &= (cells.astype("str") != RARE_LABEL).to_numpy()
        is_rejected = _exceeds_rare_share(is_unknown, column)
    else:
        is_missing = np.isnan(values)
        if (codes := get_discrete_values(column)) is not None:
            is_unknown = ~is_missing & (np.abs(values[:, None] - codes).min(1) > column.tolerance)
            is_rejected = _exceeds_rare_share(is_unknown, column)
        else:  # the outer bands are unbounded, so a few outliers are valid
            is_unknown = (values < column.low) | (values > column.high)
            min_count = max(_MIN_OUTSIDE_ROWS, _MIN_OUTSIDE_SHARE * len(values))
            is_rejected = int(is_unknown.sum()) >= min_count
        if not column.shares[0] and is_missing.any():
            is_unknown, is_rejected = is_missing, True
    if is_rejected:
        received = cells[is_unknown].astype("str").fillna("").value_counts().index
        has_rare_group = isinstance(column, CategoryColumn) and column.shares[0]
        raise InputError(
            f"The sensitive column {column.name!r} holds {format_values(received)} in "
            f"{is_unknown.sum():,} of {len(values):,} rows, and the converter knows only "
            f"{format_known_groups(column)}; spell the groups as the training table does, or fit again"
            + (f", or write {RARE_LABEL!r} for the merged rare groups." if has_rare_group else ".")
        )


def _exceeds_rare_share(is_unknown: np.ndarray, column: Column) -> bool:
    """Whether the training table's rare values can't explain so many unknown ones."""
    count, share = int(is_unknown.sum()), column.rare_share
    if count == 0 or share == 0:
        return count > 0
    from scipy.special import bdtrc  # noqa: PLC0415  (slow to import)

    is_excess = count > (share + _SHARE_TOLERANCE) * len(is_unknown)
    is_improbable = bdtrc(count - 1, len(is_unknown), share) < _SIGNIFICANCE
    return bool(is_unknown.all() or (is_excess and is_improbable))
