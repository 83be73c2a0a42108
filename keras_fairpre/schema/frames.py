"""Accept other libraries' tables, by column name, and give them back."""

from typing import Any

import pandas as pd
import pyarrow as pa

# pandas has few kernels for Arrow's views, which polars and DuckDB write.
_PLAIN_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def is_arrow_table(data: object) -> bool:
    """Whether `data` is a table of polars, pyarrow or another Arrow library."""
    is_table = hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")
    return is_table and not isinstance(data, pd.DataFrame)


def to_pandas[T](data: T) -> T | pd.DataFrame:
    """An Arrow table as a DataFrame of the same types; anything else as it is.

    pandas and NumPy would read such a table by position, which mismatches reordered columns.
    """
    if not is_arrow_table(data):
        return data
    table = pa.table(data)
    table = table.cast(pa.schema([f.with_type(_get_plain_type(f.type)) for f in table.schema]))
    # Without the metadata a pandas index stays a column, and is not lost on writing.
    return table.to_pandas(types_mapper=_map_arrow_type, ignore_metadata=True)


def restore_library[T](frame: pd.DataFrame, original: T) -> T | pd.DataFrame:
    """`frame` as a table of the library of `original`."""
    if not is_arrow_table(original):
        return frame
    import narwhals  # noqa: PLC0415  (slow to import)

    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    source: Any = narwhals.from_native(original, eager_only=True, pass_through=True)
    if source is original:
        return table
    return narwhals.from_arrow(table, backend=narwhals.get_native_namespace(source)).to_native()


def _get_plain_type(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(arrow_type):
        return pa.dictionary(pa.int32(), _get_plain_type(arrow_type.value_type), arrow_type.ordered)
    return _PLAIN_TYPES.get(arrow_type, arrow_type)


def _map_arrow_type(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
    """Keep Arrow's types, so that integers stay integers beside a null."""
    return None if pa.types.is_dictionary(arrow_type) else pd.ArrowDtype(arrow_type)
