"""The inference graph. `convert`, the fit's check and every export run this one function."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import tensorflow as tf

from keras_fairpre.layers.blocks import Graph, map_blocks
from keras_fairpre.layers.noise import draw_uniform
from keras_fairpre.runtime.conversion import Engine
from keras_fairpre.schema import (
    WORD_MASK,
    Column,
    NumberColumn,
    Schema,
    generate_salts,
    get_columns,
    mix_bits,
)
from keras_fairpre.tabular.column_converter import ColumnConverter
from keras_fairpre.tabular.relation_guard import RelationGuard, fill_missing
from keras_fairpre.tabular.spec import TableSpec

_MAX_INTEGER = 2.0**52  # floats up to here convert to integers alike everywhere
_MISSING_INTEGER = -_MAX_INTEGER + 1234567


def build_inference_graph(
    converter: ColumnConverter, spec: TableSpec, guard: RelationGuard | None
) -> Graph:
    """Freeze a converter as a pure function of each row.

    Args:
        converter: Its weights are copied.
        spec: Gives the seed. Draws come from a row's key if there is an `id`, else from its values.
        guard: The last stage of a feature converter.

    Returns:
        A function from canonical values and the key, [rows, inputs + 1], to new values (NaN where
        a cell is kept) and their probabilities, [rows, 2 * outputs].
    """
    is_idle = converter.is_idle and converter.shift is not None
    infer_moves, encoding = None if is_idle else converter.freeze(), converter.input_encoding
    columns = [column for group in encoding.groups for column in get_columns(group)]
    # The label converter reads one more column, so its draws differ from the features'.
    draw_count = 3 * len(converter.output_encoding.groups)
    draw_salts = generate_salts(draw_count, spec.settings.seed, len(columns))
    value_salts = generate_salts(len(columns), spec.constants.value_salt_seed)

    shift_values = converter.shift and converter.shift.freeze()
    shift_salts = generate_salts(2 * len(spec.schema.shifted_levels), spec.settings.seed, 0, 1)

    def replace_cells(inputs: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        if infer_moves is None:
            return tf.tile(inputs[:, -1:] + np.nan, [1, 2 * len(spec.schema.replaced_columns)])
        moves = infer_moves(inputs, draw_uniform(keys, draw_salts, "float64"))
        return guard.apply(inputs, moves) if guard else moves

    def run_graph(inputs: tf.Tensor) -> tf.Tensor:
        keys = tf.cast(inputs[:, -1], "int64")
        if spec.schema.id is None:  # the key is then 0, unless an audit asks for another draw
            keys += _hash_values(encoding.gather_columns(inputs, columns), columns, value_salts)
        keys = mix_bits(tf.bitwise.bitwise_and(keys, WORD_MASK))
        if shift_values is None:
            return replace_cells(inputs, keys)
        shifted = shift_values(inputs, draw_uniform(keys, shift_salts, "float64"))
        return _chain_moves(spec.schema, inputs, shifted, lambda x: replace_cells(x, keys))

    return run_graph


def _chain_moves(
    schema: Schema, inputs: tf.Tensor, shifted: tf.Tensor, replace: Graph
) -> tf.Tensor:
    """The moves of `schema.mutable_columns`: the values `shifted`, and then any replacements."""
    indices = [schema.get_column_index(column.name) for column in schema.mutable_columns]
    all_columns = range(inputs.shape[1])

    def spread(values: tf.Tensor, columns: Sequence[Column], targets: Sequence[int]) -> tf.Tensor:
        """`values` of `columns` under the input indices `targets`, with NaN for the others."""
        sources = {schema.get_column_index(c.name): k for k, c in enumerate(columns)}
        padded = tf.concat([values, values[:, :1] + np.nan], 1)
        return tf.gather(padded, [sources.get(index, len(columns)) for index in targets], axis=1)

    middle = fill_missing(spread(shifted, schema.shifted_columns, all_columns), inputs)
    replaced, probabilities = (
        spread(part, schema.replaced_columns, indices) for part in tf.split(replace(middle), 2, 1)
    )
    values = fill_missing(replaced, spread(shifted, schema.shifted_columns, indices))
    is_restored = tf.equal(values, tf.gather(inputs, indices, axis=1))
    probabilities = tf.where(tf.math.is_nan(replaced), np.float64(1), probabilities)
    return tf.concat([tf.where(is_restored, np.float64("nan"), values), probabilities], 1)


def _hash_values(values: tf.Tensor, columns: Sequence[Column], salts: np.ndarray) -> tf.Tensor:
    """Hash each row's values, rounded to their columns' precision."""
    scales = np.array([10.0**c.decimals if isinstance(c, NumberColumn) else 1.0 for c in columns])
    integers = tf.maximum(tf.minimum(tf.floor(values * scales + 0.5), _MAX_INTEGER), -_MAX_INTEGER)
    integers = tf.where(tf.math.is_nan(values), tf.constant(_MISSING_INTEGER, "float64"), integers)
    words = tf.bitwise.bitwise_and(tf.cast(integers, "int64"), WORD_MASK)
    return tf.reduce_sum(mix_bits(tf.bitwise.bitwise_xor(words, salts)), 1)


def create_tensorflow_engine(graph: Graph) -> Engine:
    """Run `graph` on a matrix of any length, in bounded memory."""
    function = tf.function(partial(map_blocks, graph), autograph=False)
    trace = cache(
        lambda width: function.get_concrete_function(tf.TensorSpec([None, width], "float64"))
    )
    return lambda inputs: trace(inputs.shape[1])(tf.constant(inputs)).numpy()
