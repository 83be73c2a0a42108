"""Bin a number feature, some of whose values may mean something other than an amount."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_fairpre.schema.binning import NumberBinner
from keras_fairpre.schema.columns import NumberColumn
from keras_fairpre.schema.integer_dates import find_calendar
from keras_fairpre.schema.placeholders import add_placeholder_levels, find_placeholders


class FeatureBinner:
    """A `NumberBinner` that sets placeholders apart, and reads integer dates as dates.

    Args:
        name, values, bin_count, individuals, signal, dates: As in `NumberBinner`.
        finds_codes: Whether to search for either.
        words: The placeholders that stand for words in `values`.
    """

    def __init__(
        self,
        name: str,
        values: np.ndarray,
        bin_count: int,
        individuals: np.ndarray,
        signal: np.ndarray,
        dates: bool,
        finds_codes: bool,
        words: dict[str, float],
    ) -> None:
        self._placeholder_shares, self._words = {}, words
        numbers = np.where(np.isin(values, list(words.values())), np.nan, values)
        found = find_placeholders(numbers, individuals, dates) if finds_codes else []
        for placeholder in sorted([*words.values(), *found]):
            is_placeholder = (np.floor(values) if dates else values) == placeholder
            self._placeholder_shares[placeholder] = float(is_placeholder.mean())
            values = np.where(is_placeholder, np.nan, values)
        self._calendar = find_calendar(values) if finds_codes and not dates else None
        if self._calendar:
            values, dates = self._calendar.to_indices(values), True
        self._binner = NumberBinner(name, values, bin_count, individuals, signal, dates)

    def build_column(self, extra_edges: Sequence[float] = ()) -> NumberColumn:
        """As in `NumberBinner`."""
        if self._calendar:
            extra_edges = self._calendar.to_indices(np.array(extra_edges)).tolist()
        self._column = self._binner.build_column(extra_edges)
        return self._restore_codes(self._column)

    def build_column_with_lattices(self) -> NumberColumn:
        """The last `build_column`, with its lattices."""
        return self._restore_codes(self._binner.add_lattices(self._column))

    def _restore_codes(self, column: NumberColumn) -> NumberColumn:
        if self._calendar:
            column = self._calendar.encode_column(column)
        shares, column = self._placeholder_shares, replace(column, words=self._words)
        return add_placeholder_levels(column, shares) if shares else column
