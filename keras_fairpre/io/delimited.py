"""Read delimited text in chunks. Cells stay unparsed text."""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from glob import escape
from io import TextIOWrapper
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_fairpre.errors import InputError
from keras_fairpre.io.decoding import Utf8File
from keras_fairpre.io.headers import name_columns, require_width, split_header
from keras_fairpre.io.quoting import find_merged_row, may_end_inside_quotes, require_closed_quotes

_DELIMITERS = "\t;|,"  # by how seldom a cell holds one
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 2_000_000, 200  # for the width, and for the delimiter
_QUOTE_REASON = "it can't be split into cells; look for a stray or unclosed quotation mark"
# Fixed quoting and no comments: detecting either could silently drop apostrophes or rows.
_CSV_OPTIONS = """quote = '"', escape = '"', comment = '', null_padding = true, parallel = false"""


def connect_duckdb(column_count: int) -> duckdb.DuckDBPyConnection:
    """Return a DuckDB connection that uses neither the network nor the working directory."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
            "threads": 1,
            "memory_limit": f"{256 + column_count}MB",  # or it would cache the whole file
        }
    )
    return connection.execute("SET enable_progress_bar = false")


def choose_delimiter(file: Utf8File) -> tuple[str, int]:
    """Return the delimiter that gives most of the first lines one width, and their largest width."""
    file.stream.seek(0)
    text = TextIOWrapper(file.stream, "utf-8-sig", "replace", newline="")
    lines = text.readlines(_SAMPLE_CHARACTERS)
    first = lines[:_SAMPLE_LINES]
    text.detach()

    def count_widths(lines: list[str], delimiter: str, has_quotes: bool) -> Counter[int]:
        counts = Counter({1: 0})
        with suppress(csv.Error):  # an unclosed quotation mark, which reading reports
            counts.update(
                map(
                    len,
                    csv.reader(lines, delimiter=delimiter, quotechar='"' if has_quotes else None),
                )
            )
        return counts

    def count_regular_lines(delimiter: str) -> tuple[int, bool]:
        """With and without quoting, since a stray quotation mark merges lines."""
        counts = count_widths(first, delimiter, True) | count_widths(first, delimiter, False)
        count = max((count for width, count in counts.items() if width > 1), default=0)
        return count, not count and delimiter == ","

    delimiter = max(_DELIMITERS, key=count_regular_lines)
    return delimiter, max(count_widths(lines, delimiter, True))


def read_delimited(
    path: Path,
    file: Utf8File,
    dialect: tuple[str, int],
    names: Sequence[str] | None,
    chunk_rows: int,
) -> Generator[pd.DataFrame]:
    """Read every line as a row, so that DuckDB skips none. A cell that a line lacks is null."""
    delimiter, column_count = dialect
    require_width(column_count)
    if may_end_inside_quotes(file):  # DuckDB would drop the remaining rows without an error
        require_closed_quotes(file, path.name)
    with _diagnose_quotes(file, path.name), connect_duckdb(column_count) as connection:
        query = f"""FROM read_csv(?, delim = ?, columns = ?, {_CSV_OPTIONS}, auto_detect = false,
            header = false, nullstr = chr(1), hive_partitioning = false)"""
        columns = {f"c{index}": "VARCHAR" for index in range(column_count)}
        file.stream.seek(0)  # on macOS, DuckDB shares the offset
        lines = connection.sql(query, params=[escape(file.path), delimiter, columns])
        yield from _parse_batches(lines.to_arrow_reader(chunk_rows), path, file, delimiter, names)


@contextmanager
def _diagnose_quotes(file: Utf8File, file_name: str) -> Iterator[None]:
    """A stray quote causes misleading errors, so report it instead of them."""
    try:
        yield
    except duckdb.Error, pa.ArrowException, OSError, InputError:
        require_closed_quotes(file, file_name)
        raise


def _parse_batches(
    batches: pa.RecordBatchReader,
    path: Path,
    file: Utf8File,
    delimiter: str,
    names: Sequence[str] | None,
) -> Iterator[pd.DataFrame]:
    """Find the header, validate the rows below it, and drop blank rows."""
    header, row_offset = None, 0
    for batch in batches:
        rows, cell_counts, is_filled = _convert_batch(batch)
        start = 0
        if header is None:
            start, header = split_header(rows, names)
            width = cell_counts[start - 1] if start else len(header)
            header = header.iloc[:width]
            if width == 1 and re.search(r"[,;\t].*[,;\t]", str(header.iloc[0])):
                raise InputError(f"Can't read {path.name!r}: {_QUOTE_REASON}.")
        if (index := find_merged_row(batch, delimiter, width)) is not None:
            row_number = row_offset + index + 1 - start
            row = f"Row {row_number} below the header" if row_number > 0 else "The header"
            raise InputError(
                f"{row} of {path.name!r} has a quoted cell that spans other rows; remove its "
                "stray quotation marks. If the cell is correct, use Parquet or xlsx."
            )
        rows, cell_counts, is_filled = rows[start:], cell_counts[start:], is_filled[:, start:]
        has_values = is_filled.any(0)
        if (is_ragged := ((cell_counts < width) & has_values) | is_filled[width:].any(0)).any():
            index = int(is_ragged.argmax())
            raise InputError(
                f"Row {row_offset + index + 1} below the header of {path.name!r} has "
                f"{cell_counts[index]} cells, and the header has {width}; correct or remove it."
            )
        row_offset += len(rows)
        yield name_columns(rows if has_values.all() else rows[has_values], header)
    if header is None:
        raise InputError(f"{str(path)!r} is empty; it needs a header and rows.")
    if width == 1:  # a stray quote may have hidden the delimiter
        require_closed_quotes(file, path.name)


def _convert_batch(batch: pa.RecordBatch) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the rows with blanks as nulls, cell counts [rows], and non-blanks [columns, rows]."""
    cell_counts = np.sum([column.is_valid().to_numpy(False) for column in batch.columns], 0)
    is_filled = np.array(
        [pc.not_equal(column, "").fill_null(False).to_numpy(False) for column in batch.columns]
    )
    is_filled[0] &= (cell_counts > 1) | ~pc.utf8_is_space(batch[0]).fill_null(True).to_numpy(False)
    columns = [
        column if mask.all() else pc.if_else(mask, column, None)
        for column, mask in zip(batch.columns, is_filled, strict=True)
    ]
    return pa.table(columns, batch.column_names).to_pandas(), cell_counts, is_filled
