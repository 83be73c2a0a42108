"""What an exported converter takes and gives: raw columns under their own names."""

import numpy as np

from keras_fairpre.errors import InputError
from keras_fairpre.schema import RARE_LABEL, CategoryColumn, Column

METADATA_KEY = "keras_fairpre"
ROW_KEY = "row_key"
OUTPUT_PREFIX = "converted_"  # ONNX lets no output share an input's name
MISSING_INTEGER = -(2**63)
CORE_INPUT, CORE_OUTPUT = "fairpre/cells", "fairpre/moves"  # the inference graph, inside an export
_MAX_BLOCK_ROWS, _MAX_BLOCK_CELLS = 2048, 200_000


def count_block_rows(column_count: int) -> int:
    """The rows that an inference graph takes at once: few enough to stay in the processor's cache."""
    return min(_MAX_BLOCK_ROWS, 1 + _MAX_BLOCK_CELLS // column_count)


def require_format(format: str) -> None:
    """Refuse a format that is not exported."""
    if format not in ("onnx", "tf_saved_model"):
        raise InputError(f"`format` must be 'onnx' or 'tf_saved_model'; got {format!r}.")


def get_raw_dtype(column: Column) -> str:
    """A column's type in an export: "string", "int64" or "float64"."""
    if isinstance(column, CategoryColumn):
        return "string"
    whole = column.decimals == 0 and not column.shares[0] and max(-column.low, column.high) < 2**53
    return "int64" if whole else "float64"


def decode_raw_values(column: Column, values: np.ndarray) -> np.ndarray:
    """Canonical values as an export's input."""
    if isinstance(column, CategoryColumn):
        return np.array([RARE_LABEL, *column.labels], object)[values.astype(int)]
    if get_raw_dtype(column) == "int64":
        return np.where(np.isnan(values), MISSING_INTEGER, np.nan_to_num(values).astype("int64"))
    return np.ascontiguousarray(values)
