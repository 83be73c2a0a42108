"""Read and write xlsx workbooks."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from zipfile import is_zipfile

import pandas as pd
import pyarrow as pa
from openpyxl import Workbook, load_workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.worksheet._writer import WorksheetWriter

from keras_fairpre.errors import InputError, format_values
from keras_fairpre.io.headers import HEADER_SEARCH_ROWS, name_columns, split_header
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.schema import MISSING_TOKENS, compute_token

_MAX_SHEET_ROWS = 1_048_575  # Excel's limit, less the header
_MAX_CELL_CHARACTERS = 32_767
_MIN_ROUNDED_INTEGER = 10**15  # a spreadsheet keeps 15 significant digits


def read_sheet(path: Path, options: ReadOptions) -> pd.DataFrame:
    """The table of a workbook, whole. A column of one type keeps it, and any other becomes text."""
    if not is_zipfile(path):
        raise InputError(
            f"{path.name!r} is no xlsx workbook; if it is text, rename it to .csv, or save it again as xlsx."
        )
    with closing(_open_workbook(path, has_values=True)) as workbook:
        sheet = _select_sheet(workbook, path, options)
        cells = [list(row) for row in _iterate_rows(sheet)]
    width = max(map(len, cells), default=0)  # a row ends at its last cell
    values = [[*map(_read_cell, row), *[None] * (width - len(row))] for row in cells]
    rows = pd.DataFrame(values, dtype=object)
    if rows.isna().all(axis=None):
        raise InputError(
            f"The sheet {sheet.title!r} of {path.name!r} is empty; it needs a header and rows."
        )
    start, header = split_header(rows, options.columns)
    names = [str(name) for name in header]
    used = set(options.select_parsed(names)) | set(options.required)
    for cell in (c for row in cells[start:] for c in row[: len(names)] if c.data_type == "e"):
        if names[cell.column - 1] in used and str(cell.value).lower() not in MISSING_TOKENS:
            raise InputError(
                f"The cell {cell.coordinate} of {path.name!r} holds the error {cell.value}; correct or clear it."
            )
    # A formula without a saved value is a blank cell that the file still lists.
    blanks = {
        c.coordinate
        for row in cells
        for c in row
        if isinstance(c, ReadOnlyCell) and c.value is None and c.data_type == "n"
    }
    if blanks:
        _require_saved_values(path, sheet.title, blanks)
    table = name_columns(rows[start:].dropna(how="all"), header)
    columns = [_unify_types(table.iloc[:, index]) for index in range(table.shape[1])]
    return pd.concat(columns, axis=1)


def _open_workbook(path: Path, has_values: bool) -> Workbook:
    try:
        return load_workbook(path, read_only=True, data_only=has_values)
    except (KeyError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{path.name!r} is damaged, or is no xlsx workbook; save it again."
        ) from error


def _iterate_rows(sheet: ReadOnlyWorksheet) -> Iterator[tuple[ReadOnlyCell, ...]]:
    sheet.reset_dimensions()  # some programs store a wrong size
    return iter(sheet.iter_rows())


def _select_sheet(workbook: Workbook, path: Path, options: ReadOptions) -> ReadOnlyWorksheet:
    """The one that has most of the required columns. The others might hold more of the same table."""
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if options.sheet is not None:
        if options.sheet not in sheets:
            raise InputError(
                f"`sheet` must be one of {format_values(sheets)}. Received: sheet={options.sheet!r}"
            )
        return sheets[options.sheet]
    required, scores = set(map(compute_token, options.required)), {}
    for title, sheet in sheets.items():
        rows = islice(_iterate_rows(sheet), HEADER_SEARCH_ROWS)
        tokens = [{compute_token(c.value) for c in row if c.value is not None} for row in rows]
        scores[title] = max((bool(row) + len(row & required) for row in tokens), default=0)
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]]:
        raise InputError(
            f"{path.name!r} has the sheets {format_values(best)}, and any could hold the table; "
            "name one in `sheet`, or merge them."
        )
    return sheets[best[0]]


def _require_saved_values(path: Path, title: str, blanks: set[str]) -> None:
    with closing(_open_workbook(path, has_values=False)) as workbook:
        for cell in (cell for row in _iterate_rows(workbook[title]) for cell in row):
            if cell.data_type == "f" and cell.coordinate in blanks:
                raise InputError(
                    f"The formulas of {path.name!r}, such as in {cell.coordinate}, have no saved values; "
                    "open it in a spreadsheet program, and save it again."
                )


def _read_cell(cell: ReadOnlyCell) -> object:
    """A code under a number format such as 00000 keeps its zeros."""
    value = cell.value
    if type(value) is int and value >= 0 and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return None if value == "" else value


def _unify_types(column: pd.Series) -> pd.Series:
    kind = pd.api.types.infer_dtype(column)
    if kind == "datetime":
        is_day = all(value.time() == time() for value in column.dropna())
        return column.astype(pd.ArrowDtype(pa.date32() if is_day else pa.timestamp("us")))
    if kind in ("integer", "floating", "mixed-integer-float", "boolean"):
        return column.convert_dtypes()
    return column.map(_format_value, na_action="ignore").astype("str")


def _format_value(value: object) -> str:
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)


def write_sheet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write one sheet. Text is never a formula, and a time with a zone is text."""
    workbook = Workbook(write_only=True)
    sheet, row_count = workbook.create_sheet(), 0
    # By default the rows go to the system's temporary directory, where a kill would leave them.
    # openpyxl has no public option for that directory.
    sheet._writer = WorksheetWriter(sheet, str(path.with_name(f"part-{path.name}.xml")))
    sheet._writer.cleanup = lambda: None  # removed with the staging directory
    sheet._writer.write_top()

    def create_cell(value: object, name: object) -> object:
        if not pd.api.types.is_scalar(value) or isinstance(value, bytes):
            raise InputError(
                f"A workbook can't hold the lists or bytes of column {name!r}; use Parquet."
            )
        if pd.isna(value):
            return None
        is_long = isinstance(value, int) and abs(value) >= _MIN_ROUNDED_INTEGER
        if is_long or getattr(value, "tzinfo", None) or value in (float("inf"), float("-inf")):
            value = str(value)
        if not isinstance(value, str):
            return value
        if len(value) > _MAX_CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(value):
            raise InputError(
                f"Column {name!r} holds a control character or over {_MAX_CELL_CHARACTERS:,} characters "
                "in a cell, which a workbook can't; use CSV or Parquet."
            )
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"
        return text

    try:
        for index, chunk in enumerate(chunks):
            if (row_count := row_count + len(chunk)) > _MAX_SHEET_ROWS:
                raise InputError(
                    f"A sheet has at most {_MAX_SHEET_ROWS:,} rows; use CSV or Parquet."
                )
            for row in [*([chunk.columns] if index == 0 else []), *chunk.astype(object).to_numpy()]:
                sheet.append(list(map(create_cell, row, chunk.columns, strict=True)))
    except BaseException:
        with suppress(Exception):  # or its generators would print errors when they are collected
            sheet.close()
        raise
    workbook.save(path)
