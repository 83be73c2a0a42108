"""Groups: the combinations of the sensitive columns' bands that occur in training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_fairpre.schema.columns import Column, NumberColumn

BAND_COUNT = 5  # a continuous column is compared by quintile
MAX_DISCRETE_LEVELS = 12  # a number column with more levels counts as continuous


def get_level_bands(column: Column, max_levels: int = MAX_DISCRETE_LEVELS) -> np.ndarray:
    """Each level's band: the level itself, or its quintile of a continuous column. 0 stays 0."""
    shares = np.array(column.shares[1:])
    if not isinstance(column, NumberColumn) or len(shares) <= max_levels:
        return np.arange(len(column.shares))
    midpoints = (np.cumsum(shares) - shares / 2) / shares.sum()
    return np.r_[0, 1 + np.unique(np.floor(midpoints * BAND_COUNT), return_inverse=True)[1]]


def compute_band_matrix(columns: Sequence[Column], values: np.ndarray) -> np.ndarray:
    """The band of each of the canonical `values`, both of shape [rows, len(columns)]."""
    pairs = zip(columns, values.T, strict=True)
    return np.column_stack([get_level_bands(column)[column.get_levels(v)] for column, v in pairs])


@dataclass(frozen=True)
class Groups:
    """The sensitive columns, and the combinations of their bands that training held.

    Attributes:
        reliability: Under 1 if the columns hold probabilities, from which a row's group is drawn:
            the share of a true gap that the drawn groups show.
    """

    columns: Sequence[Column]
    combinations: list[list[int]]
    reliability: float = 1.0

    @property
    def is_estimated(self) -> bool:
        """Whether the columns hold probabilities."""
        return self.reliability < 1

    def get_indices(self, values: np.ndarray) -> np.ndarray:
        """Each row's group index, from canonical `values` of shape [rows, len(columns)].

        It is -1 for a combination that did not occur in training.
        """
        sizes = [len(column.shares) for column in self.columns]
        known = np.ravel_multi_index(tuple(np.transpose(self.combinations)), sizes)
        keys = np.ravel_multi_index(tuple(compute_band_matrix(self.columns, values).T), sizes)
        indices = np.searchsorted(known, keys).clip(0, len(known) - 1)
        return np.where(known[indices] == keys, indices, -1)

    @property
    def names(self) -> list[str]:
        """The display text of each group."""
        if self.is_estimated:
            return [self.columns[row.index(2)].name for row in self.combinations]
        bands = (map(format_band, self.columns, row, strict=True) for row in self.combinations)
        return [", ".join(texts) for texts in bands]


def format_band(column: Column, band: int) -> str:
    """The display text of `band`, such as "age=18 to 25"."""
    first, *rest = np.flatnonzero(get_level_bands(column) == band).tolist()
    if rest and isinstance(column, NumberColumn):
        return f"{column.name}={column.format_level(first, rest[-1])}"
    return f"{column.name}={column.format_level(first)}"
