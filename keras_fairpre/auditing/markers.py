"""Features that can show which cells a converter changed, and so reveal a row's group."""

import numpy as np

from keras_fairpre.auditing.audit_data import AuditData
from keras_fairpre.schema import NumberColumn

MAX_MARKED_COLUMNS = 32  # bounds the cost on wide tables; one marked column can raise the gap
_SECONDS_PER_DAY = 86_400


def select_marked_columns(data: AuditData) -> dict[int, NumberColumn]:
    """By index, the number columns with the most changed cells. An unchanged one has no marker."""
    original, converted = data.original.train.features, data.converted.train.features
    counts = ((original != converted) & ~np.isnan(converted)).sum(0)
    changed = [
        (index, column)
        for index, column in enumerate(data.schema.features)
        if isinstance(column, NumberColumn) and counts[index]
    ]
    return dict(sorted(changed, key=lambda item: -counts[item[0]])[:MAX_MARKED_COLUMNS])


def compute_markers(
    columns: dict[int, NumberColumn], train: np.ndarray, test: np.ndarray
) -> list[np.ndarray]:
    """The marker matrices of `train` and `test`: three per column, then their three row sums."""
    if not columns:
        return [np.empty((len(matrix), 0)) for matrix in (train, test)]
    markers = [
        _compute_column_markers(np.r_[train[:, index], test[:, index]], column.dates, len(train))
        for index, column in columns.items()
    ]
    # The sums expose changes that are spread too thinly for a tree to split on each column.
    return np.split(np.hstack([*markers, np.nansum(markers, 0)]), [len(train)])


def _compute_column_markers(values: np.ndarray, dates: bool, train_row_count: int) -> np.ndarray:
    """[rows, 3], NaN for a cell that is not finite. The training rows come first in `values`."""
    finite = np.isfinite(values)
    if dates:
        seconds = np.round(np.where(finite, values, 0) % 1 * _SECONDS_PER_DAY, 3)
        # Timestamps are in UTC, so another zone's midnight shows as a repeated time of day.
        format_markers = np.c_[seconds == 0, _count_repeats(seconds, train_row_count)]
    else:
        distinct, inverse = np.unique(np.where(finite, values, 0), return_inverse=True)
        format_markers = _measure_texts(distinct)[inverse]
    markers = np.c_[format_markers, _count_repeats(values, train_row_count)]
    return np.where(finite[:, None], markers, np.nan)


def _measure_texts(values: np.ndarray) -> np.ndarray:
    """[values, 2]: each shortest text's decimals (minus its trailing zeros, if whole) and length."""
    # A cell of a float32 column, such as 0.1, has 17 digits once it is widened to float64.
    with np.errstate(over="ignore"):
        narrowed = values.astype("float32")
    texts = [
        np.format_float_positional(narrow if exact else value, trim="-")
        for value, narrow, exact in zip(values, narrowed, narrowed == values, strict=True)
    ]
    return np.array(
        [(len(t.partition(".")[2]) or len(t.rstrip("0")) - len(t), len(t)) for t in texts]
    )


def _count_repeats(values: np.ndarray, train_row_count: int) -> np.ndarray:
    """log(1 + the number of other training rows with the same value)."""
    distinct, inverse = np.unique(values, return_inverse=True)
    counts = np.bincount(inverse[:train_row_count], minlength=len(distinct))[inverse]
    counts[:train_row_count] -= 1  # so that a unique value has 0 in training and test rows alike
    return np.log1p(counts)
