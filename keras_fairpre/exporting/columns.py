"""Read an export's raw inputs as canonical values.

An unknown value of a sensitive column fails the run: it would be converted, and keep its gap.
"""

from functools import partial

import numpy as np
import tensorflow as tf
from onnx import TensorProto

from keras_fairpre.exporting.lookups import look_up_codes
from keras_fairpre.exporting.onnx_graph import OnnxBuilder
from keras_fairpre.runtime.raw_columns import MISSING_INTEGER, get_raw_dtype
from keras_fairpre.schema import (
    RARE_LABEL,
    CategoryColumn,
    Column,
    Schema,
    format_known_groups,
    get_discrete_values,
)


def read_onnx_column(builder: OnnxBuilder, column: Column, schema: Schema) -> str:
    """Add the nodes that read `column`, and return the name of its float64 values, [rows]."""
    values = column.name
    if isinstance(column, CategoryColumn):
        values = builder.add_lookup(values, *_get_string_codes(column, schema))
    elif get_raw_dtype(column) == "int64":
        is_missing = builder.add_node("Equal", values, np.array(MISSING_INTEGER))
        numbers = builder.add_node("Cast", values, to=TensorProto.DOUBLE)
        values = builder.add_node("Where", is_missing, np.array(np.nan), numbers)
    if column not in schema.groups.columns:
        return values
    spec = tf.TensorSpec([None], "float64")
    (flags,) = builder.add_function(partial(_flag_unknown_groups, column), [spec], [values])
    # ONNX has no assertion. An index out of bounds fails, and the error quotes the node's name.
    zeros = builder.add_node("Gather", np.zeros(1), flags)
    builder.nodes[-1].name = _format_error(column)
    return builder.add_node("Add", values, zeros)


def read_tensor_column(raw: tf.Tensor, column: Column, schema: Schema) -> tf.Tensor:
    """The float64 values of `column`, of shape [rows]."""
    values = raw
    if isinstance(column, CategoryColumn):
        values = look_up_codes(*_get_string_codes(column, schema), raw)
    values = tf.cast(values, "float64")
    if raw.dtype == tf.int64:
        values = tf.where(raw == MISSING_INTEGER, np.float64("nan"), values)
    if column not in schema.groups.columns:
        return values
    unknown = tf.boolean_mask(raw, _flag_unknown_groups(column, values) > 0)
    assertion = tf.debugging.Assert(tf.size(unknown) == 0, [_format_error(column), unknown])
    with tf.control_dependencies([assertion]):
        return tf.identity(values)


def _get_string_codes(column: CategoryColumn, schema: Schema) -> tuple[dict[str, int], int]:
    """The level of each known string, and the code of any other."""
    if column not in schema.groups.columns:
        return column.spellings, 0
    return ({RARE_LABEL: 0} if column.shares[0] else {}) | column.spellings, -1


def _flag_unknown_groups(column: Column, values: tf.Tensor) -> tf.Tensor:
    """An int64 of shape [rows] that is 1 for an unknown group, else 0."""
    if isinstance(column, CategoryColumn):
        return tf.cast(values < 0, "int64")
    is_missing = tf.math.is_nan(values)
    flags = tf.cast(is_missing, "int64") * int(not column.shares[0])
    if (codes := get_discrete_values(column)) is None:
        return flags
    distances = tf.abs(tf.where(is_missing, np.float64(codes[0]), values)[:, None] - codes)
    return flags + tf.cast(tf.reduce_min(distances, 1) > column.tolerance, "int64")


def _format_error(column: Column) -> str:
    return (
        f"The sensitive input {column.name!r} holds an unknown group; the converter knows only "
        f"{format_known_groups(column)}"
    )
