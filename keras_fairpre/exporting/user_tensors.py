"""Between a column's tensor as a user has it, of any shape and dtype, and an export's raw column."""

from contextlib import suppress

import numpy as np
import tensorflow as tf

from keras_fairpre.errors import InputError
from keras_fairpre.exporting.lookups import ConstantTable
from keras_fairpre.runtime.raw_columns import MISSING_INTEGER
from keras_fairpre.schema import RARE_LABEL, CategoryColumn, Column

_BOOLEANS = {"true": 1.0, "false": 0.0}


def to_raw_column(tensor: tf.Tensor, column: Column) -> tf.Tensor:
    """Shape [rows]: numbers as float64, and a known category as its label, however it is spelled.

    A changed cell gets a label, so a kept one must too, or its spelling would mark it.
    """
    values = tf.reshape(tensor, [-1])
    if isinstance(column, CategoryColumn):
        return _spell_categories(values, column)
    if values.dtype == tf.string or (column.decimals > 0 and not values.dtype.is_floating):
        expected = "days since 1970" if column.dates else "floating-point numbers"
        raise InputError(
            f"{column.name!r} must hold {expected}. Received: dtype={values.dtype.name}"
        )
    numbers = tf.cast(values, "float64")
    return tf.where(numbers == MISSING_INTEGER, np.float64("nan"), numbers)


def from_raw_column(new: tf.Tensor, old: tf.Tensor, tensor: tf.Tensor, column: Column) -> tf.Tensor:
    """The raw column `new`, in the form of the `tensor` that gave the raw column `old`."""
    if (original := tf.reshape(tensor, [-1])).dtype == tf.string:
        return restore_shape(new, tensor)
    is_kept = tf.equal(new, old)
    if isinstance(column, CategoryColumn):
        numbers = _get_label_numbers(column)
        new = ConstantTable(
            np.array(list(numbers), object), np.array([*numbers.values(), 0])
        ).lookup(new)
    kept = is_kept | tf.math.is_nan(new)
    return restore_shape(tf.where(kept, original, tf.cast(new, original.dtype)), tensor)


def restore_shape(values: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    """`values` in the static and dynamic shape of `tensor`."""
    return tf.ensure_shape(tf.reshape(values, tf.shape(tensor)), tensor.shape)


def _spell_categories(values: tf.Tensor, column: CategoryColumn) -> tf.Tensor:
    if values.dtype != tf.string:
        numbers = _get_label_numbers(column)
        table = ConstantTable(
            np.array([*numbers.values()]), np.array([*numbers, RARE_LABEL], object)
        )
        values = tf.cast(values, "float64")
        return tf.where(tf.math.is_nan(values), "", table.lookup(values))
    distinct, indices = tf.unique(values)
    spellings = {label: level for level, label in enumerate(column.labels, 1)} | column.spellings
    with tf.init_scope():
        levels = dict(
            zip(_compute_tokens(list(spellings)).numpy(), spellings.values(), strict=True)
        )
    table = ConstantTable(np.array(list(levels), object), np.array([*levels.values(), 0]))
    found = table.lookup(_compute_tokens(distinct))
    return tf.gather(tf.where(found > 0, tf.gather(["", *column.labels], found), distinct), indices)


def _compute_tokens(texts: tf.Tensor) -> tf.Tensor:
    """`cells.compute_token`, but for Unicode normalisation, which TensorFlow lacks."""
    texts = tf.strings.lower(tf.strings.strip(texts), "utf-8")
    return tf.strings.regex_replace(texts, r"^(-?\d+)\.0+$|(\pL)\.$", r"\1\2")


def _get_label_numbers(column: CategoryColumn) -> dict[str, float]:
    """The number that each label stands for, where a category comes as numbers or booleans."""
    with suppress(ValueError):
        return {k: float(_BOOLEANS.get(k.lower(), k)) for k in column.labels if k}
    raise InputError(f"{column.name!r} must hold strings, such as {column.labels[-1]!r}.")
