"""Find a table among a file's rows: its header, and no total under it."""

import re
from collections.abc import Sequence

import pandas as pd

from keras_fairpre.errors import InputError
from keras_fairpre.schema import MAX_COLUMNS

HEADER_SEARCH_ROWS = 50
UNNAMED_PATTERN = re.compile(r"Unnamed: \d+")
_TOTAL = re.compile(
    r"\s*((grand |sub-?)?totals?|sum|summe|gesamt(summe)?|totale|totaal)\s*:?\s*", re.IGNORECASE
)


def require_width(column_count: int) -> None:
    """Refuse a file of too many columns, before its rows are read. One may hold row numbers."""
    if column_count > MAX_COLUMNS + 1:
        raise InputError(
            f"The limit is {MAX_COLUMNS} columns, and the file has {column_count}; remove some."
        )


def split_header(rows: pd.DataFrame, names: Sequence[str] | None) -> tuple[int, pd.Series]:
    """The index of the first row of data, and the header: `names`, or else the row before that.

    The table starts at the first row that is more than half full, which skips a title.
    """
    if names is not None:
        if rows.iloc[:, len(names) :].notna().any(axis=None) or len(names) > rows.shape[1]:
            raise InputError(f"`columns` must have {rows.shape[1]} names. Received: {len(names)}")
        if [str(cell).strip() for cell in rows.iloc[0, : len(names)]] == list(names):
            raise InputError("The file has a header, so `columns` must be omitted.")
        return 0, pd.Series(names)
    filled_counts = rows.head(HEADER_SEARCH_ROWS).notna().sum(axis=1).to_numpy()
    index = int((filled_counts > filled_counts.max() / 2).argmax())
    return index + 1, rows.iloc[index]


def name_columns(rows: pd.DataFrame, header: pd.Series) -> pd.DataFrame:
    """Apply `header`. An unnamed column is dropped if empty, and else gets pandas's default."""
    texts = [str(name).strip() if pd.notna(name) else "" for name in header]
    names = [text or f"Unnamed: {index}" for index, text in enumerate(texts)]
    is_kept = [bool(text) or rows.iloc[:, index].notna().any() for index, text in enumerate(texts)]
    return rows.iloc[:, : len(names)].set_axis(names, axis=1).loc[:, is_kept]


def reject_total_row(rows: pd.DataFrame, file_name: str) -> None:
    """Refuse a last row that starts with a word for a total, which no other row has there."""
    if len(rows) < 2 or not (is_filled := rows.iloc[-1].notna().to_numpy()).any():
        return
    column = rows.iloc[:, int(is_filled.argmax())]
    if (
        isinstance(cell := column.iloc[-1], str)
        and _TOTAL.fullmatch(cell)
        and (column == cell).sum() == 1
    ):
        raise InputError(
            f"The last row of {file_name!r} starts with {cell!r}, so it is no person's; remove it."
        )


def reject_rule_row(rows: pd.DataFrame, file_name: str) -> None:
    """Refuse a first row of nothing but dashes, which stands for units or a line under the header."""
    cells = rows.iloc[0].dropna().tolist() if len(rows) else []
    if len(cells) > 1 and all(isinstance(cell, str) and not cell.strip("-= ") for cell in cells):
        raise InputError(
            f"The first row under the header of {file_name!r} holds only dashes; if it gives units or "
            "draws a line, remove it."
        )
