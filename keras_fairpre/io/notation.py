"""Read a file's numbers and dates as plain ones, and write changed cells back as the file writes them."""

from collections.abc import Callable
from itertools import starmap

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError, collect_faults
from keras_fairpre.io.date_notation import DateNotation, WrittenDates
from keras_fairpre.io.number_notation import NumberNotation, WrittenNumbers
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.schema import MISSING_TOKENS, cells


class FileNotation:
    """The notation of one file. What a column or a chunk shows settles those that are ambiguous.

    Args:
        options: The columns to parse, and what the user says about them.
        delimiter: Between semicolons, a full stop may separate thousands.

    Attributes:
        decimal: The decimal separator, once it is known.
    """

    def __init__(self, options: ReadOptions, delimiter: str) -> None:
        self._options, self._delimiter, self.decimal = options, delimiter, options.decimal
        self._notations: dict[str, NumberNotation | DateNotation] = {}
        self._date_formats: set[str] = set()

    def parse_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """`table`, with plain numbers and ISO dates."""
        if table.columns.has_duplicates:
            return table  # whoever matches the names refuses it
        names = self._options.select_parsed(table.columns)
        columns = {n: c for n in names if isinstance((c := table[n]).dtype, pd.StringDtype)}
        plain = {n: c for n, c in columns.items() if cells.parse_plain_numbers(c) is not None}
        others = {
            name: _list_texts(column) for name, column in columns.items() if name not in plain
        }
        candidates = others.items() if self._options.parses_dates else ()
        dates = [found for item in candidates if (found := WrittenDates.find(*item))]
        for written in dates:
            del others[written.name]
        numbers = list(filter(None, starmap(WrittenNumbers.find, others.items())))
        numbers += self._inspect_plain_columns(plain, numbers)
        with collect_faults() as catch_fault:
            self._learn_dates(dates, catch_fault)
            self._learn_numbers(numbers, catch_fault)
        parsed = table.copy(deep=False)
        for name, notation in self._notations.items():
            if name in columns:
                parsed[name] = notation.parse_column(columns[name])
        return parsed

    def restore_table(
        self, result: pd.DataFrame, parsed: pd.DataFrame, original: pd.DataFrame
    ) -> pd.DataFrame:
        """`result` in this notation. Its index says which row of `original` and `parsed` each was."""
        result, rows = result.copy(deep=False), original.index.get_indexer(result.index)
        for name, notation in self._notations.items():
            if name not in result or not isinstance(result[name].dtype, pd.StringDtype):
                continue
            new, old, written = (
                result[name].array,
                parsed[name].array[rows],
                original[name].iloc[rows],
            )
            changed = np.flatnonzero(np.asarray(new != old) & ~new.isna())
            texts = map(
                notation.format_text, new[changed], written.iloc[changed].fillna(""), strict=True
            )
            result[name] = cells.replace_cells(
                written, changed, pd.Series(texts, dtype="str")
            ).array
        return result

    def restore_new_columns(self, result: pd.DataFrame, original: pd.DataFrame) -> pd.DataFrame:
        """`result`, where the floats that `original` lacks have the file's decimal separator."""
        result = result.copy(deep=False)
        for name in result.columns.difference(original.columns) if self.decimal == "," else []:
            if result[name].dtype.kind == "f":
                result[name] = result[name].astype("str").str.replace(".", ",")
        return result

    def _inspect_plain_columns(
        self, columns: dict[str, pd.Series], numbers: list[WrittenNumbers]
    ) -> list[WrittenNumbers]:
        """Those that need a notation: in a file of decimal commas, all may gain one."""
        has_commas = self.decimal == "," or any(found.find_example(",") for found in numbers)
        if not has_commas and (self._delimiter != ";" or self.decimal):
            return []
        samples = {name: _list_texts(column) for name, column in columns.items()}
        return [found for item in samples.items() if (found := WrittenNumbers.find(*item))]

    def _learn_dates(self, dates: list[WrittenDates], catch_fault: Callable) -> None:
        dates = [found for found in dates if found.name not in self._notations]
        formats = [found.list_formats(self._options.date_format) for found in dates]
        self._date_formats.update(candidates[0] for candidates in formats if len(candidates) == 1)
        for found, candidates in zip(dates, formats, strict=True):
            with catch_fault():
                known = [candidate for candidate in candidates if candidate in self._date_formats]
                self._notations[found.name] = found.create_notation(known or candidates)

    def _learn_numbers(self, numbers: list[WrittenNumbers], catch_fault: Callable) -> None:
        candidates = [found.list_decimals() for found in numbers]
        shown = {min(decimals) for decimals in candidates if len(decimals) == 1}
        if self.decimal is None and len(shown) == 1:
            self.decimal = shown.pop()
        for found, decimals in zip(numbers, candidates, strict=True):
            with catch_fault():
                decimal = self.decimal if len(decimals) != 1 else min(decimals)
                example = found.find_example(",." if self._delimiter == ";" else ",")
                if decimal is None and example and decimals:
                    raise InputError(
                        f"Column {found.name!r} holds {example!r}, whose separator may be of thousands "
                        "or of decimals; set `decimal` to the one of decimals, '.' or ','."
                    )
                notation = found.create_notation(decimal or ".")
                earlier = self._notations.get(found.name)
                if isinstance(earlier, NumberNotation) and earlier.separator:
                    notation = earlier if earlier.decimal == notation.decimal else notation
                if notation != NumberNotation("."):
                    self._notations[found.name] = notation


def _list_texts(column: pd.Series) -> pd.Series:
    """The distinct cells that are not missing."""
    texts = pd.Series(column.unique()).dropna()
    return texts[~texts.str.strip().str.lower().isin(MISSING_TOKENS)]
