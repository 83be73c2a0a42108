"""Lookups without a table resource, so that any graph can hold them and ONNX can express them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class ConstantTable:
    """Maps distinct `keys` to `values`, whose last entry is for any other key."""

    keys: np.ndarray
    values: np.ndarray

    def lookup(self, inputs: tf.Tensor) -> tf.Tensor:
        """As a TensorFlow table's."""
        matches = tf.equal(inputs[..., None], tf.constant(self.keys, inputs.dtype))
        distances = np.arange(len(self.keys), 0, -1, dtype="float32")  # from the last value
        distance = tf.reduce_sum(tf.cast(matches, "float32") * distances, -1)
        return tf.gather(self.values, len(self.keys) - tf.cast(distance, "int64"))


def look_up_codes(codes: dict[str, int], default: int, strings: tf.Tensor) -> tf.Tensor:
    """The int64 code of each of `strings`, [rows]."""
    distinct, indices = tf.unique(strings)
    table = ConstantTable(np.array(list(codes), object), np.array([*codes.values(), default]))
    return tf.gather(table.lookup(distinct), indices)


@contextmanager
def use_constant_tables(model: keras.Model) -> Iterator[None]:
    """Give the `StringLookup` and `IntegerLookup` layers of `model` constant copies of their tables."""
    tables = [(k, k.lookup_table) for k in model._flatten_layers() if hasattr(k, "lookup_table")]
    try:
        for layer, table in tables:
            keys, values = (tensor.numpy() for tensor in table.export())
            default = np.array([table.default_value.numpy()], values.dtype)
            vars(layer)["lookup_table"] = ConstantTable(keys, np.concatenate([values, default]))
        yield
    finally:
        for layer, table in tables:
            vars(layer)["lookup_table"] = table
