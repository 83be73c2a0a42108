"""Parse cells as numbers, dates or categories, whatever their dtype, and replace cells.

Parsing works on a column's distinct values, so its cost hardly grows with the row count.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

# In a number column these mean "missing". In a category column they are categories.
MISSING_TOKENS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."})
INTEGER_WITH_DECIMALS = r"^(-?\d+)\.0+$"
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ].*)?"
_NUMBER = r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
_TO_SHAPE = bytes.maketrans(b"23456789", b"1" * 8)
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


def normalize_spelling(value: object) -> str:
    """`value` as text, without padding: 1, 1.0 and " 1.0" all give "1"."""
    return re.sub(INTEGER_WITH_DECIMALS, r"\1", unicodedata.normalize("NFC", str(value)).strip())


def compute_token(value: object) -> str:
    """The key that all spellings of a category share, such as "Yes", " YES", "yes." and "Ｙｅｓ"."""
    text = normalize_spelling(unicodedata.normalize("NFKC", str(value))).casefold()
    return re.sub(r"(?<=[^\W\d])\.$", "", text)


def compute_number_token(text: str) -> str:
    """`compute_token` for numeric classes: "+1", "1e0" and "1.00" share a token."""
    try:
        return repr(float(text) + 0.0)
    except ValueError:
        return compute_token(text)


def holds_plain_values(texts: Iterable[str]) -> bool:
    """Whether each text is missing, a number such as 1234.5, or a date in ISO 8601."""
    present = (text for text in texts if text.lower() not in MISSING_TOKENS)
    return all(re.fullmatch(_NUMBER, text) or re.fullmatch(_ISO_DATE, text) for text in present)


class ParsedColumn:
    """A column's `cells`, and their representations, each computed at most once, on demand.

    `codes` has one entry for each row. The other arrays have one for each of `distinct_values`,
    then one for a missing cell, so that `array[codes]` has one for each row.
    """

    def __init__(self, cells: pd.Series) -> None:
        self.cells = cells

    @cached_property
    def _factorization(self) -> tuple[np.ndarray, pd.Series]:
        try:
            codes, values = pd.factorize(self.cells)
        except TypeError:  # unhashable cells
            codes, values = pd.factorize(self.cells.astype("str"))
        return np.where(codes < 0, len(values), codes), pd.Series(values)

    @property
    def codes(self) -> np.ndarray:
        """Each row's index into `distinct_values`, or their count if the cell is missing."""
        return self._factorization[0]

    @property
    def distinct_values(self) -> pd.Series:
        """The distinct non-missing cells, in order of first appearance."""
        return self._factorization[1]

    @cached_property
    def texts(self) -> pd.Series:
        """The values as text, with "" for a missing cell."""
        texts = [self.distinct_values.astype("str"), pd.Series([""], dtype="str")]
        return pd.concat(texts, ignore_index=True)

    @cached_property
    def tokens(self) -> list[str]:
        """`compute_token` of each value."""
        return [compute_token(text) for text in self.texts.tolist()]

    @cached_property
    def is_present(self) -> np.ndarray:
        """A mask of the values that are not among `MISSING_TOKENS`."""
        return ~self.texts.str.strip().str.lower().isin(MISSING_TOKENS).to_numpy()

    @cached_property
    def numbers(self) -> np.ndarray:
        """The values as float64; NaN where they are not numbers."""
        if has_number_dtype(self.cells):
            return np.r_[_to_floats(self.distinct_values), np.nan]
        texts = self.texts.str.strip()
        return _cast_to_floats(pa.array(texts.where(texts.str.fullmatch(_NUMBER))))

    @cached_property
    def days(self) -> np.ndarray:
        """The values as days since 1970; NaN where they are not ISO dates."""
        texts = self.texts.str.strip()
        iso_texts = texts.where(texts.str.fullmatch(_ISO_DATE))
        timestamps = pd.to_datetime(iso_texts, format="ISO8601", utc=True, errors="coerce")
        return _to_floats((timestamps - _EPOCH) / pd.Timedelta(days=1))

    def get_tokens(self, holds_numbers: bool) -> list[str]:
        """`tokens`, or `compute_number_token` of each value if `holds_numbers`."""
        return list(map(compute_number_token, self.texts)) if holds_numbers else self.tokens


type ColumnLike = pd.Series | ParsedColumn
type TableLike = pd.DataFrame | Mapping[str, ParsedColumn]


def parse_column(column: ColumnLike) -> ParsedColumn:
    """`column` as a `ParsedColumn`. One that is already parsed keeps its cached results."""
    return column if isinstance(column, ParsedColumn) else ParsedColumn(column)


