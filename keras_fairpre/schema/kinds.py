"""Infer whether a column holds numbers, dates or categories."""

from typing import Literal

import numpy as np
import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.schema.cells import ParsedColumn, has_date_dtype, has_number_dtype

type Kind = Literal["number", "date", "category"]

MAX_WORDS = 5  # that stand among a column's numbers
_DATE = r"(\d{1,4}[./-]\d{1,2}[./-]|\d\d?\.?[ -][^\W\d]{3,9}\.?[ -]|[^\W\d]{3,9}\.? \d\d?, )\d{2,4}( .*)?"
_FORMATTED_NUMBER = r"[-+(]?[$€£¥]? ?-?\d[\d.,' \xa0\u202f]*\)? ?[%$€£¥]?"
_MAX_FORMATTED_VALUES = 20  # so few distinct formatted numbers or dates can serve as categories
_MAX_FORMATTED_SHARE = 0.8  # of distinct values; above it, the column is not meant as text


def infer_kind(name: str, column: ParsedColumn) -> Kind:
    """The column's kind. Numbers or dates in an unsupported format raise an `InputError`."""
    if has_date_dtype(column.cells):
        return "date"
    if has_number_dtype(column.cells):
        return "number"
    if isinstance(column.cells.dtype, pd.CategoricalDtype):
        return "category"
    texts = column.texts[column.is_present].str.strip()
    if texts.empty or texts.str.fullmatch(r"0\d+").any():  # leading zeros indicate codes
        return "category"
    if not (is_not_number := np.isnan(column.numbers[column.is_present])).any():
        return "number"
    if not (is_not_date := np.isnan(column.days[column.is_present])).any():
        return "date"
    if len(texts) <= _MAX_FORMATTED_VALUES:
        return "category"
    words = texts[is_not_number]
    if words.str.lower().nunique() <= MAX_WORDS and not words.str.contains(r"\d").any():
        return "number"
    for pattern, is_unparsed, expected in (
        (_DATE, is_not_date, "an ISO date such as 2024-01-31"),
        (_FORMATTED_NUMBER, is_not_number, "a plain number such as 1234.5"),
    ):
        if texts.str.fullmatch(pattern).mean() > _MAX_FORMATTED_SHARE:
            raise InputError(
                f"Column {name!r} holds {texts[is_unparsed].iloc[0]!r}, which is not {expected}; "
                "rewrite such cells, or name the column in `categorical` or `drop`."
            )
    return "category"
