"""Groups that are known only as probabilities, with one sensitive column for each group.

The estimates assume that the probabilities are calibrated, and that they say nothing about a row's
score or label that its true group doesn't. If they do, as when both follow a postcode, gaps are
usually overstated.
"""

from collections.abc import Sequence

import numpy as np

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.schema import cells
from keras_fairpre.schema.columns import CategoryColumn
from keras_fairpre.schema.groups import Groups

_SUM_TOLERANCE = 0.05  # of rounded probabilities
_MIN_VALID_SHARE = 0.9  # of the rows, for the columns to be taken as probabilities
_MIN_RELIABILITY = 0.05
_DRAW_SEED = 0x9E3779B9
ASSUMPTION = (
    "The groups are probabilities. Gaps and ratios assume that these are calibrated, and say nothing "
    "about a score that the true group doesn't; otherwise gaps are usually overstated."
)


def holds_probabilities(table: cells.TableLike, names: Sequence[str]) -> bool:
    """Whether the columns `names` are fractions that add up to 1 in nearly every row."""
    values = _parse_matrix(table, names)
    has_fractions = (np.nan_to_num(values) % 1).any()
    return len(names) > 1 and has_fractions and _mask_valid(values).mean() >= _MIN_VALID_SHARE


def read_probabilities(table: cells.TableLike, names: Sequence[str]) -> np.ndarray:
    """[rows, groups], with sums of exactly 1."""
    if not (is_valid := _mask_valid(values := _parse_matrix(table, names))).all():
        raise InputError(
            f"The probabilities in {format_values(names)} must lie from 0 to 1 and add up to 1; "
            f"{(~is_valid).sum():,} rows don't, such as {values[is_valid.argmin()].tolist()}. "
            "Give such rows the population's shares."
        )
    return values / values.sum(1, keepdims=True)


def fit_estimated_groups(probabilities: np.ndarray, names: Sequence[str]) -> Groups:
    """Groups whose columns are indicators of `draw_indicators`."""
    shares, count = probabilities.mean(0), len(names)
    # The share of a difference between true groups that groups drawn at random still show.
    confusion = probabilities.T @ probabilities / probabilities.sum(0).clip(1e-9)
    if (reliability := float(np.linalg.eigvals(confusion).real.min())) < _MIN_RELIABILITY:
        raise InputError(
            f"The probabilities in {format_values(names)} hardly tell some groups apart (they explain "
            f"{max(reliability, 0):.1%} of the variance); add the columns of such groups together."
        )
    columns = [
        CategoryColumn(name, [0, 1 - share, share], ["0", "1"], {"0": 1, "1": 2}, True)
        for name, share in zip(names, shares.tolist(), strict=True)
    ]
    return Groups(columns, (1 + np.eye(count, dtype=int))[::-1].tolist(), reliability)


def draw_indicators(probabilities: np.ndarray) -> np.ndarray:
    """Canonical values of shape [rows, groups], for one group of each row that is drawn at random."""
    draws = np.random.default_rng(_DRAW_SEED).random((len(probabilities), 1))
    return 1 + np.eye(probabilities.shape[1])[(probabilities.cumsum(1)[:, :-1] <= draws).sum(1)]


def compute_memberships(probabilities: np.ndarray) -> np.ndarray:
    """Signed weights whose mean, among a true group's rows, is that group's indicator.

    A mean under them is the coefficient of a regression on the probabilities. The shape is
    [rows, groups], in the order of `fit_estimated_groups`.
    """
    moments = probabilities.T @ probabilities
    return (probabilities @ np.linalg.pinv(moments) * probabilities.sum(0))[:, ::-1]


def _parse_matrix(table: cells.TableLike, names: Sequence[str]) -> np.ndarray:
    return np.column_stack([cells.parse_numbers(cells.parse_column(table[n]))[0] for n in names])


def _mask_valid(values: np.ndarray) -> np.ndarray:
    return (values >= 0).all(1) & (np.abs(values.sum(1) - 1) <= _SUM_TOLERANCE)
