"""Write chunks of a table to CSV, TSV, gzip, Parquet or xlsx."""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from keras_fairpre.errors import InputError
from keras_fairpre.io.delimited import connect_duckdb
from keras_fairpre.io.headers import UNNAMED_PATTERN
from keras_fairpre.io.options import ReadOptions
from keras_fairpre.io.output import StrPath, require_writable_path, stage_output
from keras_fairpre.io.reading import ARROW_FORMATS, open_table
from keras_fairpre.schema import parse_numbers

_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".tab", ".txt", ".log", ".dat", ".gz")


def rewrite_table(
    source: StrPath,
    output_path: StrPath,
    transform: Callable[[pd.DataFrame], pd.DataFrame],
    options: ReadOptions = ReadOptions(),
    numbers: Collection[str] = (),
    keeps_rows: bool = True,
) -> None:
    """Stream a file through `transform`, and keep its delimiter and how it writes numbers and dates.

    Args:
        source: The input file.
        output_path: The output file, which must not exist. Its suffix selects the format.
        transform: Maps each input chunk to an output chunk, in order, on a worker thread.
        options: How to read `source`.
        numbers: Text columns to write as numbers, if the output format has types.
        keeps_rows: Whether the output's index and columns refer to the input's.
    """
    has_types = get_output_format(output_path) != "text"
    require_writable_path(output_path, overwrite=False, inputs=[source])
    with open_table(source, options) as reader, ThreadPoolExecutor(1) as worker:
        notation = reader.notation

        def rewrite_chunk(chunk: pd.DataFrame) -> pd.DataFrame:
            result = transform(parsed := notation.parse_table(chunk)).copy(deep=False)
            for name in numbers if has_types else ():
                if name in result and isinstance(result[name].dtype, pd.StringDtype):
                    result[name] = parse_numbers(result[name])[0]
            result = notation.restore_table(result, parsed, chunk) if keeps_rows else result
            return result if has_types else notation.restore_new_columns(result, chunk)

        def generate_chunks() -> Iterator[pd.DataFrame]:
            """Transform one chunk while the previous is written and the next is read."""
            pending = worker.submit(rewrite_chunk, next(reader.chunks))
            for chunk in reader.chunks:
                previous, pending = pending, worker.submit(rewrite_chunk, chunk)
                yield previous.result()
            yield pending.result()

        write_table(generate_chunks(), output_path, reader.delimiter)


def get_output_format(path: StrPath) -> str:
    """What the suffix of `path` selects: "text", "parquet", "ipc" or "xlsx". Another is refused."""
    formats = dict.fromkeys(_TEXT_SUFFIXES, "text") | ARROW_FORMATS | {".xlsx": "xlsx"}
    if (suffix := Path(path).suffix.lower()) not in formats:
        raise InputError(
            f"Can't write {suffix} files; end the name in .csv, .tsv, .csv.gz, .parquet, .feather or .xlsx."
        )
    return formats[suffix]


def write_table(chunks: Iterable[pd.DataFrame], path: StrPath, delimiter: str = ",") -> None:
    """Write `chunks` atomically to the new file `path`, whose suffix selects the format."""
    format, has_tabs = (
        get_output_format(path),
        {".tsv", ".tab"} & set(Path(str(path).lower()).suffixes[-2:]),
    )
    with stage_output(path, overwrite=False) as staged_path:
        if format == "text":
            _write_delimited(chunks, staged_path, "\t" if has_tabs else delimiter)
        elif format == "xlsx":
            from keras_fairpre.io.workbooks import write_sheet  # noqa: PLC0415  (slow to import)

            write_sheet(chunks, staged_path)
        else:
            _write_arrow(iter(chunks), staged_path, format)


def _write_delimited(chunks: Iterable[pd.DataFrame], path: Path, delimiter: str) -> None:
    """Write each chunk separately and append it, in constant memory. Gzip members concatenate."""
    part = path.with_name(f"part-{path.name}")
    codec = "gzip" if path.suffix.lower() == ".gz" else "none"
    with ExitStack() as stack, path.open("wb") as file:
        for index, chunk in enumerate(chunks):
            if index == 0:
                connection = stack.enter_context(connect_duckdb(chunk.shape[1]))
            names = [None if UNNAMED_PATTERN.fullmatch(n) else n for n in map(str, chunk.columns)]
            # The header is a row, since DuckDB would rename columns that differ only in case.
            header = [pd.DataFrame([names], dtype="str")] if index == 0 else []
            for rows in [*header, chunk]:
                unnamed = rows.set_axis(range(rows.shape[1]), axis=1)
                relation = connection.from_arrow(
                    pa.Table.from_pandas(unnamed, preserve_index=False)
                )
                try:
                    relation.write_csv(str(part), sep=delimiter, header=False, compression=codec)
                except duckdb.IOException as error:
                    raise OSError(str(error)) from error
                with part.open("rb") as part_file:
                    shutil.copyfileobj(part_file, file)


def _write_arrow(chunks: Iterator[pd.DataFrame], path: Path, format: str) -> None:
    from pyarrow import parquet  # noqa: PLC0415  (slow to import)

    def get_stored_type(arrow_type: pa.DataType) -> pa.DataType:
        """A later chunk may have more categories than the first, and Feather holds one list."""
        if not pa.types.is_dictionary(arrow_type):
            return arrow_type
        values = arrow_type.value_type
        return pa.dictionary(pa.int32(), values) if format == "parquet" else values

    first_chunk = pa.Table.from_pandas(next(chunks), preserve_index=False)
    schema = pa.schema(
        [field.with_type(get_stored_type(field.type)) for field in first_chunk.schema]
    )
    with (parquet.ParquetWriter if format == "parquet" else pa.ipc.new_file)(
        path, schema
    ) as writer:
        writer.write_table(first_chunk.cast(schema))
        for chunk in chunks:
            writer.write_table(pa.Table.from_pandas(chunk, preserve_index=False).cast(schema))
