"""Detect stray quotation marks, which would drop rows or move raw rows into a cell."""

import csv
import re
from functools import partial
from io import TextIOWrapper

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_fairpre.errors import InputError
from keras_fairpre.io.decoding import Utf8File

_BLOCK_BYTES = 1 << 18
_LAST_UNPAIRED_QUOTE = re.compile(rb'.*"(?<!"")(?=(?:"")*+(?!"))', re.DOTALL)
_BYTES_BEFORE_CELL = b",;\t|\r\n \xbf"  # 0xBF ends a BOM
# A stray quote misleads DuckDB's delimiter detection, so every candidate counts as a delimiter.
_TO_PLAIN_CSV = str.maketrans(";\t|", ",,,", " ")


def may_end_inside_quotes(file: Utf8File) -> bool:
    """Test a fast necessary condition: the last unpaired quote is at the start of a cell."""
    file.stream.seek(0)
    is_open = False
    for block in iter(partial(file.stream.read, _BLOCK_BYTES), b""):
        if match := _LAST_UNPAIRED_QUOTE.match(block, 0, block.rfind(b'"') + 1):
            index = match.end() - 1
            is_open = index == 0 or block[index - 1] in _BYTES_BEFORE_CELL
    return is_open


def require_closed_quotes(file: Utf8File, file_name: str) -> None:
    """Raise `InputError` for the first quoted cell that is not closed at the end of a cell."""
    file.stream.seek(0)
    text = TextIOWrapper(file.stream, "utf-8-sig", "replace")
    reader = csv.reader((line.translate(_TO_PLAIN_CSV) for line in text), strict=True)
    line_number = 1
    try:
        for _ in reader:
            line_number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"The row on line {line_number} of {file_name!r} has a stray or unclosed quotation "
            "mark; remove it, or close the cell."
        ) from None
    finally:
        text.detach()


def find_merged_row(batch: pa.RecordBatch, delimiter: str, column_count: int) -> int | None:
    """Return the index of the first record that is several rows merged by two stray quotes, if any.

    Such a record is valid CSV. It differs from one with a multi-line cell in that, without the
    quotes, most of its lines would be rows of `column_count` cells.
    """
    multi_line_columns = [column for column in batch.columns if _may_contain_newline(column)]
    if not multi_line_columns:
        return None
    # Only a record with the delimiters of two rows needs the slower test.
    delimiter_counts = (batch.num_columns - 1) + np.sum(
        [pc.count_substring(column, delimiter).fill_null(0) for column in multi_line_columns], 0
    )
    candidates = np.flatnonzero(delimiter_counts >= 2 * (column_count - 1))
    # A single-line cell is one cell, whichever delimiters it quotes.
    cells = [
        pc.if_else(
            pc.match_substring_regex(column, "[\r\n]"),
            column,
            pc.replace_substring(column, delimiter, "_"),
        )
        for column in batch.take(candidates).columns
    ]
    records = pc.binary_join_element_wise(*cells, delimiter, null_handling="replace")
    split_records = pc.split_pattern(pc.replace_substring(records, "\r", "\n"), "\n")
    lines, record_indices = pc.list_flatten(split_records), pc.list_parent_indices(split_records)
    # As in the reader, blank lines and trailing blank cells do not count.
    trimmed_lines = pc.utf8_rtrim(lines, f"{delimiter} ")
    is_filled = pc.binary_length(trimmed_lines).to_numpy() > 0
    is_row = (
        is_filled
        & (pc.count_substring(trimmed_lines, delimiter).to_numpy() < column_count)
        & (pc.count_substring(lines, delimiter).to_numpy() >= column_count - 1)
    )
    row_counts = np.bincount(record_indices, is_row)
    is_merged = (row_counts > 1) & (row_counts > np.bincount(record_indices, is_filled) / 2)
    return int(candidates[is_merged.argmax()]) if is_merged.any() else None


def _may_contain_newline(column: pa.Array) -> bool:
    """Search the column's data buffer, which is much faster than searching each cell."""
    buffer = column.buffers()[2]
    data = b"" if buffer is None else buffer.to_pybytes()
    return b"\n" in data or b"\r" in data
