"""Read a table from any supported file, in chunks."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from keras_fairpre.errors import InputError
from keras_fairpre.io.decoding import open_utf8
from keras_fairpre.io.delimited import choose_delimiter, read_delimited
from keras_fairpre.io.headers import reject_rule_row, reject_total_row, require_width
from keras_fairpre.io.notation import FileNotation
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.io.output import StrPath
from keras_fairpre.io.sampling import sample_stream
from keras_fairpre.schema import to_pandas

CHUNK_CELLS = 1_000_000
ARROW_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".feather": "ipc", ".arrow": "ipc"}
_MIN_CHUNK_ROWS = 1000
_WIDE_CHUNK_ROWS, _MAX_CHUNK_FACTOR = 10_000, 4  # each column of a chunk has an overhead
_MAX_REASON_CHARACTERS = 300
_READ_ERRORS = (
    duckdb.Error,
    pa.ArrowException,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
)


@dataclass(frozen=True)
class TableReader:
    """An open table, whose cells are as the file writes them."""

    chunks: Iterator[pd.DataFrame]  # at least one, which may be empty
    delimiter: str
    notation: FileNotation


def read_table(path: StrPath, options: ReadOptions = ReadOptions()) -> pd.DataFrame:
    """Read a whole file, with plain numbers and ISO dates."""
    with open_table(path, options) as reader:
        return reader.notation.parse_table(pd.concat(reader.chunks, ignore_index=True))


def read_sample(path: StrPath, seed: int, options: ReadOptions) -> tuple[pd.DataFrame, int]:
    """Read as `read_table` does, but sample a large file. Also return the file's row count."""
    with open_table(path, options) as reader:
        table, row_count = sample_stream(reader.chunks, seed)
    return reader.notation.parse_table(table), row_count


@contextmanager
def open_table(path: StrPath, options: ReadOptions = ReadOptions()) -> Iterator[TableReader]:
    """Open a file by its suffix, or a directory of Parquet files. An unknown suffix means text."""
    path, delimiter = Path(path), ","
    if not path.exists():
        raise InputError(f"There is no file {str(path)!r}; check the path.")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{str(path)!r} is empty; it needs a header and rows.")
    with ExitStack() as stack:
        with _translate_errors(path):
            if (suffix := path.suffix.lower()) in ARROW_FORMATS or path.is_dir():
                chunks = _read_arrow(path, ARROW_FORMATS.get(suffix, "parquet"))
            elif suffix in (".xlsx", ".xlsm"):
                from keras_fairpre.io.workbooks import read_sheet  # noqa: PLC0415  (slow to import)

                chunks = iter([read_sheet(path, options)])
            elif suffix in (".xls", ".xlsb", ".ods", ".numbers"):
                raise InputError(f"Can't read {suffix} files; save {path.name!r} as xlsx or CSV.")
            else:
                file = stack.enter_context(open_utf8(path, options.encoding))
                delimiter, width = dialect = choose_delimiter(file)
                lines = read_delimited(
                    path, file, dialect, options.columns, _compute_chunk_rows(width)
                )
                chunks = stack.enter_context(closing(lines))
        yield TableReader(
            _validate_chunks(chunks, path), delimiter, FileNotation(options, delimiter)
        )


def _validate_chunks(chunks: Iterator[pd.DataFrame], path: Path) -> Iterator[pd.DataFrame]:
    """Translate the errors of `chunks`, but not those of the consumer. The last ends in no total."""
    with _translate_errors(path):
        chunk = next(chunks)
        require_width(chunk.shape[1])
        reject_rule_row(chunk, path.name)
        for following in (following for following in chunks if len(following)):
            yield chunk
            chunk = following
        reject_total_row(chunk, path.name)
        yield chunk


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_READ_ERRORS, UnicodeError, OSError) as error:
        # Not chained, because DuckDB's message quotes raw rows.
        raise InputError(f"Can't read {str(path)!r}: {_describe_error(error)}.") from None


def _describe_error(error: Exception) -> str:
    text = str(error)
    if isinstance(error, UnicodeError) or "unicode" in text.lower() or "UTF-16" in text:
        return (
            "it is in another encoding; set `encoding`, such as cp1252 for a file from Western "
            "Windows, or save it as UTF-8"
        )
    if line := re.search(r"CSV Error on Line: (\d+)", text):
        cause = re.search(r"Expected Number of Columns: \d+ Found: \d+|Maximum line size", text)
        return f"the row on line {line[1]} is malformed" + (f" ({cause[0]})" if cause else "")
    return " ".join(text.split("Possible", maxsplit=1)[0].splitlines()[:3])[
        :_MAX_REASON_CHARACTERS
    ].rstrip(". ")


def _read_arrow(path: Path, format: str) -> Iterator[pd.DataFrame]:
    """The values of a partition, as in `year=2024/`, are a column."""
    from pyarrow import dataset  # noqa: PLC0415  (slow to import)

    source = dataset.dataset(path, format=format, partitioning="hive" if path.is_dir() else None)
    if not source.files:
        raise InputError(f"The directory {str(path)!r} holds no Parquet files.")
    schema = pa.unify_schemas([source.schema, *(f.physical_schema for f in source.get_fragments())])
    require_width(len(schema))
    row_count, batches, is_empty = _compute_chunk_rows(len(schema)), [], True
    scanner = source.replace_schema(schema).scanner(
        batch_size=row_count, batch_readahead=1, fragment_readahead=1, use_threads=False
    )
    for batch in scanner.to_batches():
        batches.append(batch)
        if sum(map(len, batches)) >= row_count:
            yield to_pandas(pa.Table.from_batches(batches))
            batches, is_empty = [], False
    if batches or is_empty:
        yield to_pandas(pa.Table.from_batches(batches, schema))


def _compute_chunk_rows(column_count: int) -> int:
    row_count = CHUNK_CELLS // max(column_count, 1)
    return max(row_count, min(_WIDE_CHUNK_ROWS, _MAX_CHUNK_FACTOR * row_count), _MIN_CHUNK_ROWS)
