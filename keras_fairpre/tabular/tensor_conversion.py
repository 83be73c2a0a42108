"""Convert a table whose columns are tensors: in a SavedModel, a user's graph or a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import tensorflow as tf

from keras_fairpre.errors import InputError, require_columns
from keras_fairpre.exporting.columns import read_tensor_column
from keras_fairpre.exporting.saved_model import Columns
from keras_fairpre.exporting.user_tensors import from_raw_column, restore_shape, to_raw_column
from keras_fairpre.layers.blocks import Graph, map_blocks
from keras_fairpre.runtime.conversion import require_known_columns, should_convert_labels
from keras_fairpre.runtime.raw_columns import ROW_KEY
from keras_fairpre.schema import WORD_MASK, CategoryColumn, Column, Schema, hash_ids
from keras_fairpre.settings import WEIGHT_COLUMN, Settings
from keras_fairpre.tabular.inputs import decode_column
from keras_fairpre.tabular.signature import ExportSignature, get_output_name


def serve_columns(graph: Graph | None, signature: ExportSignature, inputs: Columns) -> Columns:
    """An export's outputs for its raw `inputs`. Without a `graph`, nothing changes."""
    outputs, schema = dict(inputs), signature.schema
    if graph is None and signature.gives_weights:
        return {WEIGHT_COLUMN: tf.ones(tf.shape(inputs[schema.target.name]), "float64")}
    if graph is not None:
        values = [read_tensor_column(inputs[c.name], c, schema) for c in signature.input_columns]
        keys = [tf.cast(inputs[name] & WORD_MASK, "float64") for name in signature.key_names]
        moves = map_blocks(graph, tf.stack(values + (keys or [tf.zeros_like(values[0])]), 1))
        if signature.gives_weights:
            return {WEIGHT_COLUMN: moves[:, 0]}
        for column, new in zip(
            signature.mutable_columns, tf.unstack(tf.transpose(moves)), strict=False
        ):
            outputs[column.name] = _apply_moves(column, inputs[column.name], new)
    return {get_output_name(c): outputs[c.name] for c in signature.output_columns}


def _apply_moves(column: Column, raw: tf.Tensor, moves: tf.Tensor) -> tf.Tensor:
    is_kept = tf.math.is_nan(moves)
    if raw.dtype != tf.float64:
        moves = tf.cast(tf.where(is_kept, np.float64(0), moves), "int64")
    if isinstance(column, CategoryColumn):
        moves = tf.gather(["", *column.labels], moves)
    return tf.where(is_kept, raw, moves)


@dataclass(frozen=True, eq=False)
class TensorConversion:
    """`Conversion`, for a dict of tensors of shape [], [rows] or [rows, 1]."""

    settings: Settings
    schema: Schema
    graphs: Mapping[str, Graph]

    def convert(self, columns: Mapping[str, tf.Tensor], labels: str | None = "keep") -> Columns:
        """The same names, shapes and dtypes, less the sensitive and dropped columns."""
        if not isinstance(columns, Mapping):
            raise InputError(
                f"The input must be a dict of columns by name. Received: {type(columns).__name__}"
            )
        tensors = {name: tf.convert_to_tensor(values) for name, values in columns.items()}
        require_known_columns(set(tensors) - {ROW_KEY}, self.schema, self.settings)
        converted = tensors | self._run_branch("features", tensors)
        if should_convert_labels(self.settings, tensors, labels):
            converted |= self._run_branch("labels", tensors)
        removed = {*self.settings.sensitive, *self.settings.drop}
        return {name: values for name, values in converted.items() if name not in removed}

    def convert_dataset(self, dataset: tf.data.Dataset, labels: str | None) -> tf.data.Dataset:
        """Convert lazily. With weights, elements (x, y) become (x, y, weights)."""
        if labels == "resample":
            raise InputError("For a tf.data.Dataset, `labels` must be 'convert' or 'keep'.")
        target = self.settings.target

        @tf.autograph.experimental.do_not_convert
        def convert_element(x: Columns, *others: tf.Tensor) -> Columns | tuple[object, ...]:
            if not others or not isinstance(x, Mapping):
                return self.convert(x, labels)
            converted = self.convert({**x, target: others[0]}, labels)
            y, weights = converted.pop(target), others[1:]
            if self.settings.reweight and labels == "convert":
                new = converted.pop(WEIGHT_COLUMN)
                weights = (
                    new * restore_shape(tf.cast(weights[0], "float64"), new) if weights else new,
                )
            return converted, y, *weights

        return dataset.map(convert_element)

    def _run_branch(self, branch_name: str, tensors: Columns) -> Columns:
        signature, graph = ExportSignature(self.schema, branch_name), self.graphs.get(branch_name)
        columns = signature.input_columns if graph else signature.output_columns
        columns = [*columns, *[self.schema.target] * signature.gives_weights]
        require_columns([column.name for column in columns], tensors, "the converter reads it")
        raw = {column.name: to_raw_column(tensors[column.name], column) for column in columns}
        if graph and signature.key_names:
            raw[ROW_KEY] = self._read_keys(tensors)
        outputs = serve_columns(graph, signature, raw)
        if signature.gives_weights:
            weights = restore_shape(outputs[WEIGHT_COLUMN], tensors[self.settings.target])
            if (name := self.settings.weight_column) is not None:
                require_columns([name], tensors, "named in `weight_column`")
                weights *= restore_shape(tf.cast(tensors[name], "float64"), weights)
            return {WEIGHT_COLUMN: weights}
        return {
            c.name: from_raw_column(outputs[get_output_name(c)], raw[c.name], tensors[c.name], c)
            for c in signature.mutable_columns
        }

    def _read_keys(self, tensors: Columns) -> tf.Tensor:
        """TensorFlow has no CRC-32, so only a graph that is given `ROW_KEY` runs without Python."""
        if ROW_KEY in tensors:
            return tf.cast(tf.reshape(tensors[ROW_KEY], [-1]), "int64")
        require_columns([name := str(self.schema.id)], tensors, "named in `id`")
        keys = tf.numpy_function(
            lambda ids: hash_ids(pd.Series(decode_column(ids), name=name)),
            [tf.reshape(tensors[name], [-1])],
            tf.int64,
            stateful=False,
        )
        return tf.ensure_shape(keys, [None])