def parse_table(table: TableLike) -> dict[str, ParsedColumn]:
    """`parse_column` of each column, by name."""
    return {name: parse_column(column) for name, column in table.items()}


def factorize_as_text(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """The `codes` and the `texts` of `ParsedColumn(column)`."""
    parsed = ParsedColumn(column)
    return parsed.codes, parsed.texts


def has_number_dtype(column: pd.Series) -> bool:
    """Whether the dtype is numeric, and not boolean."""
    return types.is_numeric_dtype(column) and not types.is_bool_dtype(column)


def has_date_dtype(column: pd.Series) -> bool:
    """Whether the dtype is a date or a timestamp."""
    return column.dtype.kind == "M"


def parse_numbers(column: ColumnLike, dates: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Parse a column as numbers or, if `dates`, as days since 1970.

    Returns:
        The float64 values, and a mask of the cells that are neither missing nor parsable, both
        of shape [rows]. A cell that is missing or unparsable gives NaN.
    """
    parsed = parse_column(column)
    if has_number_dtype(parsed.cells) and not dates:
        return _to_floats(parsed.cells), np.zeros(len(parsed.cells), bool)
    if not dates and (plain := parse_plain_numbers(parsed.cells)) is not None:
        return plain, np.zeros(len(plain), bool)
    numbers = parsed.days if dates else parsed.numbers
    return numbers[parsed.codes], (np.isnan(numbers) & parsed.is_present)[parsed.codes]


def parse_plain_numbers(column: pd.Series) -> np.ndarray | None:
    """A text column as float64, if every cell is a plain number. That is faster than factorising."""
    if isinstance(column.dtype, pd.StringDtype):
        with suppress(pa.ArrowInvalid):
            texts = pa.array(column.array)
            _cast_to_floats(texts[:10])  # Arrow reads on after an error, slowly
            return _cast_to_floats(texts)
    return None


def compute_shapes(texts: pa.Array) -> pa.Array:
    """`texts` with 1 for each digit above 0. Texts of one shape are written alike."""
    texts = pa.chunked_array(texts).combine_chunks().cast(pa.large_string())
    validity, offsets, data = texts.buffers()
    shapes = pa.py_buffer(data.to_pybytes().translate(_TO_SHAPE))
    return pa.Array.from_buffers(
        texts.type, len(texts), [validity, offsets, shapes], -1, texts.offset
    )


def look_up_words(column: ParsedColumn, codes: Mapping[str, float]) -> np.ndarray:
    """The code of each cell's token, or NaN, of shape [rows]."""
    return np.array([codes.get(token, np.nan) for token in column.tokens])[column.codes]


def replace_cells(column: pd.Series, rows: np.ndarray, values: pd.Series) -> pd.Series:
    """A copy of `column` with `values` at the indices `rows`. Its dtype widens only if needed."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(values[~values.isin(column.cat.categories)].unique())
        values = pd.Series(pd.Categorical(values, dtype=column.dtype))
    elif values.dtype != column.dtype and _can_cast(values, column):
        values = values.astype(column.dtype)
    if isinstance(column.dtype, np.dtype) and values.dtype == column.dtype:
        array = column.to_numpy(copy=True)
        array[rows] = values.to_numpy()
        return pd.Series(array, column.index, column.dtype, column.name, copy=False)
    indices = np.arange(len(column))
    indices[rows] = len(column) + np.arange(len(rows))
    if isinstance(column.dtype, pd.StringDtype) and values.dtype == column.dtype:
        texts = pa.chunked_array([*_list_chunks(column), *_list_chunks(values)]).take(indices)
        return pd.Series(pd.array(texts, column.dtype), column.index, name=column.name, copy=False)
    concatenated = pd.concat([column, values], ignore_index=True)
    return concatenated.take(indices).set_axis(column.index).rename(column.name)


def _to_floats(values: pd.Series) -> np.ndarray:
    return values.to_numpy("float64", na_value=np.nan)


def _cast_to_floats(texts: pa.Array) -> np.ndarray:
    return np.array(pc.cast(texts, pa.float64()), float)


def _list_chunks(texts: pd.Series) -> list[pa.Array]:
    return pa.chunked_array(pa.array(texts.array, pa.large_string())).chunks


def _can_cast(values: pd.Series, column: pd.Series) -> bool:
    """Whether `values` convert to the dtype of `column`; exactly, if that is an integer."""
    try:
        cast = values.astype(column.dtype)
    except TypeError, ValueError, OverflowError:
        return False
    return not types.is_integer_dtype(column.dtype) or bool((cast == values).all())
