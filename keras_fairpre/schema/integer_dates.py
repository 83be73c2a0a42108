"""Dates that are stored as integers, such as 20240131 or 202401."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from keras_fairpre.schema.columns import NumberColumn

_MIN_VALID_SHARE = 0.99  # allows for typos
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples are spread evenly modulo 1


@dataclass(frozen=True)
class Calendar:
    """The valid integers, in ascending order. A column is binned by their indices."""

    codes: np.ndarray

    def to_indices(self, values: np.ndarray) -> np.ndarray:
        """The index of the first code at or after each value, or NaN."""
        indices = np.searchsorted(self.codes, values).clip(0, len(self.codes) - 1)
        return np.where(np.isfinite(values), indices, np.nan)

    def to_codes(self, indices: np.ndarray | list) -> np.ndarray:
        """The inverse of `to_indices`. A fractional index is rounded up."""
        return self.codes.take(np.ceil(indices).astype(int), mode="clip")

    def encode_column(self, column: NumberColumn) -> NumberColumn:
        """A column of codes, from one that was fitted to indices."""
        values = self.to_codes(column.replacement_values)
        low, high, mean, upper = self.to_codes(
            [column.low, column.high, column.mean, column.mean + column.scale]
        ).tolist()
        lattices = column.lattices and [
            [lattice and self._encode_lattice(lattice, slot) for slot, lattice in enumerate(level)]
            for level in column.lattices
        ]
        return replace(
            column,
            edges=(self.to_codes(column.edges) - 0.5).tolist(),
            replacement_values=values.tolist(),
            lattices=lattices,
            low=low,
            high=high,
            mean=mean,
            scale=upper - mean or 1.0,
            dates=False,
        )

    def _encode_lattice(self, lattice: list[float], slot: int) -> list[float]:
        """Codes are evenly spaced only within a month or a year, so each slot takes one."""
        start, stride, count, scale = lattice
        codes = self.to_codes((start + stride * np.arange(count)) / scale)
        chosen = codes[int(slot * _GOLDEN_RATIO % 1 * count)]
        codes = codes[codes // 100 == chosen // 100]
        return [float(codes[0]), stride / scale, len(codes), 1.0]


def find_calendar(values: np.ndarray) -> Calendar | None:
    """The calendar of days or of months that holds nearly all `values`, if either does."""
    finite = values[np.isfinite(values)]
    if not len(finite) or not 180_001 <= np.median(finite) <= 22_001_231:
        return None
    calendars = _build_calendars()
    return next((c for c in calendars if np.isin(finite, c.codes).mean() >= _MIN_VALID_SHARE), None)


@cache
def _build_calendars() -> list[Calendar]:
    days = pd.date_range("1800-01-01", "2200-12-31")
    codes = np.asarray(days.year * 10_000 + days.month * 100 + days.day, float)
    return [Calendar(codes), Calendar(np.unique(codes // 100))]
